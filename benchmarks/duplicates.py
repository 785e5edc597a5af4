"""Edited copies hidden among 2,000 pictures: `find_duplicates` beside a perceptual hash.

It is a section of everything.py. To draw the pictures from other folders:

    python benchmarks/duplicates.py FOLDER...
"""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

import imagehash
import numpy as np
from copies import EDITS, Collection, hide_copies
from harness import once, timed
from inputs import Inputs, label_of, spread
from page import Page, spell
from PIL import Image

from gpubof import find_duplicates, list_pictures
from gpubof.runtime.threads import thread_map

ORIGINALS = 1300
KNOWN_COPIES = ("Faces_easy", "Leopards")  # Caltech-101's crops of Faces, and its mirrored pairs
LEAST_FOUND, MOST_WRONG = 0.97, 0.01


def outcome(collection: Collection, pairs: np.ndarray) -> tuple[np.ndarray, float]:
    """Whether each picture is paired with its original, and the share of pairs that are wrong."""
    found, sources = np.zeros(len(collection.paths), bool), collection.sources
    for one, other in (pairs.T, pairs.T[::-1]):
        found[one[sources[one] == other]] = True
    return found, np.sum(sources[pairs[:, 0]] != sources[pairs[:, 1]]) / max(len(pairs), 1)


def hash_distances(paths: Sequence[Path]) -> np.ndarray:
    """(n, n) the bits in which two pictures' pHashes differ."""

    def bits(path: Path) -> np.ndarray:
        with Image.open(path) as picture:
            return imagehash.phash(picture).hash.ravel()

    signs = np.where(thread_map(bits, paths), 1, -1).astype(np.float32)
    return (signs.shape[1] - signs @ signs.T) / 2


def best_threshold(collection: Collection, distances: np.ndarray) -> tuple[int, np.ndarray]:
    """The distance whose pairs have the best product of shares found and right, and its pairs."""

    def pairs(threshold: int) -> np.ndarray:
        return np.argwhere(np.triu(distances <= threshold, 1))

    def merit(threshold: int) -> float:
        found, wrong = outcome(collection, pairs(threshold))
        return found.sum() * (1 - wrong)

    best = max(range(21), key=merit)
    return best, pairs(best)


def compare(collection: Collection, page: Page) -> None:
    ours = timed(partial(find_duplicates, collection.paths, device="cpu"))
    theirs = once(partial(hash_distances, collection.paths))
    threshold, hashed = best_threshold(collection, theirs.result)
    grouped = [pair for group in ours.result.groups for pair in combinations(group, 2)]
    (found, wrong), (their_found, their_wrong) = (
        outcome(collection, np.array(pairs, int).reshape(-1, 2)) for pairs in (grouped, hashed)
    )
    copies = collection.kinds != ""
    page.heading("Duplicates")
    page.text(
        f"""{copies.sum():,} edited copies among {len(copies):,} pictures. Every two members of a
        group count as a pair. Duplicates that the originals already had count as wrong."""
    )
    page.table("", "gpubof", f"imagehash's pHash, at its best distance of {threshold}")
    for kind in EDITS:
        shares = (one[collection.kinds == kind].mean() for one in (found, their_found))
        page.row(kind, *(f"{share:.0%}" for share in shares))
    share = found[copies].mean()
    cell = page.judged("duplicates found", f"{share:.1%}", share >= LEAST_FOUND, "97%")
    page.row("all copies found", cell, f"{their_found[copies].mean():.1%}")
    cell = page.judged("wrong duplicates", f"{wrong:.1%}", wrong <= MOST_WRONG, "1%")
    page.row("wrong pairs", cell, f"{their_wrong:.1%}")
    page.row("time", spell(ours.seconds), spell(theirs.seconds))
    originals = {tuple(sorted(collection.sources[list(pair)])) for pair in grouped}
    names = ["/".join(path.parts[-2:]) for path in collection.paths]
    if listed := sorted(
        f"{names[one]} and {names[other]}" for one, other in originals if one != other
    ):
        page.text(f"The originals of gpubof's wrong pairs, to look at: {'; '.join(listed[:20])}.")


def collect(files: Sequence[Path], scratch: Path, count: int = ORIGINALS) -> Collection:
    """Originals spread evenly over the files, and a copy of each kind for every 13 of them."""
    files = [file for file in files if label_of(file) not in KNOWN_COPIES]
    originals = spread(files, min(len(files), count))
    return hide_copies(originals, max(1, len(originals) // 13), scratch / "copies", seed=0)


def run(inputs: Inputs, page: Page) -> None:
    files = [file for members in inputs.classes for file in members]
    compare(collect(files, inputs.scratch, inputs.size(ORIGINALS, 13)), page)


if __name__ == "__main__":
    if not (folders := sys.argv[1:]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(path) for folder in folders for path in list_pictures(folder)]
        compare(collect(files, Path(scratch)), Page())
