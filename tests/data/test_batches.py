"""Batches are the same on any threads, bounded in memory, and decoded ahead of a GPU."""

import os
import threading
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import texture

from gpubof import IKS, BagOfFeatures, Batches, Context, DenseSIFT, Images, Vocabulary, read_image
from gpubof.data import batches as batching
from gpubof.data import retained, sampling
from gpubof.data.decoders import read
from gpubof.data.sampling import sample_points
from gpubof.data.sources import pictures
from gpubof.data.sources.inputs import source_of
from gpubof.runtime import cgroup, threads
from gpubof.runtime.threads import using_threads

GREYS = [texture(40 + index % 5, 50 + index % 3, index) for index in range(48)]
SUMS = [int(grey.sum()) for grey in GREYS]


@pytest.fixture
def like_a_gpu(monkeypatch):
    """A GPU's way of streaming, on CPU tensors, in batches of about nine of `GREYS`."""
    monkeypatch.setattr(Batches, "_on_cpu", Batches._on_gpu)
    monkeypatch.setattr(batching, "_GPU_PIXELS", 21_000)
    monkeypatch.setattr(batching, "_RESIDENT_PIXELS", 21_000)


@pytest.fixture(params=["cpu", "gpu"])
def either_way(request):
    if request.param == "gpu":
        request.getfixturevalue("like_a_gpu")
    return request.param


def batches(images, max_side=300, colour=False, **options):
    return Batches(source_of(images, max_side, colour), torch.device("cpu"), Context(), **options)


def sums(batch):
    return [int(grey.sum()) for grey in batch.images]


def flat(parts):
    return [value for part in parts for value in part]


class Lazy:
    """A sequence that, like many data sets, relies on its length to end."""

    def __init__(self, on_fetch=lambda index: None):
        self.on_fetch = on_fetch

    def __len__(self):
        return len(GREYS)

    def __getitem__(self, index):
        self.on_fetch(index)
        return GREYS[index % len(GREYS)]


def test_spans_are_sized_by_pixels_and_count():
    spans = batching.plan(np.array([4, 4, 4, 30, 1, 1, 1, 1]), most_weight=10, most_items=3)
    assert [(span.start, span.stop) for span in spans] == [(0, 2), (2, 3), (3, 4), (4, 7), (7, 8)]


def test_threads_change_neither_pixels_nor_cuts(either_way):
    colours = [np.dstack([grey, grey // 2, 255 - grey]) for grey in GREYS]
    cuts = []
    for count in (1, 2, 5):
        with using_threads(count):
            found = list(batches(colours, colour=True))
            assert torch.get_num_threads() == count
        cuts.append([batch.indices.tolist() for batch in found])
        rgb = torch.cat([batch.images.colour for batch in found])
        np.testing.assert_array_equal(rgb.ravel(), np.concatenate(colours, None))
    assert cuts[0] == cuts[1] == cuts[2] and flat(cuts[0]) == [*range(48)] and len(cuts[0]) > 4


def test_a_gpus_way_of_streaming_gives_the_same_vectors(labelled, request):
    model = BagOfFeatures(selection=IKS(0.4), vocabulary=Vocabulary(16), device="cpu")
    expected = model.fit(labelled[0]).transform(labelled[0])
    request.getfixturevalue("like_a_gpu")
    model.fit(labelled[0])
    greys = [read_image(image) for image in labelled[0]]
    for images in (labelled[0], greys, Images.of(greys)):
        np.testing.assert_array_equal(model.transform(images), expected)


@pytest.mark.parametrize("count", [1, 3])
def test_the_next_batch_is_decoded_while_the_caller_works(like_a_gpu, count):
    decoders, reached = set(), threading.Event()

    def note(index):
        decoders.add(threading.get_ident())
        if index == 17:  # in the second batch
            reached.set()

    stream = batches(Lazy(note))
    decoders.clear()
    with using_threads(count):
        assert all(stream.map(lambda batch: reached.wait(20)))
    assert threading.get_ident() not in decoders


def test_an_interrupted_pass_stops_decoding_and_leaves_no_thread(like_a_gpu):
    fetched = []

    def interrupt(batch):
        raise KeyboardInterrupt

    with using_threads(1), pytest.raises(KeyboardInterrupt):
        list(batches(Lazy(fetched.append)).map(interrupt))
    assert max(fetched) < 24  # two batches, and the chunk that did not fit into the second
    assert not any("ahead" in thread.name for thread in threading.enumerate())


def test_a_sequence_is_read_as_needed_and_an_iterator_is_listed(either_way):
    fetched = []
    stream = batches(Lazy(fetched.append))
    assert len(stream) == 48 and fetched == [0]
    for inputs in (stream, batches(iter(GREYS))):
        assert flat(inputs.map(sums)) == flat(inputs.map(sums)) == SUMS
    assert len(fetched) == 1 + 2 * 48


@pytest.mark.parametrize("max_side", [None, 300, 1000])
def test_each_file_is_opened_once(either_way, tmp_path, monkeypatch, max_side):
    paths = [str(tmp_path / f"{index}.jpg") for index in range(20)]
    for path, grey in zip(paths, GREYS, strict=False):
        Image.fromarray(grey).save(path)
    opened = []

    def noting(path, *arguments):
        opened.append(path)
        return open(path, *arguments)

    monkeypatch.setattr(read, "open", noting, raising=False)
    stream = batches(paths, max_side, colour=True, retain=True)
    assert flat(stream.map(sums)) == flat(stream.map(sums))
    assert Counter(opened) == Counter(paths)


def test_small_files_of_large_pictures_do_not_overfill_memory(either_way, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_PIXELS", 20_000)
    monkeypatch.setattr(retained, "_MOST_PIXELS", 0)
    Image.new("L", (100, 100), 3).save(path := tmp_path / "flat.png")
    found = list(batches([path] * 160, None, retain=True).map(sums))
    assert flat(found) == [30_000] * 160 and max(map(len, found)) == 2


def test_retained_pixels_stay_within_their_limit(monkeypatch):
    monkeypatch.setattr(retained, "_MOST_PIXELS", sum(grey.size for grey in GREYS[:12]))
    fetched = []
    stream = batches(Lazy(fetched.append), retain=True)
    with using_threads(1):
        list(stream)
        fetched.clear()
        assert flat(stream.map(sums)) == SUMS
    assert fetched == [*range(12, 48)]


@pytest.mark.parametrize("kind", ["stack", "channel", "strided", "one width", "mixed"])
def test_grey_tensors_need_no_decoding(either_way, monkeypatch, kind):
    stack = torch.from_numpy(np.stack([grey[:40, :50] for grey in GREYS]))
    images = {
        "stack": stack,
        "channel": stack[:, None],
        "strided": stack.transpose(1, 2),
        "one width": [torch.from_numpy(grey)[:, :50] for grey in GREYS],
        "mixed": [torch.from_numpy(grey).T for grey in GREYS],
    }[kind]
    monkeypatch.setattr(pictures.Pictures, "chunks", None)
    found = flat(batch.images for batch in batches(images))
    assert all(torch.equal(a, b.squeeze()) for a, b in zip(found, images, strict=True))
    monkeypatch.undo()
    assert max(max(grey.shape) for batch in batches(images, 45) for grey in batch.images) == 45


@pytest.mark.parametrize("inputs", [GREYS, [*map(torch.from_numpy, GREYS)]], ids=["host", "device"])
@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")], ids=repr
)
def test_batches_shrink_until_their_upload_fits(like_a_gpu, monkeypatch, inputs, error):
    room = SimpleNamespace(images=2)

    def upload(images, device):
        if len(images) > room.images:
            raise error
        return images

    monkeypatch.setattr(Images, "to", upload)
    assert flat(batches(inputs).map(sums)) == SUMS
    room.images = 0
    with pytest.raises(type(error)):
        list(batches(inputs))


def test_other_errors_are_not_retried(like_a_gpu):
    sizes = []

    def broken(batch):
        sizes.append(len(batch))
        raise RuntimeError("an illegal memory access")

    with pytest.raises(RuntimeError, match="illegal"):
        list(batches(GREYS).map(broken))
    assert len(sizes) == 1


def described(stream, seen):
    def describe(batch):
        def extract():
            seen.extend(batch.indices.tolist())
            return DenseSIFT().extract(batch.images)

        return replace(batch, features=stream.features_once(batch, extract))

    return stream.then(describe)


@pytest.mark.parametrize("most_images", [2, 7, 4096])
def test_retained_features_serve_batches_of_any_cut(either_way, most_images):
    seen, expected = [], DenseSIFT().extract(Images.of(GREYS))
    stream = described(batches(GREYS, retain=True), seen)
    list(stream)
    again = [batch.points for batch in replace(stream, most_images=most_images)]
    assert sorted(seen) == [*range(48)]
    assert torch.equal(torch.cat([part.descriptors for part in again]), expected.descriptors)
    assert torch.equal(torch.cat([part.counts for part in again]), expected.counts)


def test_retained_features_give_way_when_memory_runs_out(like_a_gpu):
    seen = []
    stream = described(batches(GREYS, retain=True), seen)
    sizes = list(stream.map(len))

    def needs_their_room(batch):
        if len(seen) == 48:  # nothing was extracted again, so they are still held
            raise torch.OutOfMemoryError
        return len(batch)

    assert list(stream.map(needs_their_room)) == sizes
    assert seen == 2 * [*range(48)]


def test_sampled_points_are_distinct_usable_and_even(either_way):
    features = DenseSIFT().extract(Images.of(GREYS))
    numbered = torch.arange(len(features.descriptors), dtype=torch.float32)[:, None]
    features = replace(features, descriptors=numbered * (numbered % 3 > 0))
    drawn = sample_points(batches(features), 96, Context(seed=3))
    points = drawn.descriptors[:, 0].long()
    assert drawn.counts.tolist() == [2] * 48 and len(points.unique()) == 96 and (points % 3).all()
    assert torch.equal(features.owners[points], drawn.owners)


def test_a_sample_of_very_many_images_reads_only_some(either_way, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_IMAGES", 16)
    monkeypatch.setattr(sampling, "_RUN", 6)
    features, read = DenseSIFT().extract(Images.of(GREYS)), []
    runs = np.flatnonzero(np.arange(48) // 6 % 3 == 0)

    def sampled_images(usable):
        descriptors = (1.0 + features.owners[:, None]) * usable[features.owners, None]
        stream = batches(replace(features, descriptors=descriptors))
        noted = stream.then(lambda batch: read.extend(batch.indices) or batch)
        return (sample_points(noted, 36, Context()).descriptors[:, 0] - 1).tolist()

    assert sampled_images(torch.ones(48)) == runs.repeat(2).tolist()
    if either_way != "gpu":  # which takes all that is in its memory at once
        assert sorted(read) == runs.tolist()
    others = torch.ones(48).index_fill_(0, torch.from_numpy(runs), 0)
    assert {*sampled_images(others)} == {*range(48)} - {*runs}


def test_very_many_thumbnails_get_full_batches(tmp_path):
    Image.fromarray(GREYS[0][:16, :16]).save(path := tmp_path / "small.png")
    assert batches([path] * 4096).own_chunks()[0] == slice(0, 64)
    assert batches([tmp_path / "missing.png"] * 4096).own_chunks()[0] == slice(0, 23)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroup, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroup, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroup, "_cpu_quota", cgroup.cpu_quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    assert threads.allowed_cores() == cores
