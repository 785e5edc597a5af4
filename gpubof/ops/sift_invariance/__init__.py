"""SIFT descriptors that ignore the sign of the contrast, or quarter turns and reflections."""

import torch

from gpubof.ops.dispatch import choose_kernel

INVARIANCES = ("polarity", "rotation")


def make_invariant(descriptors: torch.Tensor, invariance: str, backend: str) -> torch.Tensor:
    """Give descriptors that stay the same when their patch is changed in a certain way.

    Parameters
    ----------
    descriptors : Tensor
        (N, 128·planes) uint8. Each plane has 8 angles of 4 × 4 cells.
    invariance : {"polarity", "rotation"}
        "polarity" joins opposite angles, as the root of the sum of their squares. That keeps a
        descriptor's length and halves its entries, and the patch's negative gives the same ones.
        "rotation" reflects each descriptor until its mean gradient lies between 0° and 45°, so
        that the patch's quarter turns and mirror images give the same one.
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (N, 64·planes) or (N, 128·planes) uint8, the same with every kernel.

    Examples
    --------
    >>> descriptor = torch.zeros((1, 128), dtype=torch.uint8)
    >>> descriptor[0, 0], descriptor[0, 64] = 3, 4
    >>> make_invariant(descriptor, "polarity", "auto")[0, :3]
    tensor([5, 0, 0], dtype=torch.uint8)
    """
    if choose_kernel("sift_invariance", descriptors.device, backend) == "cpu":
        from gpubof.ops.sift_invariance.cpu import join_opposites, reflect_into_octant
    else:
        from gpubof.ops.sift_invariance.reference import join_opposites, reflect_into_octant
    return (join_opposites if invariance == "polarity" else reflect_into_octant)(descriptors)
