"""Joining the SIFT descriptors of several colour planes into one."""

import torch

from gpubof.ops.dispatch import choose_kernel

# Contrasts, in levels a pixel.
_FLAT = 1e-3  # up to this, a plane has only the rounding errors of its floats
_FAINT = 0.5  # up to this, a patch has little but the noise of 8 bits and of compression


def join_planes(
    descriptors: torch.Tensor, contrasts: torch.Tensor, space: str, backend: str
) -> torch.Tensor:
    """Put each point's descriptors side by side, scaled so that the whole has unit length.

    A plane's share of the squared length is its share of the contrast, except that the planes of
    `rgb` have equal shares. A flat plane gives zeros. If the contrasts add up to less than half a
    level a pixel, the squared length shrinks in proportion, so that noise is not amplified.

    Parameters
    ----------
    descriptors : Tensor
        (planes, n, 128) uint8, each of unit length as SIFT stores it.
    contrasts : Tensor
        (planes, n) float32: the norms before normalisation, in units of the norm of a ramp that
        rises by one level a pixel.
    space : {"opponent", "chroma", "rgb"}
    backend : {"auto", "fused", "library"}

    Returns
    -------
    Tensor
        (n, planes·128) uint8.

    Examples
    --------
    >>> descriptors = torch.full((2, 1, 128), 45, dtype=torch.uint8)
    >>> join_planes(descriptors, torch.tensor([[9.0], [16.0]]), "chroma", "library")[0, ::128]
    tensor([27, 36], dtype=torch.uint8)
    """
    varied = contrasts > _FLAT
    weights = varied.float() if space == "rgb" else contrasts * varied
    gains = weights.div_(weights.sum(0).clamp_(min=_FAINT)).sqrt_()
    if choose_kernel("plane_join", descriptors.device, backend) == "cpu":
        from gpubof.ops.plane_join.cpu import join
    else:
        from gpubof.ops.plane_join.reference import join
    return join(descriptors, gains)
