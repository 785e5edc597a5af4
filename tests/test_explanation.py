"""`explain`: the shares add up to the model's own score, and lie on what tells classes apart."""

import shlex
import subprocess
import sys
from copy import copy

import numpy as np
import pytest
from own_stages import NearestMean
from PIL import Image
from support import environment, picture, rows_of, texture, write_folder
from test_docs import blocks

import gpubof
from gpubof import LLC, SVM, VLAD, Fisher, Histogram, NaiveBayes, Soft, UserError, Vocabulary
from gpubof.explanation import explain

ENCODERS = [
    Histogram(),
    Soft(pca=16),
    LLC(levels=1, weights=[0, 2]),
    VLAD(levels=1, pca=16, radii=0.3, neighbours=2),
    Fisher(levels=1, pca=8, iterations=2),
]
every_encoder = pytest.mark.parametrize("encoder", ENCODERS, ids=lambda one: type(one).__name__)


class Binary(Histogram):
    def encode(self, features, context):
        return super().encode(features, context).clamp(max=1)


def fitted(images, labels, words=8, **settings):
    vocabulary = Vocabulary(words, iterations=3)
    return gpubof.BagOfFeatures(vocabulary=vocabulary, **settings).fit(images, labels)


@pytest.fixture(scope="module")
def model(labelled):
    return fitted(labelled[0][:6], [10, 20, 30] * 2)


@every_encoder
def test_the_shares_and_the_bias_add_up_to_the_score(encoder, labelled, device):
    images, labels, image = labelled[0][:9], labelled[1][:9], labelled[0][10]
    selection = gpubof.Strongest(keep=0.6)
    model = fitted(images, labels, encoding=encoder, selection=selection, device=device)
    classifiers = [SVM(normalise=name) for name in ("hellinger", "l2", "l1", "none")]
    classifiers += [SVM(solver="primal")] + [NaiveBayes()] * encoder.kind.non_negative
    vectors, found = model.encode(images), gpubof.ops.dense_sift(gpubof.read_image(image))[0]
    for classifier in classifiers:
        model.classifier_ = classifier.fit(vectors, labels, kind=encoder.kind)
        for label, score in zip(model.classes_, model.decision_function([image])[0], strict=True):
            why = explain(model, image, label)
            assert (why.label, why.predicted) == (label, model.predict([image])[0])
            assert why.score == pytest.approx(score, abs=1e-6)
            rounding = 1e-5 * (1 + float(abs(why.shares).sum()))
            assert why.shares.sum() + why.bias == pytest.approx(score, abs=rounding)
    assert why.positions.shape == (len(why.shares), 2)
    assert len(why.shares) == pytest.approx(0.6 * len(found), abs=1)


@every_encoder
@pytest.mark.parametrize("side", [1, 60], ids=["no points", "identical points"])
def test_a_blank_image_is_explained(encoder, side, labelled, recwarn):
    model = fitted(labelled[0][:6], labelled[1][:6], encoding=encoder)
    why = explain(model, blank := np.full((side, side), 90, np.uint8))
    assert why.score == pytest.approx(model.decision_function([blank]).max(), abs=1e-6)
    assert why.shares.sum() + why.bias == pytest.approx(why.score, abs=1e-4)
    assert why.heat_map().sum() == pytest.approx(why.shares.sum(), abs=1e-5)


def with_patches(seed, **corners):
    """A texture of 120 × 180, with a patch of 48 × 48 of each kind at its (top, left)."""
    image = texture(120, 180, seed)
    for kind, (top, left) in corners.items():
        image[top : top + 48, left : left + 48] = picture(kind, seed)[:48, :48, 0]
    return image


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": Histogram(levels=0)},
        {"encoding": VLAD(pca=16, positions=0)},
        {"encoding": Histogram(levels=0), "classifier": NaiveBayes()},
        {"encoding": Soft(levels=0)},
        {"encoding": LLC(levels=0)},
        {"encoding": Fisher(pca=16, positions=0)},
    ],
    ids=repr,
)
def test_the_evidence_lies_on_the_telling_part(settings):
    kinds, corners = (
        ["bars", "checks"] * 24,
        np.random.default_rng(0).integers(0, (72, 132), (48, 2)),
    )
    images = [with_patches(seed, **{kind: corners[seed]}) for seed, kind in enumerate(kinds)]
    model = fitted(images, kinds, words=32, **settings)
    image = with_patches(99, bars=(8, 120), checks=(64, 12))
    bars, checks = np.s_[8:56, 120:168], np.s_[64:112, 12:60]
    for label, own, other in ("bars", bars, checks), ("checks", checks, bars):
        heat = explain(model, image, label).heat_map()
        assert heat[own].max() == heat.max() and heat[other].min() == heat.min()
        # A patch is 11% of the image.
        assert heat[own].sum() > 0.4 * heat.clip(min=0).sum()


def test_a_large_image_is_explained_at_the_size_that_the_model_sees(model):
    why = explain(model, Image.fromarray(texture(300, 900)))
    assert why.size == why.heat_map().shape == (100, 300)
    assert 280 < why.positions[:, 0].max() < 300
    fine, coarse = why.heat_map(), why.heat_map(max_side=150)
    pooled = fine.reshape(50, 2, 150, 2).sum((1, 3))
    np.testing.assert_allclose(coarse, pooled, atol=0.02 * abs(pooled).max())


def test_the_probability_is_the_classifiers_if_it_has_one(model, labelled):
    image, older = labelled[0][7], copy(model)
    expected = model.classifier_.predict_proba(model.encode([image]))[0]
    assert [explain(model, image, k).probability for k in (10, 20, 30)] == pytest.approx(expected)
    older.classifier_ = copy(model.classifier_)
    del older.classifier_.calibrated_temperature_
    assert explain(older, image).probability is None


@pytest.mark.parametrize("classifier", [SVM(), NaiveBayes()], ids=repr)
def test_each_label_of_a_multi_label_model_is_explained(classifier, labelled):
    images, kinds = labelled[0][:12], labelled[1][:12].tolist()
    labels = [{kind} if kind == "blobs" else {kind, "regular"} for kind in kinds]
    model = fitted(images, kinds)
    model.classifier_ = classifier.fit(vectors := model.encode(images), labels)
    for label, score in zip(model.classes_, classifier.decision_function(vectors)[0], strict=True):
        why = explain(model, images[0], label)
        assert why.predicted == ("bars", "regular")
        assert why.shares.sum() + why.bias == pytest.approx(score, rel=1e-4)


def test_a_label_keeps_its_type_and_may_be_given_as_text(model, labelled):
    image = labelled[0][0]
    assert [explain(model, image, label).label for label in (None, 20, "30")] == [10, 20, 30]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"classifier": SVM("chi2")}, "chi2"),
        ({"classifier": NearestMean()}, "NearestMean"),
        ({"encoding": Binary()}, "your own Binary"),
    ],
)
def test_other_models_get_the_prediction_and_a_reason(settings, reason, labelled):
    model = fitted(labelled[0][:6], labelled[1][:6], **settings)
    why = explain(model, image := labelled[0][1])
    assert why.predicted == model.predict([image])[0] and why.shares is None is why.bias
    assert why.score == pytest.approx(model.decision_function([image]).max())
    with pytest.raises(UserError, match=reason):
        why.heat_map()


def test_mistakes_get_a_message(model, labelled):
    images, unlabelled = labelled[0], copy(model)
    del unlabelled.classifier_
    with pytest.raises(UserError, match="one image, not 2"):
        explain(model, images[:2])
    with pytest.raises(UserError, match=r"no class 21\. Its classes are: 20"):
        explain(model, "not read.png", 21)
    with pytest.raises(UserError, match=r"gpubof\.load"):
        explain("model.safetensors", images[0])
    with pytest.raises(ValueError, match=r"fit\(images, labels\)"):
        explain(unlabelled, images[0])


@pytest.mark.slow
def test_the_page_runs_as_printed(tmp_path):
    photos = write_folder(tmp_path / "photos")
    for seed in range(3):
        Image.fromarray(picture("checks", seed)).save(photos / "bars" / f"filed wrongly {seed}.png")
    script = [f'gpubof() {{ {shlex.quote(sys.executable)} -m gpubof "$@"; }}\n']
    script += blocks("explain-mistakes.md", "sh")
    done = subprocess.run(
        ["bash", "-ec", "".join(script)], cwd=tmp_path, env=environment(), capture_output=True
    )
    assert done.returncode == 0, done.stderr
    wrong = [
        row for row in rows_of(tmp_path / "run/predictions.csv") if row["label"] != row["predicted"]
    ]
    worst, printed = max(wrong, key=lambda row: float(row["score"])), done.stdout.decode()
    assert f"\n{worst['predicted']}: score {float(worst['score']):.3f}" in printed
    assert f"\n{worst['label']}: score " in printed and (tmp_path / "mistake.png").exists()
