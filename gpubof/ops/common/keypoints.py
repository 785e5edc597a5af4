"""What the forms of every keypoint operation return."""

from typing import NamedTuple

import torch


class Keypoints(NamedTuple):
    """Points image after image, and within an image from the strongest down."""

    descriptors: torch.Tensor  # (n, d) uint8
    positions: torch.Tensor  # (n, 2) float32: x, y
    scales: torch.Tensor  # (n,) float32: half the side of the square described
    strengths: torch.Tensor  # (n,) float32: the detector's response, for grey values of 0..255
    owners: torch.Tensor  # (n,) int64: the image of each point

    @classmethod
    def join(cls, parts: list["Keypoints"], width: int, device: torch.device) -> "Keypoints":
        """There may be no parts, so the width and device are given."""
        floats = torch.empty(0, dtype=torch.float32, device=device)
        none = cls(floats.byte().view(0, width), floats.view(0, 2), floats, floats, floats.long())
        return cls(*(torch.cat(columns) for columns in zip(none, *parts, strict=True)))
