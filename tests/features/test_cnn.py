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
from support import REPOSITORY, images_of, picture

import gpubof
from gpubof import CNN, BadSetting, Images, UserError, recipes
from gpubof.features import network, network_precision
from gpubof.ops.linear_layer import cpu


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
    features = CNN(folders[kind], 112, "float32").extract(images_of(colours, device)).to("cpu")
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


def cells_of(cnn, device="cpu"):
    colours = [picture("blobs", 0), np.full((40, 30, 3), 120, np.uint8), picture("bars", 1)[:60]]
    return cnn.extract(images_of(colours, device)).descriptors.cpu().unflatten(0, (3, -1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("precision", "bound"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_half_precision_rounds_a_little(kind, precision, bound, folders):
    exact, half = (cells_of(CNN(folders[kind], 32, one)) for one in ("float32", precision))
    assert half.dtype == torch.float32
    assert bound / 100 < (half - exact).norm(dim=2).max() < bound


def test_only_images_that_overflow_float16_are_described_in_float32(folders):
    exact, half = (CNN(folders["resnet"], 32, one).fit() for one in ("float32", "float16"))
    for cnn in (exact, half):  # every colour but the flat image's becomes too large for float16
        cnn.mean_, cnn.std_ = torch.full((3,), 120 / 255 - 1e-5), torch.full((3,), 1e-6)
    errors = (cells_of(half) - cells_of(exact)).norm(dim=2).amax(1)
    assert errors[0] < 1e-5 and errors[2] < 1e-5 and 1e-5 < errors[1] < 4e-3


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_the_callers_autocast_changes_nothing(precision, folders, device):
    cnn = CNN(folders["dinov2"], 56, precision)
    with torch.autocast(device, torch.bfloat16 if device == "cpu" else torch.float16):
        inside = cells_of(cnn, device)
    assert torch.equal(inside, cells_of(cnn, device))


def test_a_stored_model_keeps_its_precision(folders, labelled, tmp_path):
    old = gpubof.load(REPOSITORY / "tests/models/format_1_cnn.safetensors").features_
    assert old.precision == old.precision_ == "float32"
    new = reloaded(fitted(folders["dinov2"], labelled), tmp_path).features_
    assert (new.precision, new.precision_) == ("auto", "float32")


@pytest.mark.parametrize("kind", ["dinov2", "vit", "convnext"])
@pytest.mark.parametrize(("precision", "bound"), [("bfloat16_linear", 4e-3), ("int8_linear", 1e-2)])
def test_lowered_linear_layers_round_a_little(kind, precision, bound, folders, device):
    exact, lowered = (CNN(folders[kind], 32, one).fit() for one in ("float32", precision))
    for name, weight in [*exact.weights_.items(), *lowered.weights_.items()]:
        if name.endswith("layer_scale_parameter"):  # a fresh ConvNeXt mutes its linear layers
            weight.fill_(0.1)
    errors = (cells_of(lowered, device) - cells_of(exact, device)).norm(dim=2)
    assert bound / 100 < errors.max() < bound


@pytest.mark.parametrize("precision", ["bfloat16_linear", "int8_linear"])
def test_lowered_descriptors_do_not_depend_on_the_batch(precision, folders):
    cnn = CNN(folders["dinov2"], 56, precision)
    alone = cnn.extract(images_of([picture("blobs", 0)])).descriptors
    assert torch.equal(alone, cells_of(cnn)[0])


@pytest.fixture
def with_vnni(monkeypatch):
    """A processor that is quickest in 8 bits, and on which even a tiny network would gain."""
    monkeypatch.setattr(network_precision, "quickest_precision", lambda: "int8_linear")
    monkeypatch.setattr(network_precision, "_LEAST_WEIGHTS", 1)


def test_automatic_precision_is_kept_on_another_processor(
    folders, labelled, tmp_path, with_vnni, monkeypatch
):
    model = fitted(folders["dinov2"], labelled)
    expected, exact = cells_of(model.features_), cells_of(CNN(folders["dinov2"], 64, "float32"))
    monkeypatch.setattr(network_precision, "quickest_precision", lambda: "float32")
    monkeypatch.setattr(cpu, "has_byte_product", lambda: False)
    again = reloaded(model, tmp_path)
    assert (again.features_.precision, again.features_.precision_) == ("auto", "int8_linear")
    assert (cells_of(again.features_) - expected).norm() < (exact - expected).norm() / 3
    assert again.predict(labelled[0][:6]).tolist() == model.predict(labelled[0][:6]).tolist()


def test_a_network_that_rounding_harms_stays_in_float32(folders, tmp_path, with_vnni):
    assert CNN(folders["resnet"], 32).fit().precision_ == "float32"  # it has no linear layers
    sensitive = transformers.AutoModel.from_pretrained(folders["dinov2"]).requires_grad_(False)
    layer = sensitive.encoder.layer[0]
    layer.norm2.weight[0], layer.norm2.bias[0] = 0, 1e4  # which drowns its neighbours when rounded
    layer.mlp.fc1.weight[:, 0] = 0
    sensitive.save_pretrained(tmp_path)
    assert CNN(tmp_path, 56).fit().precision_ == "float32"
    assert CNN(folders["dinov2"], 56).fit().precision_ == "int8_linear"


def test_each_training_image_passes_through_the_network_once(folders, labelled, monkeypatch):
    counts, run = [], gpubof.features.cnn.last_feature_map
    monkeypatch.setattr(
        "gpubof.features.cnn.last_feature_map",
        lambda *given: counts.append(len(given[1])) or run(*given),
    )
    recipes.cnn(features=CNN(folders["dinov2"], 56), device="cpu").fit(*labelled)
    assert sum(counts) == len(labelled[0])


def test_other_precisions_are_refused(folders, labelled, tmp_path):
    with pytest.raises(BadSetting, match="auto, float32, float16, bfloat16"):
        CNN(precision="half").check()
    model = fitted(folders["dinov2"], labelled)
    model.features_.precision_ = "load"
    with pytest.raises(UserError, match="precision_"):
        reloaded(model, tmp_path)


def test_a_grey_image_is_repeated_in_every_channel(folders):
    grey, cnn = picture("bars", 1)[..., 0], CNN(folders["resnet"], 32)
    alone, repeated = Images.of([grey]), Images.of([grey], [np.stack([grey] * 3, 2)])
    torch.testing.assert_close(cnn.extract(alone).descriptors, cnn.extract(repeated).descriptors)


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


@pytest.mark.parametrize("kind", ["dinov2", pytest.param("resnet", marks=pytest.mark.slow)])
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
