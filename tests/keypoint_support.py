"""Pictures with known answers, and ways to compare two sets of keypoints."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import affine_transform, gaussian_filter
from scipy.spatial.distance import cdist

from gpubof import Context, Images
from gpubof.runtime.threads import using_threads


class Points(NamedTuple):
    positions: np.ndarray
    scales: np.ndarray
    strengths: np.ndarray
    descriptors: np.ndarray  # of unit length


def extract(extractor, images, device="cpu", backend="auto"):
    batch = Images.of([torch.from_numpy(np.ascontiguousarray(image)) for image in images])
    with using_threads(1):  # as in a pipeline's worker
        return extractor.extract(batch.to(device), Context(backend))


def points_of(extractor, image, device="cpu", backend="auto"):
    found = extract(extractor, [image], device, backend).to("cpu")
    columns = found.positions, found.scales, found.strengths, found.unit_descriptors()
    return Points(*(column.numpy() for column in columns))


def blob(shape, x, y, sigma, contrast=100):
    rows, columns = np.mgrid[: shape[0], : shape[1]]
    bump = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))
    return (128 + contrast * bump).round().astype(np.uint8)


def warp(image, degrees, zoom):
    """The image turned and scaled about its centre, and the same map for rows of x, y."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    forward = zoom * np.array([[cos, -sin], [sin, cos]])
    centre = (np.array(image.shape) - 1) / 2
    back = np.linalg.inv(forward)[::-1, ::-1]
    source = gaussian_filter(image.astype(float), 0.5 * max(zoom**-2 - 1, 0) ** 0.5)
    warped = affine_transform(source, back, centre - back @ centre, mode="reflect")

    def move(xy):
        return (xy - centre[::-1]) @ forward.T + centre[::-1]

    return warped.round().clip(0, 255).astype(np.uint8), move


def agreement(find, image, degrees, zoom):
    """Of the points near the centre, the shares that are found again, and that are matched.

    `find(image)` gives `Points`. A point is found again if one lies within 2.5 pixels of where it
    went, at a scale within a factor of 1.3; it is matched if its nearest descriptor is that close.
    """
    warped, move = warp(image, degrees, zoom)
    before, after = find(image), find(warped)
    centre, reach = (np.array(image.shape[::-1]) - 1) / 2, min(image.shape) / 2 - 40
    central = np.linalg.norm(before.positions - centre, axis=1) < reach / max(zoom, 1)
    assert central.sum() >= 20
    near = cdist(move(before.positions[central]), after.positions) < 2.5
    alike = np.abs(np.log(zoom * before.scales[central, None] / after.scales)) < np.log(1.3)
    nearest = cdist(before.descriptors[central], after.descriptors).argmin(1)
    return (near & alike).any(1).mean(), near[np.arange(len(near)), nearest].mean()
