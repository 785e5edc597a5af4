"""`encoder=`: everything before the classifier comes from another model."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

import gpubof
from gpubof import SVM, BagOfFeatures, UserError, Vocabulary
from gpubof.core import stage
from gpubof.core.model_file import write_stage
from gpubof.estimator import engine_of
from gpubof.experiment.inputs_id import inputs_id


def words_of(images, seed=5):
    """A model whose vectors depend on its seed, and on how it reads pictures."""
    options = {"selection": gpubof.Random(0.5), "seed": seed, "max_side": 70, "bands": [1]}
    return BagOfFeatures(vocabulary=Vocabulary(8, iterations=3), **options).fit(images)


@pytest.fixture(scope="module")
def words(labelled):
    return words_of(labelled[0][:6])


@pytest.fixture
def file(words, tmp_path):
    words.save(tmp_path / "words")
    return tmp_path / "words"


@pytest.mark.parametrize("given", ["model", "path", "frozen"])
def test_only_the_classifier_is_learnt(words, file, labelled, given):
    images, labels = labelled
    encoder = {"model": words, "path": str(file), "frozen": FrozenEstimator(words)}[given]
    model = stage.clone(clone(BagOfFeatures(encoder=encoder))).fit(images[6:], labels[6:])
    file.unlink()
    vectors = words.transform(images)
    np.testing.assert_array_equal(model.transform(images), vectors)
    alone = SVM().fit(vectors[6:], labels[6:])
    expected = alone.decision_function(vectors)
    np.testing.assert_allclose(model.decision_function(images), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(images), alone.predict_proba(vectors), atol=1e-3)


def test_the_new_model_is_whole_and_holds_the_words_once(words, file, labelled, tmp_path):
    model = BagOfFeatures(encoder=file).fit(labelled[0][6:12])
    size = file.stat().st_size
    file.unlink()
    model.save(tmp_path / "new")
    assert (tmp_path / "new").stat().st_size < size + words.vocabulary_.words_.nbytes
    loaded, expected = gpubof.load(tmp_path / "new"), words.transform(labelled[0][:2])
    refitted = clone(loaded).fit(*labelled)
    refitted.save(tmp_path / "new")
    borrowed_again = BagOfFeatures(encoder=tmp_path / "new").fit(labelled[0][:1])
    for one in (loaded, pickle.loads(pickle.dumps(model)), refitted, borrowed_again):
        np.testing.assert_array_equal(one.transform(labelled[0][:2]), expected)


def test_an_old_model_lends_its_rule_of_reading(labelled):
    old = Path(__file__).parent / "models/0.2.0/linear_dual.safetensors"
    assert engine_of(BagOfFeatures(encoder=old).fit(*labelled)).reading.rule == 1


def test_a_search_keeps_the_words(words, file, labelled):
    grid = {"classifier__C": [1, 10], "encoder": [file, FrozenEstimator(words)]}
    search = GridSearchCV(BagOfFeatures(encoder=words), grid, cv=2, error_score="raise")
    best = search.fit(*labelled).best_estimator_
    assert best.vocabulary_.words_.equal(words.vocabulary_.words_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": gpubof.DenseSIFT()}, "^features cannot be set beside an encoder"),
        ({"vocabulary__size": 4}, "^vocabulary cannot be set"),
        ({"max_side": None, "bands": [0]}, "^max_side and bands cannot be set"),
        ({"encoder__seed": 1}, "encoder is already fitted"),
        ({"encoder": BagOfFeatures()}, "expected a fitted BagOfFeatures"),
        ({"encoder": gpubof.VLAD()}, "expected a fitted BagOfFeatures"),
        ({"encoder": __file__}, "is not a gpubof model"),
    ],
)
def test_conflicts_are_refused_before_any_image_is_read(words, options, message):
    with pytest.raises(UserError, match=message):
        BagOfFeatures(encoder=words, max_side=70).set_params(**options).fit(["missing.png"])


def test_a_model_file_cannot_name_another_file(words, file, tmp_path):
    write_stage(engine_of(words).set_params(encoder=str(file)), tmp_path / "new")
    with pytest.raises(UserError, match="its encoder is not stored in it"):
        gpubof.load(tmp_path / "new")


def test_a_job_knows_its_encoder_by_content(words, file, labelled):
    def identify(encoder):
        return inputs_id(engine_of(BagOfFeatures(encoder=encoder)), (), [])

    first = identify(file)
    assert identify(words) == first != identify(None)
    words_of(labelled[0][6:12]).save(file)
    assert identify(file) != first


def test_a_model_cannot_be_its_own_encoder(labelled):
    model = BagOfFeatures(vocabulary=Vocabulary(8)).fit(labelled[0])
    with pytest.raises(UserError, match="its own encoder"):
        model.set_params(encoder=model, vocabulary=None).fit(*labelled)
