"""Several channels in one model, and the mirror image."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from support import texture

import gpubof
from gpubof import SVM, VLAD, BagOfFeatures, Channel, DenseSIFT, Features, UserError, Vocabulary
from gpubof.data.sources.pictures import Pictures


class Chroma(gpubof.Extractor):
    """Each row's first differences of red and green, which are all 0 in a grey picture."""

    needs_colour = True
    costly = True

    def __init__(self, width=8):
        self.width = width

    def extract(self, images, context=None):
        colours = [images.rgb(at)[:, : self.width].float() for at in range(len(images))]
        rows = [rgb[..., 0] - rgb[..., 1] for rgb in colours]
        places = [[[0, y] for y in range(len(one))] for one in rows]
        return Features.of(rows, places, images.sizes)


def words(size):
    return Vocabulary(size, iterations=2)


def two(weight=0.5):
    return [
        Channel(DenseSIFT(step=8), vocabulary=words(6)),
        Channel(DenseSIFT(8, cell=4), None, words(3), VLAD(pca=8), weight),
    ]


def alone(channel, **options):
    stages = {name: getattr(channel, name) for name in gpubof.channel.STAGES}
    return BagOfFeatures(**stages, **options)


@pytest.fixture(scope="module")
def few(labelled):
    images, labels = labelled
    return images[:8], labels[:8]


@pytest.fixture(scope="module")
def model(few):
    return BagOfFeatures(channels=two(), mirror=True).fit(*few)


@pytest.fixture
def encoded(monkeypatch):
    """How many images have been encoded by the channel with each number of words."""
    counts, encode = Counter(), Channel.encode

    def counting(self, batch, batches):
        counts.update([self.vocabulary.size] * len(batch))
        return encode(self, batch, batches)

    monkeypatch.setattr(Channel, "encode", counting)
    return counts


def test_a_vector_is_the_channels_own_summed_with_the_flipped_pictures(model, few):
    images, expected = few[0], []
    for channel in two():
        single = alone(channel).fit(images)
        flipped = [image[:, ::-1].copy() for image in images]
        expected.append(single.transform(images) + single.transform(flipped))
    np.testing.assert_allclose(model.transform(images), np.hstack(expected), atol=1e-6)
    assert not hasattr(model, "encoding_")


@pytest.mark.slow
def test_the_classifier_sums_the_weighted_kernels(labelled):
    from sklearn.svm import SVC

    images, labels = labelled[0], np.array(labelled[1]) == "bars"
    model = BagOfFeatures(channels=two(3), classifier=SVM(solver="dual")).fit(images, labels)
    first, second = np.split(model.transform(images), [6 * 21], axis=1)
    units = [v / np.linalg.norm(v, axis=1, keepdims=True) for v in (np.sqrt(first), second)]
    gram = (units[0] @ units[0].T + 3 * units[1] @ units[1].T) / 4
    expected = SVC(C=10, kernel="precomputed").fit(gram, labels).decision_function(gram)
    np.testing.assert_allclose(model.decision_function(images), expected, atol=0.02)


def test_a_channel_of_weight_0_is_not_even_fitted(few):
    unfittable = Channel(vocabulary=Vocabulary(100_000), weight=0)
    model = BagOfFeatures(channels=[unfittable, two()[0]]).fit(*few)
    expected = alone(two()[0]).fit(*few).decision_function(few[0])
    np.testing.assert_array_equal(model.decision_function(few[0]), expected)


def test_a_fit_decodes_each_picture_once(few, monkeypatch):
    seen, decode = [], Pictures._decode
    monkeypatch.setattr(Pictures, "_decode", lambda *given: seen.append(1) or decode(*given))
    monkeypatch.setattr("gpubof.data.batches._FEWEST_CHUNKS", 2)
    # The last pass is cut into smaller batches than the others.
    monkeypatch.setattr("gpubof.vectors._BATCH_ENTRIES", gpubof.runtime.devices.PerDevice(500, 500))
    model = BagOfFeatures(channels=two(), mirror=True).fit(*few)
    assert len(seen) == len(few[0])
    model.predict(few[0])
    assert len(seen) == 2 * len(few[0])


def test_weights_order_subsets_and_the_mirror_encode_nothing_twice(few, tmp_path, encoded):
    def scores(channels, mirror=False, memory=tmp_path):
        model = BagOfFeatures(channels=channels, mirror=mirror, memory=memory)
        return model.fit(*few).decision_function(few[0])

    count = len(few[0])
    scores(two()[:1])
    assert encoded == {6: count}
    scores(two())
    scores(two(2)[::-1])
    scores(two()[1:])
    assert encoded == {6: count, 3: count}
    cached = scores(two(3), mirror=True)
    assert encoded == {6: 2 * count, 3: 2 * count}
    np.testing.assert_allclose(cached, scores(two(3), mirror=True, memory=None), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [(3, 2), (2, 5)])
def test_recorded_batches_join_batches_of_another_cut(few, tmp_path, monkeypatch, first, then):
    expected = BagOfFeatures(channels=two()).fit_transform(few[0])
    monkeypatch.setattr("gpubof.data.batches._FEWEST_CHUNKS", 1)
    for most, channels in ((first, two()[1:]), (then, two()), (7, two())):
        monkeypatch.setattr("gpubof.data.batches._CHUNK_IMAGES", most)
        found = BagOfFeatures(channels=channels, memory=tmp_path).fit_transform(few[0])
        np.testing.assert_allclose(found, expected[:, -found.shape[1] :], atol=1e-6)


def test_costly_channels_and_mirror_images_keep_their_own_features(few):
    images = np.random.default_rng(0).integers(0, 256, (6, 20, 20, 3), np.uint8)
    channels = [Channel(Chroma(width), vocabulary=words(4)) for width in (4, 6)]
    model = BagOfFeatures(channels=channels, mirror=True, classifier=gpubof.NaiveBayes())
    from_retained = model.fit(images, [0, 1] * 3).decision_function(images)
    afresh = BagOfFeatures(encoder=model, classifier=gpubof.NaiveBayes()).fit(images, [0, 1] * 3)
    np.testing.assert_array_equal(from_retained, afresh.decision_function(images))


@pytest.mark.parametrize(
    ("encoding", "classifier"),
    [
        (VLAD(pca=4), SVM()),
        pytest.param(None, SVM(kernel="chi2"), marks=pytest.mark.slow),
        pytest.param(None, SVM(kernel="gaussian"), marks=pytest.mark.slow),
        pytest.param(None, gpubof.NaiveBayes(), marks=pytest.mark.slow),
        pytest.param(gpubof.Fisher(pca=4), SVM(solver="primal"), marks=pytest.mark.slow),
    ],
)
def test_grey_pictures_leave_the_decision_to_the_other_channels(few, encoding, classifier):
    greys, labels = [image[..., 0] for image in few[0]], list(few[1])
    channels = [Channel(Chroma(), None, words(4), encoding), two()[0]]
    model = BagOfFeatures(channels=channels, classifier=classifier).fit(greys, labels)
    assert model.predict(greys).tolist() == labels
    assert np.isfinite(model.predict_proba(few[0])).all()


@pytest.mark.slow
@pytest.mark.parametrize("features", [DenseSIFT(colour="chroma"), gpubof.LocalColour()], ids=repr)
def test_a_lone_channel_of_colours_takes_grey_pictures(few, features):
    greys = [image[..., 0] for image in few[0]]
    model = BagOfFeatures(features, None, words(4), VLAD(pca=48), mirror=True).fit(greys, few[1])
    assert np.isfinite(model.predict_proba([*greys, *few[0]])).all()


def test_only_an_image_without_points_in_every_channel_is_named(model):
    with pytest.warns(gpubof.ResultWarning, match=r"^1 of 3 .*: image 2$"):
        model.transform([texture(64, 64), texture(20, 20), texture(5, 5)])


def test_a_channel_may_shrink_the_pictures_further():
    images = np.random.default_rng(0).integers(0, 256, (4, 24, 32, 3), np.uint8)
    doubled = images.repeat(2, 1).repeat(2, 2)
    model = BagOfFeatures(channels=[Channel(Chroma(), vocabulary=words(4), max_side=32)])
    assert model.fit(doubled).transform(doubled)[:, :4].sum(1).tolist() == [24 / 4] * 4
    found = gpubof.data.shrinking.shrunk(gpubof.Images.of(doubled[..., 0], doubled), 32, "auto")
    for at, image in enumerate(doubled):
        expected = np.array(Image.fromarray(image).resize((32, 24), Image.Resampling.BILINEAR))
        np.testing.assert_allclose(found.rgb(at).int(), expected, atol=1)
        assert torch.equal(found.grey(at), found.rgb(at)[..., 0])


@pytest.mark.slow
def test_a_network_sees_larger_pictures_than_the_sift_beside_it(few, tmp_path):
    from networks import save_tiny_network

    network = Channel(gpubof.CNN(save_tiny_network(tmp_path), side=64), vocabulary=words(4))
    sift = Channel(vocabulary=words(4), max_side=64)
    BagOfFeatures(channels=[network, sift], mirror=True).fit(*few).save(tmp_path / "model")
    own, small = np.split(gpubof.load(tmp_path / "model").transform(few[0]), 2, axis=1)
    np.testing.assert_array_equal(own, alone(network, mirror=True).fit_transform(few[0]))
    read_small = alone(sift, mirror=True, max_side=64).fit_transform(few[0])
    np.testing.assert_array_equal(small[:, :4].sum(1), read_small[:, :4].sum(1))


def test_channels_are_saved_and_lent(model, few, tmp_path):
    model.save(path := tmp_path / "model")
    expected, loaded = model.decision_function(few[0]), gpubof.load(path)
    assert repr(loaded.channels) == repr(two()) and loaded.mirror_
    np.testing.assert_array_equal(loaded.decision_function(few[0]), expected)
    BagOfFeatures(encoder=path).fit(*few).save(tmp_path / "borrower")
    found = gpubof.load(tmp_path / "borrower").decision_function(few[0])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_settings_are_reached_by_place():
    model = BagOfFeatures(channels=[Channel(), Channel(weight=2)])
    model.set_params(channels__0__features__step=6, channels__1=Channel(), channels__1__weight=3)
    found = model.get_params()
    assert (found["channels__0__features__step"], found["channels__1__weight"]) == (6, 3)
    with pytest.raises(UserError, match="channels has 0, 1"):
        model.set_params(channels__2__weight=1)


@pytest.mark.slow
def test_a_search_over_weights_encodes_each_fold_once(labelled, tmp_path, encoded):
    from sklearn.model_selection import GridSearchCV

    model = BagOfFeatures(channels=two(), memory=tmp_path)
    grid = {"channels__0__weight": [1, 0, 2], "channels__1__weight": [0.5, 1]}
    search = GridSearchCV(model, grid, cv=2, refit=False, error_score="raise").fit(*labelled)
    assert search.best_score_ > 0.8 and repr(model.channels) == repr(two())
    assert encoded == {6: 2 * len(labelled[0]), 3: 2 * len(labelled[0])}


def test_the_shares_of_all_channels_and_both_sides_add_up(model, few):
    why = gpubof.explain(model, few[0][0])
    assert why.shares.sum() + why.bias == pytest.approx(why.score, abs=1e-4)
    assert why.score == pytest.approx(model.decision_function(few[0][:1]).max(), abs=1e-5)
    for place in (0, 1):
        own, flipped = (
            why.positions[(why.channels == place) & (why.mirrored == m)] for m in (0, 1)
        )
        np.testing.assert_array_equal(flipped[:, 0], why.size[1] - 1 - own[:, 0])


READY = Features.of([np.eye(4)], [np.ones((4, 2))], [(9, 9)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": two(), "encoding": VLAD()}, "encoding cannot be set beside channels"),
        ({"channels": []}, "one or more gpubof.Channel"),
        ({"channels": Channel()}, "a list of one or more"),
        ({"channels": [DenseSIFT()]}, "one or more gpubof.Channel"),
        ({"channels": two(-1)}, r"channels\.1\.weight=-1"),
        ({"channels": [Channel(weight=0)]}, "every channel has the weight 0"),
        ({"channels": [Channel(max_side=400)]}, "reads pictures at 300"),
        ({"channels": [Channel(), Channel(gpubof.Precomputed())]}, "read different files"),
        ({"channels": two()}, "one set of ready-made features"),
        ({"mirror": "yes"}, "mirror='yes'"),
        ({"mirror": True}, "cannot be used with ready-made"),
        ({"mirror": True, "features": gpubof.Precomputed()}, "cannot be used with ready-made"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        BagOfFeatures(**settings).fit(READY)


def test_a_list_of_extractors_is_pointed_to_channels():
    with pytest.raises(UserError, match=r"use channels=\[Channel"):
        BagOfFeatures(features=[DenseSIFT(), DenseSIFT(cell=4)]).check()
