"""What whole jobs and single stages would ask of a GPU. Importing this makes the process pretend.

A job is run on a sample of one batch of training images and one of test images, at their true size.
Its warm-up, PCA and k-means are then those of the whole job, since they draw a fixed number of
points. Each pass over the images counts as many times as the sample goes into the whole part, and a
classifier of the whole job's size is fitted on top.
"""

import csv
import math
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from harness import batch_sizes
from inputs import Split, as_images, label_of, spread
from launches import BACKENDS, FEW, MANY, Summary
from PIL import Image
from pretend_cuda import Counts, counting, with_shortcuts
from support import command

import gpubof
from gpubof import BagOfFeatures, Batches, Context, DenseSIFT, Features, ImageIndex, Images
from gpubof.classify.channels import joint_kind
from gpubof.cli.settings import build_model, compose
from gpubof.core.stage import clone
from gpubof.vectors import parts_of

_WARM_UP = 4  # images


def _summary(counts: Counts) -> Summary:
    lines = counts.breakdown("launches", 12), counts.breakdown("syncs", 6)
    return Summary(**counts.total._asdict(), lines="\n".join(lines))


def images_in_a_batch(files: Sequence[Path]) -> int:
    """A little under the usual number, so that a sample of so many is one batch."""
    sizes = batch_sizes(random.Random(0).sample(files, len(files)), "cuda")
    return int(0.95 * np.median(sizes[:-1])) if len(sizes) > 1 else len(files)


def run_job(split: Split, settings: Sequence[str], folder: Path) -> Counts:
    """The command with an empty cache, counted straight through."""
    with (folder / "parts.csv").open("w", newline="") as stream:
        rows = [
            (file, label_of(file), part) for part in split._fields for file in getattr(split, part)
        ]
        csv.writer(stream).writerows([("path", "label", "part"), *rows])
    places = f"data.root={split.train[0].parents[1]}", f"split.file={folder / 'parts.csv'}"
    with mock.patch.dict("os.environ", GPUBOF_CACHE=str(folder / "cache")), counting() as counts:
        done = command(*places, f"hydra.run.dir={folder}", "device=cuda", *settings)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return counts


@contextmanager
def _counting_passes() -> Iterator[list[tuple[int, Counts]]]:
    """Each pass's number of images and its cost, with what the caller does between its batches."""
    passes, plain_map = [], Batches.map

    def counted_map(batches: Batches, *arguments: Any, **options: Any) -> Iterator[Any]:
        with counting() as counts:
            passes.append((len(batches), counts))
            yield from plain_map(batches, *arguments, **options)

    with mock.patch.object(Batches, "map", counted_map):
        yield passes


def estimate_job(split: Split, settings: Sequence[str], batch: int) -> dict[str, Counts]:
    """By backend, from samples of `batch` images."""
    train = spread(split.train, min(batch, len(split.train)))
    labels = {*map(label_of, train)}
    test = [file for file in split.test if label_of(file) in labels]
    # The two samples differ in length, which tells their passes apart.
    sample = Split(train, spread(test, min(len(train) - 1, len(test))))
    estimates, vectors = {}, None
    for backend in BACKENDS:
        with tempfile.TemporaryDirectory() as scratch, with_shortcuts(backend):
            with _counting_passes() as passes:
                counts = run_job(sample, [*settings, "backend=fused"], Path(scratch))
            sizes = {size for size, _ in passes if size > _WARM_UP}
            if len(sizes) != 2 or len(train) not in sizes:
                raise RuntimeError(f"passes over {sizes} images are not of the two parts")
            for size, cost in passes:
                if size > _WARM_UP:
                    whole = split.train if size == len(train) else split.test
                    counts.add(cost, times=math.ceil(len(whole) / size) - 1)

            model = gpubof.load(Path(scratch, "model.safetensors"), device="cpu")
            if vectors is None:  # small pictures give vectors of the same length much sooner
                vectors = model.set_params(max_side=100).encode(split.train).cuda()
            parts, names = parts_of(model.channels_), [*map(label_of, split.train)]
            problem = vectors.shape[1], vectors.device, Context("fused"), joint_kind(parts), parts
            with counting() as classifier:
                clone(model.classifier).fit_batches([vectors], names, *problem)
            counts.add(classifier)
        estimates[backend] = counts
    return estimates


def job(split: Split, settings: Sequence[str]) -> dict[str, Summary]:
    estimates = estimate_job(split, settings, images_in_a_batch(split.train))
    return {backend: _summary(counts) for backend, counts in estimates.items()}


@cache
def _pictures(files: tuple[Path, ...], longest: int) -> list[Images]:
    """`FEW` and `MANY` pictures, all of different sizes, over one range."""
    sides = np.linspace(0.65 * longest, longest, math.isqrt(MANY)).round().astype(int).tolist()
    sizes = [(width, height) for height in sides for width in sides]
    assert len(set(sizes)) == MANY
    pictures = []
    for file, size in zip(files, sizes, strict=True):
        with Image.open(file) as picture:
            pictures.append(picture.convert("RGB").resize(size))
    few = pictures[:: (MANY - 1) // (FEW - 1)]
    return [as_images(part).to("cuda") for part in (few, pictures)]


@cache
def _points(files: tuple[Path, ...], longest: int) -> list[Features]:
    return [DenseSIFT().extract(part, Context("fused")) for part in _pictures(files, longest)]


@cache
def _tiny_network() -> tempfile.TemporaryDirectory[str]:
    from networks import save_tiny_network  # transformers is slow to import

    save_tiny_network((folder := tempfile.TemporaryDirectory()).name)
    return folder


def stage_model(settings: Sequence[str]) -> BagOfFeatures:
    network = [f"features.model='{_tiny_network().name}'"] if "features=cnn" in settings else []
    return build_model(compose([*settings, *network, "device=cuda"]))


def _stage_counts(files: tuple[Path, ...], longest: int, settings: Sequence[str]) -> list[Counts]:
    group, context = settings[0].partition("=")[0], Context("fused")
    model = stage_model([*settings, "backend=fused"])
    model.set_params(vocabulary__iterations=1, vocabulary__samples_per_word=20)
    if group in ("features", "selection"):
        model.set_params(vocabulary__size=2)
    model.fit(spread(files, 16), [0, 1] * 8)
    costs = []
    for size in (0, 0, 1):  # the first call also prepares what the stage keeps
        pictures, points = _pictures(files, longest)[size], _points(files, longest)[size]
        vectors = model.encoding_.encode(points, context) if group == "classifier" else None
        with counting() as counts, torch.no_grad():
            if group == "features":
                model.features_.extract(pictures, context)
            elif group == "selection":
                model.selection_.select(points, pictures, context)
            elif group == "encoding":
                model.encoding_.encode(points, context)
            else:
                model.classifier_.scores(vectors, context)
        costs.append(counts)
    return costs[1:]


def stage(
    files: tuple[Path, ...], longest: int, settings: Sequence[str]
) -> dict[str, list[Summary]]:
    """By backend, the cost of `FEW` and `MANY` images in the stage that the first setting names."""
    with with_shortcuts("fused"):
        _points(files, longest)
        costs = {"fused": _stage_counts(files, longest, settings)}
    costs["library"] = costs["fused"]  # without a Triton call, they are the same code
    if any(counts.total.triton for counts in costs["fused"]):
        with with_shortcuts("library"):
            costs["library"] = _stage_counts(files, longest, settings)
    return {backend: [*map(_summary, pair)] for backend, pair in costs.items()}


def index_steps(
    files: tuple[Path, ...], longest: int, backends: Sequence[str]
) -> dict[tuple[str, str], list[Summary]]:
    """By step and backend, the cost of `FEW` and `MANY` images in an index with two-level words."""
    few, many = _pictures(files, longest)
    costs: dict[tuple[str, str], list[Summary]] = {}
    for backend in backends:
        with with_shortcuts(backend):
            index = ImageIndex(device="cuda", backend="fused", threads=1)
            index.set_params(vocabulary__size=1100, vocabulary__iterations=1)
            index.fit(many.part(slice(MANY // 2, MANY)))
            index.search(few)  # which prepares what the index keeps
            for step in ("search", "add"):
                for pictures in (few, many):
                    with counting() as counts:
                        getattr(index, step)(pictures)
                    costs.setdefault((f"`{step}`", backend), []).append(_summary(counts))
    return costs
