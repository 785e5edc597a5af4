"""Model files: old ones open, and damaged or hostile ones only give a message."""

import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import REPOSITORY, command

from gpubof import SVM, BagOfFeatures, Fisher, UserError, Vocabulary, load
from gpubof.core import model_file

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
    with pytest.raises(UserError, match=r"format 3.*upgrade gpubof"):
        load(rewritten(tmp_path, gpubof_format="3"))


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
        ('"step"', '"stride"'),
        ('"words_"', '"other_"'),
        ('"selection_"', '"__class__"'),
        ("{", "["),
    ],
)
def test_nonsense_with_a_right_checksum_gets_a_message(tmp_path, old, new):
    with pytest.raises(UserError):
        load(rewritten(tmp_path, old, new))


@given(st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_a_damaged_file_gets_a_message_or_is_the_same_model(tmp_path, place, flip, cut):
    content = bytearray(KEPT.read_bytes())
    content[at := int(place * len(content))] ^= flip
    (tmp_path / "model").write_bytes(content[:at] if cut else content)
    try:
        found = model_file.flatten(load(tmp_path / "model"))
    except UserError as error:
        assert str(tmp_path / "model") in str(error)
    else:
        assert model_file._checksum(*found) == model_file._checksum(*model_file.flatten(load(KEPT)))


@pytest.mark.parametrize(
    "tamper",
    [
        lambda encoder: encoder.projection_.update(axes=encoder.projection_["axes"][:, :2]),
        lambda encoder: encoder.mixture_.update(
            {key: encoder.mixture_[key][:1] for key in ("priors", "means", "variances")}
        ),
    ],
    ids=["projection", "mixture"],
)
def test_tensors_that_do_not_fit_together_get_a_message(labelled, tmp_path, tamper):
    model = BagOfFeatures(vocabulary=Vocabulary(4), encoding=Fisher(), classifier=SVM("chi2"))
    tamper(model.fit(*labelled).encoding_)
    model.save(tmp_path / "model")
    with pytest.raises(UserError):
        load(tmp_path / "model", device="cpu").predict(labelled[0])


def test_foreign_files_get_a_message(tmp_path):
    save_file({"weights": torch.zeros(3)}, tmp_path / "other.safetensors")
    torch.save({"weights": torch.zeros(3)}, tmp_path / "pickled.pt")
    (tmp_path / "huge").write_bytes((2**62).to_bytes(8, "little") + b"{}")
    for path in list(tmp_path.iterdir()):
        done = command("predict", path, "any.png")
        assert (done.returncode, "not a gpubof model" in done.stderr) == (1, True)
