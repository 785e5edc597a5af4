"""The saliency models. No library has them, so the peers are written here, on NumPy and OpenCV."""

from collections.abc import Callable
from functools import partial, reduce

import cv2
import numpy as np
from harness import Race, one_thread, race
from inputs import Inputs, colours
from numpy.lib.stride_tricks import sliding_window_view
from page import Page

from gpubof import BagOfFeatures, Images, IttiKoch, SaliencyModel, TwoStepPCA
from gpubof.estimator import engine_of

PEER = "NumPy, OpenCV"
Mapper = Callable[[np.ndarray], np.ndarray]  # (H, W, 3) uint8 -> (H, W)


def two_step_pca(model: TwoStepPCA, rgb: np.ndarray) -> np.ndarray:
    basis, step = model.basis_.permute(2, 3, 1, 0).flatten(0, 2).numpy(), model.stride
    patches = sliding_window_view(np.float32(rgb), (model.patch, model.patch, 3))[::step, ::step]
    strips = np.array_split(patches, max(1, patches.size >> 18))  # each stays in the cache
    weights = np.concatenate([strip.reshape(-1, len(basis)) @ basis for strip in strips])
    weights -= weights.mean(0)
    rest = weights @ np.linalg.eigh(weights.T @ weights)[1][:, : -model.image_components]
    residuals = np.sqrt(np.einsum("ij,ij->i", rest, rest)).reshape(patches.shape[:2])
    shrink = min(1, 100 / max(residuals.shape))
    coarse = cv2.resize(residuals, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(coarse, (0, 0), model.smoothing * max(coarse.shape))
    return cv2.resize(smooth, rgb.shape[1::-1])


def _normalised(plane: np.ndarray) -> np.ndarray:
    low, high, _, _ = cv2.minMaxLoc(plane)
    if high - low < 1e-3:
        return np.zeros_like(plane)
    plane = (plane - low) / (high - low)
    peaks = plane[(plane >= cv2.dilate(plane, None)) & (plane > 0.1)]
    return plane * (1 - (peaks.sum() - 1) / max(len(peaks) - 1, 1)) ** 2


def _both_signs(contrast: np.ndarray) -> np.ndarray:
    signs = np.maximum(contrast, 0), np.maximum(-contrast, 0)
    heights = [sign.max() for sign in signs]
    shares = np.square(heights) / max(*heights, 1e-3) ** 2
    return _normalised(signs[0]) * shares[0] + _normalised(signs[1]) * shares[1]


def _conspicuity(levels: list[np.ndarray], weigh: Mapper) -> np.ndarray:
    def around(centre: int) -> np.ndarray:
        fine = levels[centre]
        surrounds = (cv2.resize(levels[centre + gap], fine.shape[::-1]) for gap in (3, 4))
        return sum(weigh(fine - surround) for surround in surrounds)

    return reduce(lambda finer, plane: cv2.pyrDown(finer) + plane, map(around, range(3)))


def _pyramid(plane: np.ndarray) -> list[np.ndarray]:
    levels = [plane]
    for _ in range(6):
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def _gabor(angle: float, phase: float) -> np.ndarray:
    wave = cv2.getGaborKernel((7, 7), 1.5, angle, 4, 1, phase, cv2.CV_32F)
    return (wave - wave.mean()) / np.float32(2 * np.pi * 1.5**2)


_GABORS = [(_gabor(angle, 0), _gabor(angle, np.pi / 2)) for angle in np.arange(4) * np.pi / 4]


def itti_koch(rgb: np.ndarray) -> np.ndarray:
    """With gpubof's working size, levels and handling of signs."""
    shrink = 128 / max(rgb.shape)
    small = cv2.resize(rgb, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    r, g, b = cv2.split(small * np.float32(1 / 255))
    grey = (r + g + b) / 3
    gain = (grey > grey.max() / 10) / np.maximum(grey, 1e-6)
    hues = r - (g + b) / 2, g - (r + b) / 2, b - (r + g) / 2, np.minimum(r, g) - b
    red, green, blue, yellow = (np.maximum(hue, 0) * gain for hue in hues)
    levels = _pyramid(grey)
    colour = sum(_conspicuity(_pyramid(p), _both_signs) for p in (red - green, blue - yellow))
    orientation = 0
    for pair in _GABORS:
        energies = [cv2.magnitude(*(cv2.filter2D(at, -1, k) for k in pair)) for at in levels]
        orientation += _normalised(_conspicuity(energies, lambda d: _normalised(np.abs(d))))
    total = sum(map(_normalised, (_conspicuity(levels, _both_signs), colour, orientation)))
    return cv2.resize(total / 3, rgb.shape[1::-1])


def peer_of(model: SaliencyModel) -> Mapper:
    return partial(two_step_pca, model) if isinstance(model, TwoStepPCA) else itti_koch


def mapping(model: SaliencyModel, images: Images) -> Race:
    def correlated(ours: list, theirs: list) -> bool:
        pairs = zip(ours, theirs, strict=True)
        return np.median([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs]) > 0.7

    peer = {PEER: lambda: list(map(peer_of(model), colours(images)))}
    return race(partial(model.maps, images), peer, correlated)


def run(inputs: Inputs, page: Page) -> None:
    page.heading("Saliency models")
    page.text(
        "One thread. No library has these, so the peers are the same methods, written plainly."
    )
    page.table("model", "peer", *inputs.three_sizes)
    sizes = list(inputs.three_sizes.values())
    pca = TwoStepPCA().fit(engine_of(BagOfFeatures(device="cpu")).inputs(sizes[1]).batches)
    cv2.setNumThreads(1)
    with one_thread():
        for name, model in {"two-step PCA": pca, "Itti and Koch": IttiKoch()}.items():
            page.races(name, (mapping(model, images) for images in sizes))
