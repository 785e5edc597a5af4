"""The keypoint extractors and the CNN on a GPU: their cost for a batch, and their results."""

import numpy as np
import pytest
import torch
from networks import save_tiny_network
from pretend_cuda import counting
from support import images_of, picture, texture

import gpubof
from gpubof import CNN, SURF, Context, DenseSIFT, DoGSIFT, HessianSIFT, Images, LocalColour
from gpubof.features import cnn
from gpubof.ops.common import keypoints, stacks
from gpubof.runtime.devices import PerDevice

# 256 different sizes of up to 100 pixels. That is a ninth of the area of Caltech-101's images, so
# the tests keep a ninth of the points, and describe a ninth as many at a time.
SIZES = [(100 - index // 16 * 6, 100 - index % 16 * 6) for index in range(256)]
SIZES = [SIZES[index] for index in np.arange(256) * 37 % 256]
SHRINKAGE = 9
PAGE = texture(400, 400)
IMAGES = [PAGE[at : at + height, at : at + width] for at, (height, width) in enumerate(SIZES)]
COLOURS = [np.dstack([grey, grey[::-1], grey[:, ::-1]]) for grey in IMAGES]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return save_tiny_network(tmp_path_factory.mktemp("network"))


def counted(extractor, images):
    batch = Images.of(images).to("cuda")
    with counting() as counts:
        features = extractor.extract(batch, Context("library"))
    return features.to("cpu"), counts.total


@pytest.mark.parametrize(
    ("kind", "upright"), [(DoGSIFT, True), (HessianSIFT, False), (SURF, False)]
)
def test_keypoints_of_many_sizes_share_their_launches(kind, upright, monkeypatch):
    points = keypoints._BLOCK_POINTS
    monkeypatch.setattr(keypoints, "_BLOCK_POINTS", points._replace(gpu=points.gpu // SHRINKAGE))
    extractor = kind(upright=upright, max_points=500 // SHRINKAGE)
    (_, few), (together, many) = counted(extractor, IMAGES[:4]), counted(extractor, IMAGES)
    assert many.launches <= 3 * few.launches and many.syncs <= 3
    assert kind is SURF or not many.float64
    for index in range(0, 256, 43):
        alone, own = counted(extractor, [IMAGES[index]])[0], together.part(slice(index, index + 1))
        for name in ("positions", "scales", "strengths", "descriptors"):
            assert torch.equal(getattr(own, name), getattr(alone, name)), name
        assert upright or torch.allclose(own.orientations, alone.orientations, atol=1e-6)


@pytest.mark.parametrize(
    ("extractor", "growth", "syncs"),
    [
        (LocalColour(scales=[1, 0.5]), 1.1, 0),
        (DenseSIFT(step=16, scales=[1, 0.5], colour="opponent"), 1.1, 0),
        (DoGSIFT(upright=False, max_points=20, colour="chroma"), 1.5, 3),
    ],
    ids=repr,
)
def test_colour_extractors_share_their_launches(extractor, growth, syncs):
    totals = []
    for batch in map(images_of, (COLOURS[:4], COLOURS[:96])):
        on_gpu = batch.to("cuda")
        with counting() as counts:
            found = extractor.extract(on_gpu, Context("library"))
        totals.append(counts.total)
    few, many = totals
    assert many.launches <= growth * few.launches and many.syncs <= syncs and not many.float64
    expected, found = extractor.extract(batch, Context("library")), found.to("cpu")
    assert torch.equal(found.offsets, expected.offsets)
    torch.testing.assert_close(found.positions, expected.positions)
    torch.testing.assert_close(found.descriptors, expected.descriptors, rtol=0, atol=1)


def test_mirroring_takes_the_same_launches_for_any_batch():
    launches = set()
    for batch in map(images_of, (COLOURS[:2], COLOURS)):
        on_gpu = batch.to("cuda")
        with counting() as counts:
            mirrored = on_gpu.mirrored()
        launches.add(counts.total.launches)
        assert not counts.total.syncs
        assert torch.equal(mirrored.pixels.cpu(), batch.mirrored().pixels)
        assert torch.equal(mirrored.colour.cpu(), batch.mirrored().colour)
    assert len(launches) == 1


def test_a_stack_on_a_gpu_is_bounded():
    sizes = np.array(
        [(1, 30_000), (30_000, 1), *[(300, 200 + index % 100) for index in range(999)]]
    )
    groups = list(stacks.group_by_size(sizes, torch.device("cuda")))
    assert sorted(index for group in groups for index in group) == list(range(len(sizes)))
    assert len(groups) <= 5
    assert max(len(group) * sizes[group].max(0).prod() for group in groups) <= 1 << 25


def test_the_cnn_shares_its_launches(network, monkeypatch):
    monkeypatch.setattr(cnn, "_BLOCK_PIXELS", PerDevice(1, cnn._BLOCK_PIXELS.gpu // 4**2))
    extractor = CNN(network, 224 // 4)
    counted(extractor, IMAGES[:1])  # which uploads the network
    (_, few), (together, many) = counted(extractor, IMAGES[:4]), counted(extractor, IMAGES)
    assert many.launches <= 3 * few.launches and many.syncs <= 2 and not many.float64
    expected = CNN(network, 224 // 4).extract(Images.of(IMAGES))
    torch.testing.assert_close(together.descriptors, expected.descriptors, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("fitted_on", "used_on", "dtype"),
    [
        ("cuda", "cuda", torch.float16),
        ("cuda", "cpu", torch.float32),
        ("cpu", "cuda", torch.float32),
    ],
)
def test_automatic_precision(fitted_on, used_on, dtype, network, tmp_path, monkeypatch):
    labels = ["bars", "blobs", "checks"] * 2
    pictures = [picture(label, seed) for seed, label in enumerate(labels)]
    model = gpubof.BagOfFeatures(
        CNN(network, 56), vocabulary=gpubof.Vocabulary(8), device=fitted_on
    )
    model.set_params(backend="library").fit(pictures, labels).save(tmp_path / "model.safetensors")
    used, run = set(), cnn.last_feature_map
    monkeypatch.setattr(cnn, "last_feature_map", lambda *given: used.add(given[2]) or run(*given))
    again = gpubof.load(tmp_path / "model.safetensors", used_on, backend="library")
    assert again.predict(pictures).tolist() == labels
    assert used == {dtype}
