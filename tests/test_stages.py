"""One battery for every stage that has a file in conf/."""

import inspect
from copy import copy
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from sklearn.base import clone
from support import REPOSITORY, SMALL, texture

import gpubof
from gpubof.cli.settings import build_model, compose

GROUPS = ["features", "selection", "encoding", "classifier"]
OPTIONS = [
    f"{group}={file.stem}"
    for group in GROUPS
    for file in sorted((REPOSITORY / "conf" / group).glob("*.yaml"))
    if file.stem not in ("asmk", "tfidf")  # which make no vectors, and serve only an index
    and (group, file.stem) != ("classifier", "none")
]
# Stages whose arithmetic is all integers, or the same floats whatever the batch.
EXACT = {"features=dense_sift", "features=local_colour"}
EXACT |= {"encoding=histogram", "selection=iks", "selection=random"}
COLOUR_SIFT = ["features.colour=opponent", "features=dog_sift features.colour=rgb"]
SLOW = {"features=cnn", *COLOUR_SIFT}
ON_PICTURES = [
    pytest.param(option, marks=pytest.mark.slow if option in SLOW else ())
    for option in OPTIONS + COLOUR_SIFT
    if option not in ("features=precomputed", "features=sidecar")
]

pytestmark = pytest.mark.filterwarnings("ignore:.*have no points")


@pytest.fixture(scope="module")
def fitted(labelled, request):
    models = {}

    def fit(option, device):
        if (option, device) not in models:
            extra = []
            if option == "features=cnn":
                extra = [f"features.model='{request.getfixturevalue('tiny_network')}'"]
            model = build_model(compose([*option.split(), *SMALL, f"device={device}", *extra]))
            models[option, device] = model.fit(labelled[0][:18], labelled[1][:18])
        return models[option, device]

    return fit


@pytest.fixture(scope="module")
def tiny_network(tmp_path_factory):
    from networks import save_tiny_network

    return save_tiny_network(tmp_path_factory.mktemp("network"))


def assert_same_vectors(actual, expected, exact):
    """Float stages may differ by rounding, and by the odd point that rounding moves."""
    if exact:
        np.testing.assert_array_equal(actual, expected)
    else:
        assert np.linalg.norm(actual - expected) <= 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("option", [*OPTIONS, "vocabulary"])
def test_conf_repeats_the_constructor_defaults(option):
    group = option.partition("=")[0]
    written = compose([option] if "=" in option else [])[group]
    parameters = inspect.signature(resolve_name(written.pop("_target_"))).parameters
    assert written.keys() <= parameters.keys()
    if group != "classifier":  # each kernel lists only the settings that it reads
        assert written.keys() == parameters.keys()
    for key, value in written.items():
        default = OmegaConf.to_container(OmegaConf.create([parameters[key].default]))[0]
        if key == "kernel":
            assert option == f"classifier={value}_svm"
        else:
            assert value == default or key == "rules", key


@pytest.mark.parametrize("option", ON_PICTURES)
class TestEveryStage:
    def test_learns_easy_classes(self, option, device, fitted, labelled):
        images, labels = labelled
        assert fitted(option, device).score(images[18:], labels[18:]) >= 5 / 6

    def test_saved_model_predicts_as_before(self, option, device, fitted, labelled, tmp_path):
        model, images = fitted(option, device), labelled[0][18:]
        model.save(tmp_path / "model.safetensors")
        again = gpubof.load(tmp_path / "model.safetensors", device=device)
        np.testing.assert_allclose(
            again.decision_function(images), model.decision_function(images), rtol=1e-4, atol=1e-4
        )
        on_cpu = gpubof.load(tmp_path / "model.safetensors", device="cpu")
        assert (on_cpu.predict(images) == model.predict(images)).all()

    def test_batch_and_order_do_not_matter(self, option, device, fitted, labelled):
        model, images = fitted(option, device), labelled[0][18:]
        together = model.transform(images)
        assert_same_vectors(model.transform(images[::-1])[::-1], together, option in EXACT)
        alone = np.concatenate([model.transform([image]) for image in images])
        assert_same_vectors(alone, together, option in EXACT)

    def test_any_image_gives_finite_numbers(self, option, device, fitted):
        half_black = texture(90, 90) * (np.arange(90) > 45).astype(np.uint8)
        images = [texture(*size) for size in [(1, 1), (2, 5), (24, 24), (8, 2000), (33, 17)]]
        images += [np.full((70, 70), 128, np.uint8), np.zeros((70, 70), np.uint8), half_black]
        model = fitted(option, device)
        for batch in (images, images[:1]):
            vectors = model.transform(batch)
            assert vectors.shape == (len(batch), model.vector_length)
            assert np.isfinite(vectors).all()
            assert np.isfinite(model.decision_function(batch)).all()

    @pytest.mark.slow
    def test_the_references_give_the_same_vectors(self, option, device, fitted, labelled):
        model, images = fitted(option, device), labelled[0][18:]
        on_references = copy(model).set_params(backend="library")
        assert_same_vectors(on_references.transform(images), model.transform(images), exact=False)

    @pytest.mark.slow
    def test_refit_is_repeatable_and_self_contained(self, option, device, fitted, labelled):
        """Under the meta device, a tensor made without saying where raises, as it would on CUDA."""
        model, (images, labels) = fitted(option, device), labelled
        state = torch.get_rng_state(), np.random.get_state()[1].copy()
        try:
            with torch.device("meta"):
                again = clone(model).set_params(threads=1).fit(images[:18], labels[:18])
                scores = again.decision_function(images[18:])
        except Exception as error:
            error.add_note("If this speaks of the meta device, a tensor was made without device=.")
            raise
        np.testing.assert_allclose(
            scores, model.decision_function(images[18:]), rtol=0.01, atol=0.01
        )
        assert torch.equal(state[0], torch.get_rng_state())
        assert (state[1] == np.random.get_state()[1]).all()
