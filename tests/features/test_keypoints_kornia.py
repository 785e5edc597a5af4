"""Keypoint SIFT against Kornia's own detector, orientation and descriptor."""

import math

import numpy as np
import pytest
import torch
from keypoint_support import points_of
from kornia import feature
from kornia.geometry.transform import pyrdown
from scipy.spatial.distance import cdist
from support import texture

from gpubof import DoGSIFT, HessianSIFT

IMAGE = texture(150, 187)
# Faint, and in a frame of black and white lines, which shows how each level treats its edge.
FRAMED = np.pad(np.pad(IMAGE[2:-2, 2:-2] // 4 + 96, 1), 1, constant_values=255)
CONFIG = {
    "nms_size": 5,
    "pyramid_levels": 4,
    "up_levels": 0,
    "scale_factor_levels": math.sqrt(2),
    "s_mult": 12,
}


class AbsoluteDoG(feature.BlobDoGSingle):
    def forward(self, image):
        return super().forward(image).abs()


def as_batch(image):
    return torch.from_numpy(image).float()[None, None]


@pytest.mark.parametrize(
    ("kind", "response"), [(HessianSIFT, feature.BlobHessian), (DoGSIFT, AbsoluteDoG)]
)
def test_points_are_those_of_the_multi_resolution_detector(kind, response, device, backend):
    frames, responses = feature.MultiResolutionDetector(response(), 300, CONFIG)(as_batch(IMAGE))
    theirs = torch.cat([feature.get_laf_center(frames), feature.get_laf_scale(frames)[..., 0]], 2)
    ours = points_of(kind(max_points=300), IMAGE, device, backend)
    assert cdist(theirs[0], np.column_stack([ours.positions, ours.scales])).min(1).max() < 1e-3
    np.testing.assert_allclose(ours.strengths, responses[0], rtol=1e-3)


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("image", [IMAGE, FRAMED], ids=["texture", "framed"])
@torch.no_grad()
def test_descriptors_are_root_sift_of_each_level(image, upright, device, backend):
    ours, level = points_of(HessianSIFT(upright, None), image, device, backend), as_batch(image)
    gaps = []
    for _ in range(5):
        factors = np.array(image.shape[::-1]) / level.shape[:1:-1]
        here = np.isclose(ours.scales, 12 * factors.mean())
        centres = torch.from_numpy((ours.positions[here] + 0.5) / factors - 0.5).float()[None]
        frames = feature.laf_from_center_scale_ori(centres, torch.full((1, here.sum(), 1, 1), 12.0))
        patches = feature.extract_patches_simple(level, frames, 16)[0]
        if not upright:
            angles = feature.PatchDominantGradientOrientation(16)(patches)
            frames = feature.set_laf_orientation(frames, angles.rad2deg().view(1, -1, 1))
            patches = feature.extract_patches_simple(level, frames, 16)[0]
        theirs = feature.SIFTDescriptor(16)(patches).clamp(max=255 / 512).numpy()
        gaps += list(512 * np.abs(theirs - ours.descriptors[here]).max(1))
        level = pyrdown(level, factor=math.sqrt(2))
    assert len(gaps) == len(ours.scales) > 500
    assert np.mean(np.array(gaps) < 0.6) >= 0.995
