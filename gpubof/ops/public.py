"""The hot operations on one image or one set of descriptors, with their arguments checked."""

from typing import Any

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import UserError
from gpubof.core.ragged import indices_of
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
    """Describe one image by SIFT on a regular grid.

    Parameters
    ----------
    image : array or Tensor
        (H, W) uint8, on any device. One under `3 * cell` pixels has no points.
    step, cell : int
        The pixels between descriptors, and the width of each of a descriptor's 4 × 4 cells.
    overlap : bool, default False
        Pool each cell with a triangle twice its width.
    root : bool, default True
        Give RootSIFT.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    descriptors : Tensor
        (n, 128) uint8 in Kornia's order, at 512 times unit length.
    positions : Tensor
        (n, 2) float32: x and y in pixels.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 2004.

    Examples
    --------
    >>> dense_sift(np.zeros((24, 28), np.uint8))[1].tolist()
    [[11.5, 11.5], [15.5, 11.5]]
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
    """Iterative Keypoint Selection: keep a random point, drop those near it, and repeat.

    Parameters
    ----------
    descriptors : array or Tensor
        (n, d), uint8 or float, on any device.
    threshold : float
        A Euclidean distance in the descriptors' own units; dense SIFT's unit length is 512.
    seed : int, default 0
        Decides the order in which points are visited.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        The ascending int64 indices of the points that are kept.

    References
    ----------
    Ranathunga and Ramanan, "An Improved Approach of Iterative Keypoint Selection with Spatial
    Pyramid Matching for Visual Object Classification".

    Examples
    --------
    >>> len(iks(np.uint8([[0], [1], [90]]), threshold=5))
    2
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
    return indices_of(select_batch(descriptors, offsets, float(threshold), seed, backend))


def nearest_words(
    descriptors: Any, words: Any, k: int, *, backend: str = "auto"
) -> tuple[torch.Tensor, torch.Tensor]:
    """Find each descriptor's `k` nearest words. A tie goes to the lowest index.

    Parameters
    ----------
    descriptors : array or Tensor
        (n, d), on any device.
    words : array or Tensor
        (K, d). The search is exact when both are uint8.
    k : int
        From 1 to K.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    indices, squared_distances : Tensor
        (n, k) int64 and float32, nearest first.

    Examples
    --------
    >>> nearest_words(np.uint8([[7]]), np.uint8([[0], [10], [99]]), k=2)
    (tensor([[1, 0]]), tensor([[ 9., 49.]]))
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
    """Find each descriptor's nearest word. A tie goes to the lowest index.

    Parameters
    ----------
    descriptors : array or Tensor
        (n, d), on any device.
    words : array or Tensor
        (K, d). The search is exact when both are uint8.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (n,) int64 indices of words.

    Examples
    --------
    >>> nearest_word(np.uint8([[7], [2]]), np.uint8([[0], [10]]))
    tensor([1, 0])
    """
    return nearest_words(descriptors, words, 1, backend=backend)[0][:, 0]
