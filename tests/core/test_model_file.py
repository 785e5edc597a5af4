"""Model files: old ones open, and damaged or hostile ones only give a message."""

import json
import sys
from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import REPOSITORY, command

from gpubof import Selection, UserError, load
from gpubof.core import model_file
from gpubof.estimator import engine_of

KEPT = REPOSITORY / "tests/models/format_1.safetensors"


def rewritten(tmp_path, old="", new="", **metadata):
    """The kept model with other text in its tree, and a checksum to match."""
    tensors = load_file(KEPT)
    with safe_open(KEPT, "pt") as file:
        original = file.metadata()
    assert old in original["model"]
    tree = original["model"].replace(old, new)
    metadata = {
        **original,
        "model": tree,
        "checksum": model_file._checksum(tree, tensors),
        **metadata,
    }
    save_file(tensors, tmp_path / "model", metadata)
    return tmp_path / "model"


def test_a_newer_format_says_to_upgrade(tmp_path):
    with pytest.raises(UserError, match=r"format 4.*upgrade gpubof"):
        load(rewritten(tmp_path, gpubof_format="4"))


@pytest.mark.parametrize(
    "name", ["this.s", "pathlib.Path", "gpubof.load", "gpubof.ops", "gpubof.cli.main.main"]
)
def test_nothing_that_the_file_names_is_imported_or_called(tmp_path, name):
    with pytest.raises(UserError, match=f"the model uses.* {name}"):
        load(rewritten(tmp_path, "gpubof.DenseSIFT", name))
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"levels": 1', '"levels": 40'),
        ('"levels": 1', '"levels": 2'),
        ('"step": 4', '"step": 0'),
        ('"class": "gpubof.IKS"', '"class": "gpubof.Histogram"'),
        ('"n_features_in_": 80', '"n_features_in_": "80"'),
        ('"C_": 10.0', '"C_": NaN'),
        ('"selection_"', '"__class__"'),
        ("{", "["),
    ],
)
def test_nonsense_with_a_right_checksum_gets_a_message(tmp_path, old, new):
    with pytest.raises(UserError):
        load(rewritten(tmp_path, old, new))


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ('"step"', '"stride": 2, "step"', "DenseSIFT.stride"),
        ('"seed"', '"tiles": 2, "seed"', "Engine.tiles"),
        ('"C_"', '"offsets_": 2, "C_"', "SVM.offsets_"),
        ('{"text"', '{"dates"', "dates"),
    ],
)
def test_what_a_later_release_adds_is_refused_with_the_advice_to_upgrade(tmp_path, old, new, name):
    with pytest.raises(UserError, match=f"{name}.*: upgrade gpubof"):
        load(rewritten(tmp_path, old, new))


def test_a_file_holds_a_list_of_channels_and_the_classifier(tmp_path):
    load(KEPT).save(tmp_path / "model")
    with safe_open(tmp_path / "model", "pt") as file:
        metadata = file.metadata()
    learnt = json.loads(metadata["model"])["learnt"]
    assert (metadata["gpubof_format"], learnt["classifier_"]["class"]) == ("3", "gpubof.SVM")
    assert [channel["learnt"]["selection_"]["class"] for channel in learnt["channels_"]] == [
        "gpubof.IKS"
    ]
    engine = engine_of(load(KEPT))
    engine.channels, engine.channels_ = 2 * engine.channels, 2 * engine.channels_
    engine.save(tmp_path / "model")
    with pytest.raises(UserError, match="do not suit its classifier"):
        load(tmp_path / "model")


def test_a_stage_migrates_its_own_values(tmp_path):
    class Renamed(Selection):
        def __init__(self, radius=1):
            self.radius = radius

        @classmethod
        def migrate(cls, settings, learnt, format):
            settings["radius"] = settings.pop("threshold"), format

    path = rewritten(tmp_path, "gpubof.IKS", model_file.class_name(Renamed))
    assert load(path, trusted=[Renamed]).selection_.radius == (load(KEPT).selection.threshold, 1)


@given(st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_a_damaged_file_gets_a_message_or_is_the_same_model(tmp_path, place, flip, cut):
    content = bytearray(KEPT.read_bytes())
    content[at := int(place * len(content))] ^= flip
    (tmp_path / "model").write_bytes(content[:at] if cut else content)
    try:
        found = model_file.flatten(engine_of(load(tmp_path / "model")))
    except UserError as error:
        assert str(tmp_path / "model") in str(error)
    else:
        assert model_file._checksum(*found) == model_file._checksum(
            *model_file.flatten(engine_of(load(KEPT)))
        )


def flaws_of(tensor):
    """Ways in which a tensor can be wrong, by name."""
    flaws = {"flattened": tensor.flatten()} if tensor.ndim > 1 else {"raised": tensor[None]}
    flaws["retyped"] = tensor.half() if tensor.dtype != torch.uint8 else tensor.float()
    for axis in range(tensor.ndim):
        flaws[f"short on axis {axis}"] = tensor.narrow(axis, 0, tensor.shape[axis] - 1)
        flaws[f"long on axis {axis}"] = torch.cat([tensor, tensor.narrow(axis, 0, 1)], axis)
    for value in (torch.nan, torch.inf) if tensor.is_floating_point() else ():
        flaws[str(value)] = tensor.clone()
        flaws[str(value)].view(-1)[-1] = value
    return flaws


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.slow if "bayes" in path.stem else ())
        for path in sorted((REPOSITORY / "tests/models/0.3.0").glob("*.safetensors"))
        if path.stem not in ("own_stages", "unlabelled")  # whose words may be of any number
    ],
)
def test_any_flawed_tensor_is_refused_though_the_checksum_is_right(path, tmp_path):
    tensors, accepted = load_file(path), []
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    layers = [name for name in tensors if ".features_.weights_." in name]
    layer = [name for name in layers if name.endswith("embedder.convolution.weight")]
    for name in sorted(tensors.keys() - layers) + layer:
        for flaw, tensor in flaws_of(tensors[name]).items():
            flawed = {**tensors, name: tensor.contiguous()}
            checksum = model_file._checksum(metadata["model"], flawed)
            save_file(flawed, tmp_path / "model", {**metadata, "checksum": checksum})
            with suppress(UserError):
                load(tmp_path / "model")
                accepted.append((name, flaw))
    assert accepted == [(name, "retyped") for name in layer]  # a network may come in half precision


def test_foreign_files_get_a_message(tmp_path):
    save_file({"weights": torch.zeros(3)}, tmp_path / "other.safetensors")
    torch.save({"weights": torch.zeros(3)}, tmp_path / "pickled.pt")
    (tmp_path / "huge").write_bytes((2**62).to_bytes(8, "little") + b"{}")
    for path in list(tmp_path.iterdir()):
        done = command("predict", path, "any.png")
        assert (done.returncode, "not a gpubof model" in done.stderr) == (1, True)
