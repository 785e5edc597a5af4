"""Reading files and every extractor, beside Pillow, OpenCV, VLFeat, mahotas and transformers."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
import simplejpeg
import torch
import vlfeat
from harness import Race, Timed, close, one_thread, race, timed
from inputs import Inputs, colours, greys, save_points
from kornia import feature
from mahotas.features import surf
from numpy.lib.stride_tricks import sliding_window_view
from page import Page
from PIL import Image

from gpubof import (
    CNN,
    SURF,
    BagOfFeatures,
    Context,
    DenseSIFT,
    DoGSIFT,
    Extractor,
    HessianSIFT,
    Images,
    LocalColour,
    Precomputed,
)
from gpubof.estimator import engine_of
from gpubof.ops.linear_layer.cpu import has_bfloat16_product, has_byte_product

POINTS, SCALES = 500, (1, 0.707, 0.5)


def vlfeat_scales(grey: np.ndarray) -> int:
    smaller = (cv2.resize(grey, None, fx=scale, fy=scale) for scale in SCALES[1:])
    return sum(len(vlfeat.dense_root_sift(copy)[0]) for copy in (grey, *smaller))


def opponent_planes(rgb: np.ndarray, count: int) -> list[np.ndarray]:
    """The two planes of chroma, and then the intensity."""
    mixtures = np.array([[1 / 2, -1 / 2, 0, 128], [1 / 4, 1 / 4, -1 / 2, 128], [*[1 / 3] * 3, 0]])
    return list(cv2.split(cv2.transform(rgb, mixtures[:count])))


def vlfeat_planes(planes: Sequence[np.ndarray]) -> int:
    return len(np.hstack([vlfeat.dense_root_sift(plane)[0] for plane in planes]))


def opencv_colour_sift(rgb: np.ndarray) -> int:
    sift = cv2.SIFT.create(POINTS)
    points = sift.detect(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    for plane in opponent_planes(rgb, 3):
        sift.compute(plane, points)
    return len(points)


def opencv_local_colour(rgb: np.ndarray) -> np.ndarray:
    """The descriptors of `LocalColour()`, from the area means of the values and their squares."""
    parts = []
    for scale in LocalColour().scales:
        copy = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        rows, columns = copy.shape[0] // 4, copy.shape[1] // 4
        values = copy[: 4 * rows, : 4 * columns].astype(np.float32)
        if min(rows, columns) >= 4:
            means, squares = (
                cv2.resize(power, (columns, rows), interpolation=cv2.INTER_AREA)
                for power in (values, values * values)
            )
            deviations = np.sqrt(np.maximum(squares - means * means, 0))
            cells = (np.dstack([means, 2 * deviations]) + 0.5).astype(np.uint8)
            parts.append(sliding_window_view(cells, (4, 4, 6)).reshape(-1, 96))
    return np.concatenate(parts)


@cache
def kornia_hessian_sift() -> torch.nn.Module:
    config = feature.scale_space_detector.Detector_config(
        nms_size=5, pyramid_levels=4, up_levels=0, scale_factor_levels=math.sqrt(2), s_mult=12
    )
    return feature.LocalFeature(
        feature.MultiResolutionDetector(feature.BlobHessian(), POINTS, config),
        feature.LAFDescriptor(feature.SIFTDescriptor(16), patch_size=16),
    )


# Each describes one grey picture, and gives its number of points.
PEERS: dict[str, Callable[[np.ndarray], int]] = {
    "VLFeat": lambda grey: len(vlfeat.dense_root_sift(grey)[0]),
    "OpenCV's resize, VLFeat": vlfeat_scales,
    "OpenCV's SIFT": lambda grey: len(cv2.SIFT.create(POINTS).detectAndCompute(grey, None)[0]),
    "mahotas": lambda grey: len(surf.surf(grey, max_points=POINTS)),
    "Kornia": lambda grey: int(
        (kornia_hessian_sift()(torch.from_numpy(grey)[None, None] / 255)[1] > 0).sum()
    ),
}
# The same, for one RGB picture.
COLOUR_PEERS: dict[str, Callable[[np.ndarray], int]] = {
    "VLFeat on 2 planes": lambda rgb: vlfeat_planes(opponent_planes(rgb, 2)),
    "VLFeat on 3 planes": lambda rgb: vlfeat_planes(opponent_planes(rgb, 3)),
    "OpenCV's SIFT on 3 planes": opencv_colour_sift,
    "OpenCV, NumPy": lambda rgb: len(opencv_local_colour(rgb)),
}
EXTRACTORS: dict[str, tuple[Extractor, str]] = {
    "dense SIFT": (DenseSIFT(), "VLFeat"),
    "dense SIFT, overlapping": (DenseSIFT(overlap=True), "VLFeat"),
    "dense SIFT, 3 scales": (DenseSIFT(overlap=True, scales=SCALES), "OpenCV's resize, VLFeat"),
    "dense SIFT, chroma": (DenseSIFT(colour="chroma"), "VLFeat on 2 planes"),
    "dense SIFT, opponent": (DenseSIFT(colour="opponent"), "VLFeat on 3 planes"),
    "DoG SIFT, opponent": (DoGSIFT(colour="opponent"), "OpenCV's SIFT on 3 planes"),
    "DoG SIFT, upright": (DoGSIFT(), "OpenCV's SIFT"),
    "DoG SIFT, oriented": (DoGSIFT(upright=False), "OpenCV's SIFT"),
    "Hessian SIFT, upright": (HessianSIFT(), "OpenCV's SIFT"),
    "Hessian SIFT, oriented": (HessianSIFT(upright=False), "OpenCV's SIFT"),
    "SURF, upright": (SURF(), "mahotas"),
    "SURF, oriented": (SURF(upright=False), "mahotas"),
}


@cache
def peer_time(peer: str, images: Images) -> Timed:
    describe, pictures = (PEERS[peer], greys) if peer in PEERS else (COLOUR_PEERS[peer], colours)
    return timed(lambda: sum(map(describe, pictures(images))), compiles=False)


def describing(extractor: Extractor, peer: str, images: Images, backend: str = "auto") -> Race:
    """The two sides define points differently, so only their numbers can be compared."""
    ours = timed(lambda: len(extractor.extract(images, Context(backend)).descriptors))
    theirs = peer_time(peer, images)
    counts = [done.result / len(images) for done in (ours, theirs)]
    note = "{:,.0f} / {:,.0f} points".format(*counts) if max(counts) > 1.25 * min(counts) else ""
    return Race(ours.seconds, peer, theirs.seconds, ours.result > 0, note=note)


def local_colour_beside_sift(images: Images) -> Race:
    """Both at local colour's scales, and with their own default cells."""
    ours, sift = LocalColour(), DenseSIFT(scales=LocalColour().scales)
    return race(
        lambda: len(ours.extract(images).descriptors),
        {"gpubof's dense SIFT": lambda: len(sift.extract(images).descriptors)},
        lambda own, other: own >= other,
    )


def network_targets() -> dict[str, float]:
    """The CNN's precisions that this processor has instructions for, the default first."""
    quick = {"bfloat16_linear": has_bfloat16_product(), "int8_linear": has_byte_product()}
    return {precision: 2 for precision in quick if quick[precision]} | {"float32": 1}


def networks(sizes: list[Images], most: int, precision: str) -> Iterator[Race]:
    """The peer is always in float32."""
    from transformers import AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    cnn = CNN(precision=precision).fit()
    network, shape = AutoModel.from_pretrained(cnn.model).eval(), (cnn.side, cnn.side)

    def forward(images: Images) -> torch.Tensor:
        resized = [Image.fromarray(rgb).resize(shape) for rgb in colours(images)]
        pixels = (torch.from_numpy(np.stack(resized)) / 255 - cnn.mean_) / cnn.std_
        cells = network(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 1:]
        return torch.nn.functional.normalize(cells.flatten(0, 1))

    for images in sizes:
        few = images.part(slice(0, min(most, len(images))))
        yield race(
            partial(cnn.extract, few),
            {"Pillow, transformers": partial(forward, few)},
            # The network magnifies the rounding of Pillow's 8-bit resizing.
            lambda ours, theirs: close(ours.descriptors, theirs, 0.2),
        )._replace(note=f"{len(few)} of them" if len(few) < len(images) else "")


def jpeg_files(images: Images, folder: Path) -> list[Path]:
    files = [folder / f"{index}.jpg" for index in range(len(images))]
    for file, rgb in zip(files, colours(images), strict=True):
        Image.fromarray(rgb).save(file, quality=90)
    return files


def decoding(files: list[Path]) -> Race:
    def pillow(file: Path) -> np.ndarray:
        with Image.open(file) as picture:
            picture.draft("L", picture.size)
            return np.asarray(picture)

    model = BagOfFeatures(device="cpu", max_side=None)
    return race(
        lambda: [batch.images.pixels for batch in engine_of(model).inputs(files).batches],
        {
            "OpenCV": lambda: [cv2.imread(file, cv2.IMREAD_GRAYSCALE) for file in files],
            "Pillow": lambda: [pillow(file) for file in files],
        },
        lambda ours, theirs: close(torch.cat(ours), np.concatenate(theirs, axis=None), 0.01),
    )


def seconds_under_the_lock(files: list[Path]) -> float:
    """For one file: all of reading and shrinking but the two calls that release the lock.

    Those are given ready answers. System calls and copies are counted although they release it too.
    """
    engine = engine_of(BagOfFeatures(device="cpu"))

    def read() -> list[int]:
        return [len(batch) for batch in engine.inputs(files).batches]

    def replaying(function: Callable[..., Any]) -> Callable[..., Any]:
        answers, calls = [], count()

        def replay(*arguments: Any, **options: Any) -> Any:
            if recording:
                answers.append(function(*arguments, **options))
                return answers[-1]
            return answers[next(calls) % len(answers)]

        return replay

    with (
        mock.patch.object(simplejpeg, "decode_jpeg", replaying(simplejpeg.decode_jpeg)),
        mock.patch.object(Image.Image, "resize", replaying(Image.Image.resize)),
    ):
        recording = True
        read()
        recording = False
        return timed(read).seconds / len(files)


def precomputed(images: Images, folder: Path) -> Race:
    files = [folder / f"{index}.npz" for index in range(len(images))]
    for file, features in zip(files, DenseSIFT().extract(images).split(), strict=True):
        save_points(features, file)

    def load(file: Path) -> dict[str, Any]:
        with np.load(file) as archive:
            return dict(archive)

    model = BagOfFeatures(Precomputed(), device="cpu")
    return race(
        lambda: [batch.points.descriptors for batch in engine_of(model).inputs(files).batches],
        {"NumPy's `load`": lambda: [load(file)["descriptors"] for file in files]},
        lambda ours, theirs: np.array_equal(torch.cat(ours), np.concatenate(theirs)),
    )


def run(inputs: Inputs, page: Page) -> None:
    page.heading("Extractors")
    page.text(
        f"""One thread. Detectors keep at most {POINTS} points an image, and the numbers are noted
        where they differ by a quarter. OpenCV and mahotas have no upright form, and OpenCV always
        doubles the image first. VLFeat is in its fast mode, and its cells always overlap."""
    )
    page.table("extractor", "peer", *inputs.three_sizes)
    sizes = list(inputs.three_sizes.values())
    cv2.setNumThreads(1)
    with one_thread():
        reading = (decoding(jpeg_files(images, inputs.scratch)) for images in sizes)
        page.races("reading JPEG files", reading, target=1)
        for name, (extractor, peer) in EXTRACTORS.items():
            page.races(name, (describing(extractor, peer, images) for images in sizes))
        by_colour = (describing(LocalColour(), "OpenCV, NumPy", images) for images in sizes)
        page.races("local colour", by_colour, target=1)
        page.races("local colour, beside SIFT", map(local_colour_beside_sift, sizes), target=1)
        library = (describing(HessianSIFT(), "Kornia", images, "library") for images in sizes[:2])
        page.races("Hessian SIFT, `backend=library`", [*library, None], target=1)
        page.races("precomputed", (precomputed(images, inputs.scratch) for images in sizes))
        for precision, target in network_targets().items():
            page.races(f"CNN, `{precision}`", networks(sizes, inputs.size(4, 1), precision), target)
        many = decoding(jpeg_files(inputs.images(count := inputs.size(1000, 8)), inputs.scratch))
        locked = 1e6 * seconds_under_the_lock(inputs.paths(inputs.size(1000, 32)))
    figure = page.judged("a file under the lock", f"{locked:.0f} µs", locked <= 40, "40 µs")
    level = page.ratio(f"reading {count:,} JPEG files", many.ours, many.theirs, 1)
    page.text(
        f"""Over {count:,} JPEG files of 300 px, which share their batches' fixed costs, reading
        takes {1e6 * many.ours / count:.0f} µs a file and {many.peer}
        {1e6 * many.theirs / count:.0f} µs: {level}.
        A file holds the interpreter's lock for at most {figure}."""
    )
