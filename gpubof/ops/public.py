"""The hot operations on one image or one set of descriptors, with their arguments checked."""

from typing import Any

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import UserError
from gpubof.ops.iterative_selection import select_batch
from gpubof.ops.sift import describe_batch
from gpubof.ops.sift.grid import Grid
from gpubof.ops.word_search import word_search


def dense_sift(
    image: Any,
    step: int = 4,
    cell: int = 8,
    *,
    overlap: bool = False,
    root: bool = True,
    backend: str = "auto",
) -> tuple[torch.Tensor, torch.Tensor]:
    """An (H, W) uint8 image's (n, 128) uint8 descriptors and their (n, 2) x, y.

    Entries are in Kornia's order, at 512 times unit length. Too small an image has no points.
    """
    image = as_tensor(image)
    if image.ndim != 2 or image.dtype != torch.uint8:
        raise UserError(
            f"dense_sift takes an (H, W) uint8 image, not {tuple(image.shape)} {image.dtype}; "
            "gpubof.read_image makes one"
        )
    grid = Grid(step, cell, overlap, root)
    points = describe_batch(image.flatten(), np.array([image.shape]), grid, backend)
    return points.descriptors, points.positions


def iks(
    descriptors: Any, threshold: float, seed: int = 0, *, backend: str = "auto"
) -> torch.Tensor:
    """The ascending indices that Iterative Keypoint Selection keeps of (n, d) descriptors.

    The threshold is a Euclidean distance in the descriptors' own units.
    """
    descriptors = as_descriptors("descriptors", descriptors)
    checks.non_negative("threshold", threshold)
    checks.seed("seed", seed)
    if descriptors.dtype == torch.uint8 and 0 < threshold < 1:
        raise UserError(
            f"threshold={threshold} is below every distance between different uint8 descriptors. "
            f"Dense SIFT is stored at 512 times unit length: pass {threshold * 512:g}."
        )
    offsets = torch.tensor([0, len(descriptors)], device=descriptors.device)
    return select_batch(descriptors, offsets, float(threshold), seed, backend).nonzero()[:, 0]


def nearest_words(
    descriptors: Any, words: Any, k: int, *, backend: str = "auto"
) -> tuple[torch.Tensor, torch.Tensor]:
    """The (n, k) indices and squared distances of the nearest words, nearest first.

    A tie goes to the lowest index. The search is exact when both arguments are uint8.
    """
    descriptors, words = as_descriptors("descriptors", descriptors), as_descriptors("words", words)
    if descriptors.shape[1] != words.shape[1] or not len(words):
        raise UserError(
            f"descriptors {tuple(descriptors.shape)} need at least one word of their own width, "
            f"not words {tuple(words.shape)}"
        )
    checks.integer("k", k, 1, len(words))
    common = torch.promote_types(descriptors.dtype, words.dtype)
    return word_search(words.to(descriptors.device, common), backend)(
        descriptors.to(common), int(k)
    )


def nearest_word(descriptors: Any, words: Any, *, backend: str = "auto") -> torch.Tensor:
    """The (n,) indices of the nearest of (K, d) words to (n, d) descriptors."""
    return nearest_words(descriptors, words, 1, backend=backend)[0][:, 0]
