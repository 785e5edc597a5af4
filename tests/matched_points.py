"""Made-up points of pictures, as rows of x, y, scale, orientation, word and signature."""

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.retrieval.verification import Points

SIZE = (300, 400)
GRAZING = np.array([[0.9, 0.1, 20], [-0.1, 1.0, 30], [6e-4, -2e-4, 1]])


def scene(count, seed=0, words=100_000):
    random = np.random.default_rng(seed)
    frames = random.uniform([0, 0, 12, -np.pi], [SIZE[1], SIZE[0], 50, np.pi], (count, 4))
    return np.column_stack([frames, random.integers([0, -(2**31)], [words, 2**31], (count, 2))])


def similarity(zoom, degrees):
    """A zoom and a turn about the picture's centre."""
    z, centre = zoom * np.exp(1j * np.radians(degrees)), complex(SIZE[1], SIZE[0]) / 2
    shift = centre - z * centre
    return np.array([[z.real, -z.imag, shift.real], [z.imag, z.real, shift.imag], [0, 0, 1]])


def mapped(transform, positions):
    moved = np.column_stack([positions, np.ones(len(positions))]) @ transform.T
    return moved[:, :2] / moved[:, 2:]


def view_of(points, transform, right, noise=0.4):
    """The same words, of which only the first `right` have moved by the transform."""
    view, centres = points.copy(), mapped(transform, points[:, :2])
    arms = points[:, 2:3] * np.column_stack([np.cos(points[:, 3]), np.sin(points[:, 3])])
    arms = mapped(transform, points[:, :2] + arms) - centres
    view[:, :2] = centres + np.random.default_rng(1).normal(0, noise, centres.shape)
    view[:, 2], view[:, 3] = np.hypot(*arms.T), np.arctan2(arms[:, 1], arms[:, 0])
    view[right:, :4] = scene(len(points) - right, seed=99)[:, :4]
    return view


def points_of(pictures, device="cpu"):
    rows = torch.from_numpy(np.concatenate(pictures))
    offsets = torch.from_numpy(starts_of(np.array([len(one) for one in pictures])))
    tensors = rows[:, :4].float(), rows[:, 4:5].long(), rows[:, 5:].int(), offsets
    return Points(*(one.to(device) for one in tensors), np.array([SIZE] * len(pictures)))
