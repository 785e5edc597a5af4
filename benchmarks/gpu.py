"""Each hot operation and the whole run on a GPU, `fused` beside `library`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from harness import Race, gpubof_run, race, timed
from inputs import Inputs
from main_job import job
from page import Page

from gpubof import IKS, BagOfFeatures, Context, DenseSIFT, Features, Images
from gpubof.core.ragged import shuffled
from gpubof.data.sources.inputs import Pictures
from gpubof.data.workers import decoding_processes
from gpubof.ops.common.distances import prepared, scores
from gpubof.ops.iterative_selection.reference import settle
from gpubof.runtime.threads import allowed_cores, slices, thread_map

DEVICE, THRESHOLD, ONE_SIDE = "cuda", 0.6, 260


def measured_peaks() -> tuple[float, float]:
    """Bytes a second of a large copy, and operations a second of a large half-precision product."""
    block = torch.randint(0, 255, (1 << 29,), dtype=torch.uint8, device=DEVICE)
    target, square = torch.empty_like(block), torch.randn(8192, 8192, device=DEVICE).half()
    return (
        2 * len(block) / timed(lambda: target.copy_(block)).seconds,
        2 * 8192**3 / timed(lambda: square @ square).seconds,
    )


def iks_by_full_masks(features: Features, together: int = 16) -> torch.Tensor:
    """The plain way in torch, for images of one size: every pairwise distance at once."""
    order = shuffled(features.offsets, len(features.descriptors), 0).view(len(features), -1)
    kept = torch.zeros(order.numel(), dtype=torch.bool, device=DEVICE)
    for points in order.split(together):
        values, norms = prepared(features.descriptors[points], torch.float64)
        near = (
            scores(values, values, norms) <= ((THRESHOLD * features.unit) ** 2 - norms)[..., None]
        )
        kept[points] = settle(near.triu_(1), torch.ones_like(points, dtype=torch.bool))
    return kept


def backends(work: Callable[[str], torch.Tensor], floor: float, slack: float = 0) -> Race:
    """`floor` is the time at the device's peak, and `slack` the share that may differ."""

    def agree(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
        return ours.shape == theirs.shape and bool(
            (ours.float() - theirs).abs_().sum() <= slack * theirs.float().abs().sum()
        )

    done = race(partial(work, "fused"), {"`library`": timed(partial(work, "library"))}, agree)
    return done._replace(note=f"{floor / done.ours:.0%} of peak")


def operations(model: BagOfFeatures, images: Images, peaks: tuple[float, float]) -> dict[str, Race]:
    (bandwidth, half_rate), features = peaks, DenseSIFT().extract(images)
    points, words = len(features.descriptors), model.vocabulary_
    describing = (len(images.pixels) + 140 * points) / bandwidth
    assigning = 2 * points * words.words_.numel() / (2 * half_rate)  # int8 has twice the rate
    pooling = 4 * len(images) * model.vector_length / bandwidth

    def describe(backend: str) -> torch.Tensor:
        return DenseSIFT().extract(images, Context(backend)).descriptors

    def assign(backend: str) -> torch.Tensor:
        return words.nearest(features.descriptors, 1, Context(backend))[0]

    def select(backend: str) -> torch.Tensor:
        return IKS(THRESHOLD).select(features, None, Context(backend)).positions

    def encode(backend: str) -> torch.Tensor:
        return model.set_params(backend=backend).encode(images)

    races = {
        "dense SIFT": backends(describe, describing, 1e-4),
        "nearest word": backends(assign, assigning),
        "IKS": backends(select, 128 * points / bandwidth),
        "pixels to histograms": backends(encode, describing + assigning + pooling, 1e-3),
    }
    if len(np.unique(images.sizes, axis=0)) == 1:
        masks = timed(lambda: features.keep(iks_by_full_masks(features)).positions)
        races["IKS, beside all distances at once"] = race(
            partial(select, "fused"), {"torch": masks}, torch.equal
        )
    return races


def decoding(pictures: Pictures, count: int) -> Race:
    def decode(source: Pictures) -> list[int]:
        return thread_map(lambda span: len(source.reader(span)()), slices(count, 23))

    apart = replace(pictures, processes=allowed_cores())
    return race(partial(decode, apart), {"threads": partial(decode, pictures)}, list.__eq__)


def run(inputs: Inputs, page: Page) -> None:
    count, peaks = inputs.size(2048, 16), measured_peaks()
    page.heading("CUDA")
    page.text(
        f"""The measured peaks are {peaks[0] / 1e12:.2f} TB/s, and {peaks[1] / 1e12:.0f} TFLOP/s in
        float16. `library` is at its best on images of one size, so those are timed too."""
    )
    page.table("`fused`", "peer", f"{count:,} images of mixed sizes", "of one size")
    sets = [inputs.images(count, side) for side in (None, ONE_SIDE)]
    sets = [replace(images, colour=None).to(DEVICE) for images in sets]
    model = BagOfFeatures(device=DEVICE).fit(sets[0])
    mixed, alike = (operations(model, images, peaks) for images in sets)
    for name, done in alike.items():
        page.races(name, [mixed.get(name), done])
    del sets
    torch.cuda.empty_cache()
    if decoding_processes(allowed_cores(), count):  # never on few cores or files
        files = Pictures(inputs.paths(count), 300, colour=False)
        page.races("decoding in processes", [decoding(files, count), None], target=1)

    page.table("the main job", "process", "warm-up", "stages", "mean per class")
    for backend in ("fused", "library"):
        settings = *job(inputs)[1], f"device={DEVICE}", f"backend={backend}"
        runs = [gpubof_run(*settings) for _ in range(inputs.size(3, 1))]
        seconds, result, _ = sorted(runs, key=lambda done: done.seconds)[len(runs) // 2]
        stages = ", ".join(f"{stage} {value:.2f}" for stage, value in result["seconds"].items())
        figures = f"{seconds:.1f}", f"{result['warm_up_seconds']:.1f}", stages
        page.row(backend, *figures, f"{result['mean_class_accuracy']:.1%}")
