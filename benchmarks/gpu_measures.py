"""One row of the `gpu` section, which prints its figures as JSON.

python benchmarks/gpu_measures.py DATA SCRATCH QUICK DEVICE FUNCTION [ARGUMENT ...]
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import main_job
import torch
from harness import batch_sizes, gpubof_run, timed
from inputs import Inputs

from gpubof import IKS, BagOfFeatures, Context, DenseSIFT, Images, Vocabulary, ops, read_image
from gpubof.ops.gram import pair_sums
from gpubof.ops.resize import resize_batch
from gpubof.runtime.threads import thread_map

Work = Callable[[str], torch.Tensor]  # of a backend


def _greys(inputs: Inputs, device: str, count: int) -> Images:
    read = partial(read_image, max_side=inputs.size(300, 64))
    return Images.of(thread_map(read, inputs.paths(inputs.size(count, 16)))).to(device)


def _model(inputs: Inputs, images: Images) -> BagOfFeatures:
    words = Vocabulary(inputs.size(None, 16))
    return BagOfFeatures(vocabulary=words, device=str(images.device)).fit(images)


def job(inputs: Inputs, device: str, *settings: str) -> dict[str, Any]:
    """The median of three runs, the first of which may compile. The slow `library` runs once."""
    small = inputs.size([], ["vocabulary.size=16", "data.max_side=64"])
    arguments = *main_job.job(inputs)[1], f"device={device}", *settings, *small
    count = 1 if inputs.quick or "backend=library" in settings else 3
    runs = sorted((gpubof_run(*arguments) for _ in range(count)), key=lambda run: run.seconds)
    seconds, result, _ = runs[count // 2]
    stages = {"warm-up": result["warm_up_seconds"], **result["seconds"]}
    stages["start and exit"] = seconds - stages.pop("total") - stages["warm-up"]
    spent = ", ".join(f"{stage} {value:.1f}" for stage, value in stages.items() if value >= 0.05)
    accuracy = f"{result['mean_class_accuracy']:.1%}"
    return {"seconds": seconds, "note": f"{result['backend']}, {accuracy}; {spent}"}


def encode(inputs: Inputs, device: str) -> dict[str, Any]:
    images = _greys(inputs, device, 8192)
    return {"rate": len(images) / timed(partial(_model(inputs, images).encode, images)).seconds}


def decode(inputs: Inputs, device: str) -> dict[str, Any]:
    """From files to batches on the device, as a job reads them."""
    files = inputs.paths(inputs.size(8192, 32))
    return {"rate": len(files) / timed(partial(batch_sizes, files, device)).seconds}


def _sift(inputs: Inputs, images: Images) -> Work:
    return lambda backend: DenseSIFT().extract(images, Context(backend)).descriptors


def _resize(inputs: Inputs, images: Images) -> Work:
    targets = (0.707 * images.sizes).round().astype(images.sizes.dtype)
    return partial(resize_batch, images.pixels, images.starts[:-1], images.sizes, targets)


def _word_search(inputs: Inputs, images: Images) -> Work:
    descriptors, words = DenseSIFT().extract(images).descriptors, _model(inputs, images).vocabulary_
    return lambda backend: words.nearest(descriptors, 1, Context(backend))[0]


def _iterative_selection(inputs: Inputs, images: Images) -> Work:
    features = DenseSIFT().extract(images)
    return lambda backend: IKS().select(features, None, Context(backend)).positions


def _residuals(inputs: Inputs, images: Images) -> Work:
    from gpubof.ops.residuals import sum_residuals

    features = DenseSIFT().extract(images)
    points = features.descriptors
    words = Vocabulary(inputs.size(256, 16), iterations=2).fit(points[::16]).words_
    nearest = ops.nearest_words(points, words, 2)[0]
    return partial(sum_residuals, points, words, nearest, features.owners, len(features))


def _gram(inputs: Inputs, images: Images) -> Work:
    vectors = _model(inputs, images).encode(images)
    return partial(pair_sums, vectors, vectors, "harmonic")


# How to set each operation up, and by what share the two backends' results may differ.
OPERATIONS = {
    "sift": (_sift, 1e-4),
    "resize": (_resize, 0),
    "word_search": (_word_search, 0),
    "iterative_selection": (_iterative_selection, 0),
    "residuals": (_residuals, 0),
    "gram": (_gram, 1e-4),
}


def operation(inputs: Inputs, device: str, name: str) -> dict[str, Any]:
    prepare, slack = OPERATIONS[name]
    work = prepare(inputs, _greys(inputs, device, 1024))
    fused, library = (timed(partial(work, backend)) for backend in ("auto", "library"))
    ours, theirs = fused.result.float(), library.result.float()
    agree = (
        ours.shape == theirs.shape and (ours - theirs).abs_().sum() <= slack * theirs.abs().sum()
    )
    return {"fused": fused.seconds, "library": library.seconds, "agree": bool(agree)}


if __name__ == "__main__":
    data, scratch, quick, device, function, *arguments = sys.argv[1:]
    inputs = Inputs(Path(data), Path(scratch), quick == "1")
    print(json.dumps(globals()[function](inputs, device, *arguments)))
