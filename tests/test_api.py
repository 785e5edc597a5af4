"""`BagOfFeatures` as a scikit-learn estimator, and its stages alone."""

import inspect
import pickle

import numpy as np
import pandas
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted
from support import texture

import gpubof
from gpubof import IKS, BagOfFeatures, DenseSIFT, Features, Images, UserError, Vocabulary
from gpubof.cache.fingerprints import settings_of
from gpubof.channel import STAGES
from gpubof.cli.settings import build_model, compose
from gpubof.estimator import engine_of
from gpubof.runtime.devices import PerDevice


def small(**options):
    return BagOfFeatures(vocabulary=Vocabulary(16, iterations=3), **options)


@pytest.fixture(scope="module")
def model(labelled):
    return small().fit(*labelled)


def test_the_defaults_are_the_command_lines():
    default, configured = engine_of(BagOfFeatures()), engine_of(build_model(compose([])))
    for name in STAGES:
        setattr(default.channels[0], name, default.channels[0].stage(name))
    default.classifier = default.given_classifier
    assert settings_of(configured) == settings_of(default)


@pytest.mark.parametrize("package", [gpubof, gpubof.ops, gpubof.recipes], ids=lambda p: p.__name__)
def test_every_public_name_is_documented(package):
    public = {name: getattr(package, name) for name in package.__all__}
    for name, value in public.items():
        if inspect.ismodule(value):
            continue
        assert ">>> " in (value.__doc__ or ""), f"{name} needs a docstring with an example"
        if inspect.isfunction(value) or issubclass(value, gpubof.Stage):
            for parameter in inspect.signature(value).parameters:
                assert parameter in value.__doc__, f"{name}'s docstring lacks {parameter}"
        for key, member in vars(value).items():
            if key[0] != "_" and (inspect.isroutine(member) or isinstance(member, property)):
                assert inspect.getdoc(getattr(value, key)), f"{name}.{key} needs a docstring"


def test_vectors_are_the_operations_composed(model, labelled):
    grey = gpubof.read_image(labelled[0][0])
    descriptors, positions = gpubof.ops.dense_sift(grey)
    words = cdist(descriptors, model.vocabulary_.words_.cpu()).argmin(1)
    expected = []
    for level in range(3):
        edges = [np.linspace(0, size, 2**level + 1) for size in grey.shape]
        points = np.c_[positions.flip(1).numpy(), words]
        expected.append(np.histogramdd(points, [*edges, range(17)])[0].ravel() / 2 ** (2 - level))
    np.testing.assert_array_equal(model.transform([grey.cpu()])[0], np.concatenate(expected))


@pytest.mark.parametrize("selection", [None, IKS(0.4)], ids=["all", "iks"])
def test_backends_agree_on_the_same_descriptors(labelled, device, selection):
    features = DenseSIFT().extract(Images.of([gpubof.read_image(image) for image in labelled[0]]))
    fused = small(selection=selection, device=device, backend="fused").fit(features)
    library = small(selection=selection, device="cpu", backend="library").fit(features)
    assert fused.vocabulary_.words_.tolist() == library.vocabulary_.words_.tolist()
    np.testing.assert_array_equal(fused.transform(features), library.transform(features))


def test_the_library_backend_from_pixels(labelled, device):
    state = torch.get_rng_state()
    with torch.device("meta"):  # a tensor made without saying where would raise
        model = small(selection=IKS(0.4), device=device, backend="library", threads=1)
        assert model.fit(labelled[0][:18], labelled[1][:18]).score(*labelled) == 1
    assert torch.equal(state, torch.get_rng_state())


def test_grid_search_and_pipelines(labelled):
    search = GridSearchCV(small(selection=IKS()), {"selection__threshold": [0.3, 5.0]}, cv=2)
    search.set_params(estimator__vocabulary__size=8).fit(*labelled)
    assert (search.best_params_, search.best_score_) == ({"selection__threshold": 0.3}, 1)
    assert make_pipeline(small(), RidgeClassifier()).fit(*labelled).score(*labelled) == 1
    assert BagOfFeatures().set_params(vocabulary__size=7).vocabulary.size == 7
    assert is_classifier(small())


def test_a_classifier_alone_works_in_searches_and_pipelines(model, labelled):
    vectors, labels = model.transform(labelled[0]), labelled[1]
    pipeline = make_pipeline(StandardScaler(), gpubof.SVM())
    search = GridSearchCV(pipeline, {"svm__C": [1, 10]}, cv=2).fit(vectors, labels)
    assert search.score(vectors, labels) == 1
    assert "SVM(C=1)" in repr(search.best_estimator_) and "SVM" in search._repr_html_()
    with pytest.raises(NotFittedError):
        gpubof.SVM().predict(vectors)


@pytest.mark.parametrize("alone", [False, True], ids=["model", "classifier"])
def test_metadata_routing(model, labelled, alone):
    inputs, labels = model.transform(labelled[0]) if alone else labelled[0], labelled[1]
    estimator = gpubof.SVM() if alone else small()
    wrong = np.where(np.arange(24) < 6, np.roll(labels, 1), labels)
    with pytest.raises(UserError, match="enable_metadata_routing"):
        estimator.set_score_request(sample_weight=True)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(estimator).fit(inputs, labels)
        assert pipeline.score(inputs, wrong) == 0.75
        with pytest.raises(ValueError, match="set_score_request"):
            pipeline.score(inputs, wrong, sample_weight=wrong == labels)
        with pytest.raises(UserError, match="no metadata called weights"):
            estimator.set_score_request(weights=True)
        estimator.set_score_request(sample_weight=True)
        again = pickle.loads(pickle.dumps(pipeline))
        assert again.score(inputs, wrong, sample_weight=wrong == labels) == 1
        routed = {"sample_weight": np.ones(24)}
        assert cross_val_score(pipeline, inputs, labels, cv=2, params=routed).min() > 0.9
        assert (
            CalibratedClassifierCV(estimator, cv=2).fit(inputs, labels).score(inputs, labels) > 0.9
        )


def test_the_kind_of_vectors_is_routed_to_a_classifier():
    vectors, signed = np.eye(4), gpubof.VectorKind("l2", non_negative=False)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(gpubof.SVM("intersection").set_fit_request(kind=True))
        assert len(clone(pipeline).fit(vectors, [0, 0, 1, 1], kind=signed).predict(-vectors)) == 4


def test_score_takes_scikit_learns_keywords(model, labelled):
    assert model.score(X=labelled[0], y=labelled[1]) == 1


def test_a_notebook_shows_a_diagram(model):
    assert "BagOfFeatures" in model._repr_html_() and "IKS" in IKS()._repr_html_()
    with config_context(display="text"):
        assert model._repr_html_() is None


def test_stages_follow_scikit_learns_own_protocol():
    """The peer has the same constructor, and takes all else from scikit-learn."""
    peer = type("BagOfFeatures", (BaseEstimator,), {"__init__": BagOfFeatures.__init__})
    ours, theirs = (kind(selection=IKS(0.4), seed=3) for kind in (BagOfFeatures, peer))
    for one in (ours, theirs):
        one.set_params(selection__threshold=0.2, selection=IKS(), max_side=None)
        with pytest.raises(ValueError, match="Invalid parameter 'sede'"):
            one.set_params(sede=1)
    assert repr(ours) == repr(theirs)
    assert repr(sorted(ours.get_params().items())) == repr(sorted(theirs.get_params().items()))


def test_a_constructor_that_changes_its_argument_is_refused(labelled):
    class Doubling(IKS):
        def __init__(self, threshold=0.2):
            self.threshold = 2 * threshold

    with pytest.raises(UserError, match="must store threshold unchanged"):
        small(selection=Doubling()).fit(labelled[0])


def test_data_frames_on_request(model, labelled):
    images, vectors = pandas.Series(labelled[0], range(24, 0, -1)), model.transform(labelled[0])
    framing = clone(make_pipeline(small(), StandardScaler()).set_output(transform="pandas"))
    frame = framing.fit_transform(images, labelled[1])
    assert frame.columns.is_unique and list(frame) == list(framing.get_feature_names_out())
    assert frame.index.equals(images.index)
    np.testing.assert_allclose(frame, StandardScaler().fit_transform(vectors), atol=1e-5)
    with config_context(transform_output="pandas"):
        assert isinstance(model.transform(labelled[0]), pandas.DataFrame)
        assert isinstance(model.predict(labelled[0]), np.ndarray)


def test_clone_and_pickle(model, labelled):
    with pytest.raises(NotFittedError):
        clone(model).predict(labelled[0])
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(model))
    check_is_fitted(model)
    assert not hasattr(model.vocabulary, "words_")
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.transform(labelled[0]), model.transform(labelled[0]))


@pytest.mark.parametrize(
    "classes", [[7, -1, 30], [0.5, 1.5, 2.5], ["é", "=1", "<b>"], np.array(["a", "b", "c"], object)]
)
def test_labels_come_back_as_given(labelled, classes, tmp_path):
    labels = np.tile(classes, 8)
    small().fit(labelled[0], labels).save(tmp_path / "model")
    predicted = gpubof.load(tmp_path / "model").predict(labelled[0])
    assert (predicted.dtype, predicted.tolist()) == (labels.dtype, labels.tolist())


def test_two_classes_have_one_score(labelled):
    labels = labelled[1] == "bars"
    assert ((small().fit(labelled[0], labels).decision_function(labelled[0]) > 0) == labels).all()


def test_fitting_without_labels_is_enough_to_transform(model, labelled):
    unlabelled = clone(model).fit(*labelled).fit(labelled[0])
    np.testing.assert_array_equal(unlabelled.transform(labelled[0]), model.transform(labelled[0]))
    with pytest.raises(NotFittedError, match="labels"):
        unlabelled.predict(labelled[0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 24, "at least 2 classes"),
        ([1, 2], "24 labels"),
        ([1, "a"] * 12, "all text"),
        ([1, np.nan] * 12, "missing"),
    ],
)
def test_a_failed_fit_loses_nothing(model, labelled, labels, message):
    with pytest.raises(UserError, match=message):
        model.fit(labelled[0], labels)
    assert model.score(*labelled) == 1


def test_any_collection_of_images(model, device, tmp_path):
    greys = np.stack([texture(60, 70, seed) for seed in range(5)])
    paths = [tmp_path / f"{index}.png" for index in range(5)]
    for grey, path in zip(greys, paths, strict=True):
        Image.fromarray(grey).save(path)
    expected, tensor = model.transform(paths), torch.tensor(greys, device=device)
    for images in (
        greys, greys[..., None].repeat(3, -1), tensor, tensor[:, None] / 255, iter(greys),
        np.array(paths, str), np.array(paths)[:, None], Images.of(tensor),
        [paths[0], greys[1], tensor[2], Image.open(paths[3]), str(paths[4])],
    ):  # fmt: skip
        np.testing.assert_array_equal(model.transform(images), expected)
    for lone in (paths[0], greys[0], greys[0][..., None].repeat(3, -1)):
        np.testing.assert_array_equal(model.transform(lone), expected[:1])
    assert model.predict([]).shape == (0,)
    with pytest.raises(UserError, match="ambiguous"):
        model.predict(greys[:3])


@pytest.mark.filterwarnings("ignore:.*have no points")
@given(st.integers(1, 90), st.integers(1, 400), st.sampled_from([0, 1, 255]))
def test_any_image_gives_a_whole_finite_vector(model, height, width, contrast):
    image = (texture(height, width) > 128).astype(np.uint8) * np.uint8(contrast)
    points = len(gpubof.ops.dense_sift(gpubof.read_image(image, 300))[0])
    assert model.transform([image]).sum() == points * (0.25 + 0.5 + 1)
    assert np.isfinite(model.decision_function([image])).all()


def test_a_costly_extractor_sees_each_training_image_once(labelled, monkeypatch):
    monkeypatch.setattr(gpubof.data.batches, "_FEWEST_CHUNKS", 2)
    few = PerDevice(cpu=2000, gpu=2000)  # so encoding cuts other batches
    monkeypatch.setattr(gpubof.vectors, "_BATCH_ENTRIES", few)
    seen = []

    class Counting(DenseSIFT):
        costly = True

        def extract(self, images, context):
            seen.append(len(images))
            return super().extract(images, context)

    vectors = small(features=Counting(), selection=IKS(0.4)).fit(*labelled).transform(labelled[0])
    assert sum(seen) == 2 * 24
    np.testing.assert_array_equal(vectors, small(selection=IKS(0.4)).fit_transform(labelled[0]))


def test_fisher_vectors_count_points_far_from_every_component(backend, device):
    """An axis that never varied in training puts such a point's logits beyond float32's digits."""
    points, places = np.random.default_rng(0).normal(size=(200, 4)), [np.zeros((200, 2))]
    model = BagOfFeatures(vocabulary=Vocabulary(1), encoding=gpubof.Fisher(pca=None, positions=0))
    model.set_params(backend=backend, device=device).fit(
        Features.of([points * (1, 1, 1, 0)], places, [(9, 9)])
    )
    vector = model.transform(Features.of([np.add(points, (0, 0, 0, 50))], places, [(9, 9)]))[0]
    assert np.isfinite(vector).all()
    assert vector[0] == pytest.approx(0, abs=1e-4)  # the lone component's share, less its prior


class TestVocabulary:
    def test_is_lloyds_k_means(self, device, backend):
        points = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
        on_device, context = torch.tensor(points, device=device), gpubof.Context(backend)
        start, end = (
            Vocabulary(9, iterations=n).fit(on_device, context).words_.cpu() for n in (1, 5)
        )
        expected = KMeans(9, init=start.numpy(), n_init=1, max_iter=4, tol=0).fit(points)
        np.testing.assert_allclose(end, expected.cluster_centers_, atol=1e-5)

    def test_needs_as_many_distinct_descriptors_as_words(self):
        repeated = np.tile(texture(10, 128), (50, 1))
        assert len(Vocabulary(10).fit(repeated).words_.unique(dim=0)) == 10
        with pytest.raises(UserError, match="size=11 is more than the 10 distinct"):
            Vocabulary(11).fit(repeated)

    def test_refuses_what_its_search_cannot_answer(self):
        with pytest.raises(UserError, match="k=9"):
            Vocabulary(8).fit(texture(99, 16)).nearest(torch.tensor(texture(5, 16)), 9)
        with pytest.raises(UserError, match="beyond"):
            Vocabulary(2).fit(np.eye(4) * 1e20)

    def test_flat_regions_do_not_become_words(self):
        images = np.zeros((6, 200, 200), np.uint8)
        images[:, :40, :40] = texture(240, 40).reshape(6, 40, 40)
        assert small().fit(images).vocabulary_.words_.float().norm(dim=1).min() > 256

    def test_finds_the_points_of_a_few_rich_images(self):
        with pytest.warns(gpubof.ResultWarning, match="400 of 401 images have no points"):
            vectors = small().fit_transform([texture(9, 9)] * 400 + [texture(90, 90)])
        assert vectors[-1, :16].all()
