"""A process that indexes, or searches, many crops and warps of a folder's pictures.

    python benchmarks/large_index.py build|search FOLDER COUNT INDEX

The pictures are made on the fly. `retrieval.py` runs this, and watches its memory.
"""

import json
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import once
from PIL import Image

from gpubof import ImageIndex, list_pictures

SIDE = 320  # at which most pictures have the 2,000 points that an index takes
QUERY_SIDE, QUERIES, ADDED = 640, 30, 10


class Warps:
    """Picture i is a random quadrilateral of one of the folder's, stretched to a square."""

    def __init__(self, files: list[str], count: int) -> None:
        self.files, self.count = files, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> np.ndarray:
        return self.picture(index, SIDE)

    def source(self, index: int) -> int:
        return index * len(self.files) // self.count % len(self.files)

    def picture(self, index: int, side: int, seed: int = 0) -> np.ndarray:
        corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
        corners = np.abs(corners - np.random.default_rng([seed, index]).uniform(0, 0.2, (4, 2)))
        with Image.open(self.files[self.source(index)]) as whole:
            whole.draft("L", whole.size)
            how = Image.Transform.QUAD, (corners * whole.size).ravel(), Image.Resampling.BILINEAR
            return np.asarray(whole.convert("L").transform((side, side), *how))


def build(pictures: Warps, path: Path) -> dict[str, float]:
    index = ImageIndex(device="cpu")
    seconds = once(lambda: index.fit(pictures).save(path)).seconds
    size = sum(file.stat().st_size for file in path.glob("segment-*"))
    words = sum(file.stat().st_size for file in path.glob("words-*"))
    return {"seconds": seconds, "bytes": size / len(index), "words_bytes": words}


def search(pictures: Warps, path: Path) -> dict[str, float]:
    """Each query is another warp of a stored picture's source, larger than the stored ones."""
    chosen = np.linspace(0, len(pictures) - 1, QUERIES).astype(int).tolist()
    queries = [pictures.picture(at, QUERY_SIDE, seed=1) for at in chosen]
    loaded = once(partial(ImageIndex.load, path, "cpu"))
    index, figures = loaded.result, {"load": loaded.seconds}
    index.search(queries)  # which brings the lists into memory
    for name, verify in (("verified", index.verify), ("unverified", 0)):
        index.set_params(verify=verify)
        runs = [once(partial(index.search, query, 1)) for query in queries]
        figures[name] = statistics.median(run.seconds for run in runs)
    found = [pictures.source(run.result[0].item()) for run in runs]
    figures["right"] = float(np.mean(np.equal(found, [*map(pictures.source, chosen)])))
    figures["add"] = once(lambda: index.add(queries[:ADDED]).save(path)).seconds
    return figures


if __name__ == "__main__":
    task, folder, count, path = sys.argv[1:]
    work = {"build": build, "search": search}[task]
    print(json.dumps(work(Warps(list_pictures(folder), int(count)), Path(path))))
