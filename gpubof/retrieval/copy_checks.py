"""Aligning two pictures, by their points or as wholes, and deciding whether one is a copy.

A map is a 3 × 3 affine matrix between x and y that run from 0 to 1 across each picture.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from gpubof.core.ragged import starts_of, upload
from gpubof.ops.overlap import Agreement, compare_overlaps
from gpubof.ops.word_search import word_search
from gpubof.retrieval.verification import Points, verify
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices, thread_map

_FEWEST_INLIERS = 8
_LEAST_CORRELATION = 0.75
_TONED_CORRELATION = 0.9  # of a copy whose brightness or contrast was changed too
_LEVEL_NOISE = 4  # the usual difference in grey levels
_LEAST_OVERLAPS = 0.6, 0.3  # the shares of the two pictures that they have in common
_LAYOUT_NEIGHBOURS = 3
_LAYOUT_NOISE, _PIXEL_NOISE = 4, 6  # what JPEG may change: a root mean square, and the most
_THUMBNAILS_AT_ONCE = PerDevice(16, 2048)
_FLIP = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
_QUARTER_TURN = np.array([[0.0, 1, 0], [-1, 0, 1], [0, 0, 1]])  # as `np.rot90` turns


class Aligned(NamedTuple):
    """P pairs of pictures that may be copies."""

    pairs: np.ndarray  # (P, 2)
    maps: np.ndarray  # (P, 3, 3) from the first to the second
    inliers: np.ndarray  # (P,), which is 0 for pictures that were aligned as wholes


class Copies(NamedTuple):
    """The aligned pairs that proved to be copies."""

    pairs: np.ndarray
    maps: np.ndarray
    inliers: np.ndarray
    correlations: np.ndarray  # (P,)
    overlaps: np.ndarray  # (P,) the smaller of the two pictures' shares


Table = TypeVar("Table", Aligned, Copies)


def join(parts: Sequence[Table]) -> Table:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def _as_wholes(pairs: np.ndarray, transform: np.ndarray) -> Aligned:
    return Aligned(pairs, np.tile(transform, (len(pairs), 1, 1)), np.zeros(len(pairs), np.int64))


def align_identical(thumbnails: np.ndarray, layouts: np.ndarray) -> Aligned:
    """Pair each picture with the first that is the same, however many others are nearly so."""
    firsts: dict[bytes, int] = {}
    pairs = np.empty((len(layouts), 2), np.int64)
    for row, (thumbnail, layout) in enumerate(zip(thumbnails, layouts, strict=True)):
        digest = blake2b(thumbnail.tobytes() + layout.tobytes(), digest_size=16).digest()
        pairs[row] = firsts.setdefault(digest, row), row
    return _as_wholes(pairs[pairs[:, 0] != pairs[:, 1]], np.eye(3))


def align_by_layout(layouts: np.ndarray, device: torch.device, backend: str) -> Aligned:
    """The pairs whose colour layouts are nearly equal, after any quarter turns and a flip."""
    count = len(layouts)
    search = word_search(upload(layouts.reshape(count, -1), device), backend)
    found = []
    for flip, flipped in ((np.eye(3), layouts), (_FLIP, layouts[..., ::-1])):
        for turns in range(4):
            turned = np.rot90(flipped, turns, (2, 3)).reshape(count, -1).copy()
            results = search(upload(turned, device), min(count, _LAYOUT_NEIGHBOURS))
            nearest, squares = (part.numpy(force=True) for part in results)
            close = squares <= _LAYOUT_NOISE**2 * turned.shape[1]
            close &= nearest != np.arange(count)[:, None]
            pairs = np.column_stack([close.nonzero()[0], nearest[close]])
            found.append(_as_wholes(pairs, np.linalg.matrix_power(_QUARTER_TURN, turns) @ flip))
    return join(found)


def align_by_points(
    points: Points, pairs: np.ndarray, mirrored: np.ndarray, backend: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which of the pairs have enough inliers, and the maps and inliers of those.

    `mirrored` says whether the points of each pair's second picture are its mirror image's. The
    maps are affine, since an edit has no perspective and a second photograph of a scene does.
    """
    found = verify(points, points, pairs, backend)
    enough = found.inliers >= _FEWEST_INLIERS
    inliers = found.inliers[enough]
    pixels = found.positions[enough.repeat(found.inliers)].astype(np.float64) + 0.5
    extents = points.sizes[pairs[enough], ::-1].repeat(inliers, 0)
    source, target = (pixels / extents).transpose(1, 0, 2)
    source, weights = np.column_stack([source, np.ones(len(source))]), np.ones((len(source), 1))
    rows, maps = np.hstack([source, target]), np.tile(np.eye(3), (len(inliers), 1, 1))
    for _ in range(3):  # least squares, with less weight each time for errors over a pixel or two
        sums = np.add.reduceat(
            (weights * source)[..., None] * rows[:, None], starts_of(inliers)[:-1]
        )
        maps[:, :2] = (np.linalg.pinv(sums[..., :3]) @ sums[..., 3:]).swapaxes(1, 2)
        errors = np.einsum("nij,nj->ni", maps[:, :2].repeat(inliers, 0), source) - target
        weights = 1 / (2 + np.square(errors * extents[:, 1]).sum(1, keepdims=True))
    maps[mirrored[enough]] = _FLIP @ maps[mirrored[enough]]
    return enough, maps, inliers


def judge(aligned: Aligned, thumbnails: np.ndarray, device: torch.device) -> Copies:
    """Keep the pairs whose thumbnails overlap enough, and agree where they do."""
    pairs, maps = aligned.pairs.copy(), aligned.maps.copy()
    areas = np.abs(np.linalg.det(maps))
    swapped = areas > 1  # the comparison is made on the picture that shows less
    pairs[swapped], maps[swapped] = pairs[swapped, ::-1], np.linalg.inv(maps[swapped])
    areas[swapped] = 1 / areas[swapped]

    def compare(at: slice) -> np.ndarray:
        arrays = *thumbnails[pairs[at].T], maps[at, :2].astype(np.float32)
        return np.array(compare_overlaps(*(upload(one, device) for one in arrays)))

    blocks = slices(len(pairs), _THUMBNAILS_AT_ONCE.on(device))
    results = thread_map(compare, blocks) if device.type == "cpu" else map(compare, blocks)
    found = Agreement(*np.hstack([np.empty((len(Agreement._fields), 0)), *results]))
    copies = (found.correlation >= _LEAST_CORRELATION) & (found.usual_difference <= _LEVEL_NOISE)
    copies |= (found.correlation >= _TONED_CORRELATION) & (found.toned_difference <= _LEVEL_NOISE)
    # Smooth pictures have no detail to correlate. Their colours have been compared already.
    copies |= (aligned.inliers == 0) & (found.largest_difference <= _PIXEL_NOISE)
    overlaps = found.overlap * areas
    copies &= (found.overlap >= _LEAST_OVERLAPS[0]) & (overlaps >= _LEAST_OVERLAPS[1])
    return Copies(*(column[copies] for column in (*aligned, found.correlation, overlaps)))
