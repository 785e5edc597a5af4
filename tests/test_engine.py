"""The engine that the estimator and the commands share."""

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from support import REPOSITORY, SMALL, python, refusal, texture

import gpubof
from gpubof.classify.average_precision import mean_average_precision

WITHOUT_SCIKIT_LEARN = """
import sys
sys.modules["sklearn"] = None  # any import of it now raises
from gpubof.cli.main import main
main()
"""


def small(**options):
    return gpubof.BagOfFeatures(vocabulary=gpubof.Vocabulary(8, iterations=3), **options)


@pytest.mark.slow
def test_the_commands_need_no_scikit_learn(folder, tmp_path):
    for arguments in (
        [f"data.root={folder}", f"hydra.run.dir={tmp_path}", *SMALL],
        ["predict", tmp_path / "model.safetensors", folder / "bars/0.png"],
    ):
        done = python("-c", WITHOUT_SCIKIT_LEARN, *arguments)
        assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1].split(",")[1] == "bars"


@pytest.mark.parametrize("encoding", [None, gpubof.Fisher(pca=8)], ids=["histogram", "fisher"])
def test_autocast_changes_nothing(labelled, device, encoding):
    model = small(encoding=encoding, device=device, threads=1)  # other threads never autocast
    outside = model.fit(*labelled).decision_function(labelled[0])
    with torch.autocast(device):
        inside = model.fit(*labelled).decision_function(labelled[0])
        assert torch.is_autocast_enabled(device)
    np.testing.assert_allclose(inside, outside, atol=1e-5)


def test_images_without_points_are_named(labelled, tmp_path):
    model, paths = small().fit(labelled[0][:6]), [tmp_path / f"{name}.png" for name in "abc"]
    for path, side in zip(paths, (80, 80, 5), strict=True):
        Image.fromarray(texture(side, side)).save(path)
    column = pandas.Series(paths, index=[2, 1, 0])
    for images in (paths, iter(paths), np.array(paths, str), column, column.to_frame(), paths[2]):
        with pytest.warns(gpubof.ResultWarning, match=r"^1 of .*zeros: \S+c\.png$") as caught:
            model.transform(images)
        assert caught[0].filename == __file__
    with pytest.warns(gpubof.ResultWarning, match=r"12 of 13 .*: image 1, .*image 10 and 2 more$"):
        model.transform([texture(80, 80)] + [texture(5, 5)] * 12)


def test_a_fitted_rule_gets_colour_whatever_the_settings_now_say(labelled):
    class NeedsColour(gpubof.KeepAll):
        needs_colour = True

        def select(self, features, images, context):
            assert images.colour is not None
            return features

    model = small(selection=NeedsColour()).fit(labelled[0][:6]).set_params(selection=None)
    assert model.transform(labelled[0][:2]).any()


def test_the_warm_up_refuses_an_unsaveable_rule_that_its_last_try_drops(folder, tmp_path):
    rule = "selection._target_=own_stages.ForgetfulAndStrict"
    assert "cut would not be saved" in refusal(tmp_path, f"data.root={folder}", rule)


def test_an_encoder_that_misstates_its_length_is_refused(labelled):
    class Misstating(gpubof.Histogram):
        def length(self, words, width=None):
            return super().length(words, width) + 1

    with pytest.raises(gpubof.UserError, match=r"Misstating\(\) gave \(1, 168\), not \(1, 169\)"):
        small(encoding=Misstating()).fit(labelled[0][:6]).transform(labelled[0][:1])


def test_an_encoders_length_may_require_the_width(labelled):
    class Words(gpubof.Encoder):
        def length(self, words, width):
            return words * width

        def encode(self, features, context):
            return self.vocabulary_.words_.float().flatten().repeat(len(features), 1)

    assert small(encoding=Words()).fit_transform(labelled[0][:6]).shape == (6, 8 * 128)


def test_a_learnt_value_without_an_annotation_is_refused_on_saving(labelled, tmp_path):
    model = small().fit(labelled[0][:6])
    model.features_.mean_ = 0.5
    with pytest.raises(gpubof.UserError, match=r"DenseSIFT\.mean_ could not be loaded: annotate"):
        model.save(tmp_path / "model")


def test_a_model_reads_the_bands_that_it_was_given(labelled, tmp_path):
    images = labelled[0][:6]
    small(bands=[2]).fit(images).save(tmp_path / "model")
    blue = [image[..., 2] for image in images]
    vectors = gpubof.load(tmp_path / "model").transform(images)
    np.testing.assert_array_equal(vectors, small().fit_transform(blue))
    with pytest.raises(gpubof.BadSetting, match=r"^bands="):
        small(bands=[0, 1]).fit(["missing.png"])


def test_multi_label_models_are_scored_by_average_precision(labelled, tmp_path):
    images, labels = labelled
    sets = [
        {"regular"} if one == "bars" else {"soft"} if one == "blobs" else set() for one in labels
    ]
    sets[0], sets[1] = {"regular", "soft"}, set()
    truth = np.array([[name in one for name in ("regular", "soft")] for one in sets], int)
    small(selection=gpubof.Supervised(words=8)).fit(images, iter(sets)).save(tmp_path / "model")
    model = gpubof.load(tmp_path / "model")
    scores = model.decision_function(images)
    assert model.classes_.tolist() == ["regular", "soft"] and scores.shape == (24, 2)
    np.testing.assert_array_equal(model.predict(images), scores > 0)
    np.testing.assert_array_equal(model.predict_proba(images) > 0.5, scores > 0)
    assert model.score(images, sets) == model.score(images, truth)
    assert model.score(images, sets) == mean_average_precision(truth > 0, scores) > 0.8


def test_a_model_without_calibration_says_so_before_reading_any_image():
    old = gpubof.load(REPOSITORY / "tests/models/0.2.0/linear_dual.safetensors")
    with pytest.raises(gpubof.UserError, match="refit it"):
        old.predict_proba(["missing.png"])


def test_progress_bars_on_request(labelled, capsys):
    arrays, labels = labelled
    fitted = small().fit(arrays, labels)
    assert capsys.readouterr() == ("", "")
    fitted.set_params(verbose=True).fit(arrays, labels).predict(arrays[:5])
    bars = capsys.readouterr().err
    for shown in ("k-means: 100%", " rounds/s", "encoding: 100%", "24/24", "5/5", " images/s"):
        assert shown in bars
