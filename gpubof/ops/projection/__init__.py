"""Projecting descriptors on principal axes, to about unit length."""

import torch

from gpubof.ops.common.distances import is_compact
from gpubof.ops.dispatch import choose_kernel


def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor, backend: str,
) -> None:  # fmt: skip
    """Fill `points` with unit·y/√(‖y‖² + floor) for y = axes·(x − mean), and then `appended`.

    Parameters
    ----------
    descriptors : Tensor
        (N, d), uint8 or float32.
    mean, axes : Tensor
        (d,) and (kept, d) float32. For uint8 descriptors they hold whole numbers, and every device
        then gives the same points.
    floor : float
        Added to each squared length, so that short vectors stay short.
    unit : float
        The stored length of a unit vector.
    appended : Tensor
        (N, a) float32 entries that follow the projected ones.
    points : Tensor
        The (N, kept + a) result. If it is uint8, entries are rounded and 128 is added.
    backend : {"auto", "fused", "library"}

    Examples
    --------
    >>> x, points = torch.tensor([[3.0, 4.0]]), torch.empty(1, 2)
    >>> project(x, torch.zeros(2), torch.eye(2), 0.0, 1.0, x[:, :0], points, "auto")
    >>> points
    tensor([[0.6000, 0.8000]])
    """
    compact = is_compact(descriptors) and is_compact(points)
    if compact and choose_kernel("projection", descriptors.device, backend) == "cpu":
        from gpubof.ops.projection.cpu import project as kernel
    else:
        from gpubof.ops.projection.reference import project as kernel
    kernel(descriptors, mean, axes, floor, unit, appended, points)
