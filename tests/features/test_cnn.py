"""CNN features, on tiny networks with random weights."""

import json
import pickle
import shutil
import socket
import sys

import numpy as np
import pytest
import torch
import transformers
from networks import KINDS, save_tiny_network
from PIL import Image
from support import images_of, picture

import gpubof
from gpubof import CNN, UserError
from gpubof.features import network


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_tiny_network(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("a connection was attempted")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def fitted(folder, labelled):
    model = gpubof.BagOfFeatures(CNN(folder, 64), vocabulary=gpubof.Vocabulary(8), device="cpu")
    return model.fit(labelled[0][:6], labelled[1][:6])


@pytest.mark.parametrize("kind", KINDS)
def test_descriptors_are_the_last_feature_map(kind, folders, device):
    colours = [picture("blobs", 0), picture("bars", 1)[:60]]
    features = CNN(folders[kind], 112).extract(images_of(colours, device)).to("cpu")
    reference = transformers.AutoModel.from_pretrained(folders[kind])
    for index, colour in enumerate(colours):
        planes = [Image.fromarray(plane.astype(np.float32)) for plane in colour.transpose(2, 0, 1)]
        pixels = np.stack([plane.resize((112, 112), Image.BICUBIC) for plane in planes], 2)
        pixels = (pixels.clip(0, 255) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.no_grad():
            output = reference(torch.from_numpy(pixels).permute(2, 0, 1)[None].float())
        hidden = output.last_hidden_state[0]
        cells = hidden[1:] if hidden.ndim == 2 else hidden.flatten(1).T
        own = features.part(slice(index, index + 1))
        torch.testing.assert_close(own.strengths, cells.norm(dim=1), rtol=1e-3, atol=0)
        torch.testing.assert_close(
            own.descriptors, cells / own.strengths[:, None], rtol=0, atol=1e-3
        )


def test_cells_lie_where_they_are_in_the_image(folders, device):
    colour = np.zeros((80, 160, 3), np.uint8)
    colour[10:20, 100:120] = 255
    features = CNN(folders["dinov2"], 112).extract(images_of([colour], device))
    odd = (features.descriptors - features.descriptors.median(0).values).norm(dim=1).argmax()
    assert features.counts.tolist() == [64]
    assert features.positions[odd].tolist() == [109.5, 14.5]


def test_the_networks_own_colour_statistics_are_used(folders, tmp_path):
    folder = shutil.copytree(folders["resnet"], tmp_path / "network")
    statistics = {"image_mean": [0.2, 0.2, 0.2], "image_std": [0.5, 0.5, 0.5]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    # A ResNet with fresh weights has no biases, so the mean colour gives zeros.
    grey = images_of([np.full((40, 40, 3), 51, np.uint8)])
    assert CNN(folder).extract(grey).strengths.max() < 1e-4
    assert CNN(folders["resnet"]).extract(grey).strengths.min() > 1e-2


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_a_saved_model_needs_neither_folder_nor_hub(kind, folders, labelled, tmp_path):
    model = fitted(shutil.copytree(folders[kind], tmp_path / "network"), labelled)
    model.save(tmp_path / "model.safetensors")
    shutil.rmtree(tmp_path / "network")
    for again in (
        gpubof.load(tmp_path / "model.safetensors", "cpu"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(again.transform(labelled[0]), model.transform(labelled[0]))


def reloaded(model, tmp_path, **changes):
    model.features_.config_.update(changes)
    model.save(tmp_path / "model.safetensors")
    return gpubof.load(tmp_path / "model.safetensors", "cpu")


@pytest.mark.parametrize(
    ("kind", "changes", "reason"),
    [
        ("dinov2", {"model_type": "timm_wrapper"}, "of the type 'timm_wrapper'"),
        ("dinov2", {"num_hidden_layers": 10**9}, "more layers"),
        ("dinov2", {"hidden_size": 2**20}, "larger layers"),
        ("dinov2", {"image_size": 10**6}, "larger layers"),
        ("dinov2", {"hidden_size": 16}, "misshapen"),
        ("dinov2", {"hidden_act": "os.system"}, "damaged"),
        ("dinov2", {"patch_size": "large"}, "damaged"),
        ("resnet", {"depths": [10**9, -(10**9)]}, "more layers"),
        ("convnext", {"num_stages": 10**9}, "more layers"),
    ],
)
def test_a_damaged_configuration_is_refused(kind, changes, reason, folders, labelled, tmp_path):
    with pytest.raises(UserError, match=reason):
        reloaded(fitted(folders[kind], labelled), tmp_path, **changes)


def test_a_configuration_cannot_name_code(folders, labelled, tmp_path, monkeypatch):
    (tmp_path / "named_by_the_file.py").write_text("class Model: pass")
    monkeypatch.syspath_prepend(tmp_path)
    model = fitted(folders["dinov2"], labelled)
    again = reloaded(
        model,
        tmp_path,
        auto_map={"AutoModel": "named_by_the_file.Model"},
        attn_implementation="named_by_the_file/kernel",
        _attn_implementation="named_by_the_file/kernel",
        quantization_config={"quant_method": "named_by_the_file"},
        num_labels=10**10,
    )
    np.testing.assert_array_equal(again.transform(labelled[0]), model.transform(labelled[0]))
    assert "named_by_the_file" not in sys.modules


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("content", [None, "{"])
def test_an_incomplete_folder_is_named(file, content, folders, tmp_path):
    folder = shutil.copytree(folders["dinov2"], tmp_path / "network")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(UserError, match=r"features\.model=.*network is no readable"):
        CNN(folder).fit()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="nowhere is no readable"):
        CNN(tmp_path / "nowhere").fit()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(network, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r'pip install -e "\.\[cnn\]" in the clone'):
        gpubof.BagOfFeatures(CNN()).check_all()
