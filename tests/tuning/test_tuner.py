"""A tuner's choices, on pictures whose right choices are known."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import SMALL, command, refusal, results_of, rows_of, run, texture, write_folder

import gpubof
from gpubof import (
    SVM,
    VLAD,
    BagOfFeatures,
    Channel,
    DenseSIFT,
    Histogram,
    LocalColour,
    Tuner,
    Vocabulary,
)

LABELS = np.arange(60) % 2


def small(features):
    encoder = Histogram(levels=0) if isinstance(features, LocalColour) else VLAD(pca=16)
    return Channel(features, vocabulary=Vocabulary(4), encoding=encoder)


def model_of(*features, **settings):
    channels = [small(one) for one in features or [DenseSIFT(cell=4)]]
    return BagOfFeatures(channels=channels, **{"tuner": Tuner()} | settings)


def striped(angle, seed, contrast=12):
    """32 × 32 noise over faint stripes that run at an angle in degrees."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:32, :32]
    across = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
    values = contrast * np.sin(across + random.uniform(0, 7)) + random.normal(128, 20, (32, 32))
    return values.clip(0, 255).astype(np.uint8)


def tinted(labels, seed=0):
    """Noise whose classes differ in their blue, and in no shape."""
    images = np.random.default_rng(seed).integers(0, 200, (len(labels), 24, 24, 3), np.uint8)
    images[..., 2] += (50 * labels[:, None, None]).astype(np.uint8)
    return images


def test_it_keeps_the_channel_that_tells_and_is_the_model_that_it_chose(device, tmp_path):
    images, unseen = tinted(LABELS), tinted(LABELS, 1)
    model = model_of(DenseSIFT(cell=4), LocalColour(), device=device).fit(images, LABELS)
    choices = model.chosen_
    assert choices["weights"][0] == 0 < choices["weights"][1] and choices["images"] == 60
    assert [type(channel.features_) for channel in model.channels_] == [LocalColour]
    assert choices["alone"] == choices["without"][::-1] and choices["alone"][0] < 0.7
    assert model.score(unseen, LABELS) == choices["alone"][1] == 1
    plain = small(LocalColour())
    settings = {"mirror": choices["mirror"], "classifier": SVM(C=choices["C"]), "device": device}
    by_hand = BagOfFeatures(channels=[plain], **settings).fit(images, LABELS)
    assert np.array_equal(model.decision_function(unseen), by_hand.decision_function(unseen))
    model.save(tmp_path / "model")
    loaded = gpubof.load(tmp_path / "model", device)
    assert loaded.chosen_ == choices and isinstance(loaded.tuner, Tuner)
    assert np.array_equal(loaded.decision_function(unseen), model.decision_function(unseen))


@pytest.mark.parametrize("given", [False, True])
def test_it_does_not_mirror_classes_that_are_each_others_mirror_images(given):
    images = [striped(90 * label - 45, seed) for seed, label in enumerate(LABELS)]
    assert not model_of(mirror=given).fit(images, LABELS).mirror_


@pytest.mark.slow
def test_it_mirrors_when_pictures_face_either_way():
    """Each of 20 classes is a texture, of which one picture in three is mirrored."""
    labels, random = np.arange(60) // 3, np.random.default_rng(0)
    noisy = [texture(48, 48, label) + random.normal(0, 5, (48, 48)) for label in labels]
    images = [one.clip(0, 255)[:, :: -1 if at % 3 else 1] for at, one in enumerate(noisy)]
    model = model_of().fit(images, labels)
    assert model.mirror_ and model.chosen_["steps"][-1]["score"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("place_tells", [True, False])
def test_positions_stay_only_where_they_tell(place_tells):
    """A patch's place gives the class; or its stripes do, and it lies anywhere."""
    labels, random, images = np.arange(120) % 2, np.random.default_rng(0), []
    for seed, label in enumerate(labels):
        top, left = (96 * label, 48) if place_tells else random.integers(0, 97, 2)
        images.append(np.full((128, 128), 128, np.uint8))
        patch = striped(0 if place_tells else 90 * label, seed, contrast=15)
        images[-1][top : top + 32, left : left + 32] = patch
    model = model_of().set_params(
        channels__0__vocabulary__size=32, channels__0__encoding__positions=6
    )
    factor = model.fit(images, labels).chosen_["positions"]
    assert factor > 0 if place_tells else factor < 1
    assert model.encoding_.positions == 6 * factor
    assert model.chosen_["steps"][0]["score"] == 1 or not place_tells


def test_very_few_images_leave_the_settings_as_they_were_given():
    model = model_of(DenseSIFT(cell=4), LocalColour()).fit(tinted(LABELS[:20]), LABELS[:20])
    unknown = [None, None]
    given = {"weights": [1, 1], "positions": 1, "mirror": False, "C": 10}
    assert model.chosen_ == given | {"images": 0, "steps": [], "alone": unknown, "without": unknown}


@pytest.mark.parametrize(("rare", "tunes"), [(1, False), (4, False), (5, True)])
def test_a_few_images_beside_one_large_class_decide_nothing(rare, tunes):
    labels = (np.arange(36) < rare).astype(int)
    chosen = model_of(LocalColour()).fit(tinted(labels), labels).chosen_
    assert bool(chosen["steps"]) == tunes and chosen["images"] == 36 * tunes
    assert "positions" not in chosen  # a histogram has none


def test_a_channel_without_points_is_left_out_but_is_an_error_without_a_tuner(tmp_path):
    images = tinted(LABELS)[:, :20, :20]  # too small for cells of 8 pixels
    model = model_of(DenseSIFT(), LocalColour(), memory=tmp_path)
    assert model.fit(images, LABELS).chosen_["weights"] == [0, 1]
    for refused in (model.set_params(tuner=None), model_of(DenseSIFT(), memory=tmp_path)):
        with pytest.raises(gpubof.UserError, match="0 distinct descriptors"):
            refused.fit(images, LABELS)


@pytest.mark.slow
@pytest.mark.parametrize(("side", "count"), [(28, 40), (20, 140)])
def test_the_recipe_takes_the_smallest_pictures_that_accurate_takes(side, count):
    labels = np.arange(count) % 2
    images = [striped(90 * label, seed, 30)[:side, :side] for seed, label in enumerate(labels)]
    unseen = [image.T for image in images]
    for recipe in (gpubof.recipes.accurate, gpubof.recipes.tuned):
        assert recipe().fit(images, labels).score(unseen, 1 - labels) > 0.9


def test_trials_normalise_as_the_svm_does(tmp_path):
    """The classes differ only in size, and so only in the sums of their histograms."""
    noise = np.random.default_rng(0).integers(0, 256, (60, 40, 40), np.uint8)
    images = [one if label else one[:24, :24] for one, label in zip(noise, LABELS, strict=True)]
    model = BagOfFeatures(LocalColour(), None, Vocabulary(1), Histogram(levels=0), memory=tmp_path)
    model.set_params(tuner=Tuner(mirror=False, C=False))
    scores = [
        model.set_params(classifier=SVM(normalise=how)).fit(images, LABELS).chosen_["steps"][0]
        for how in ("auto", "none")
    ]
    assert scores[0]["score"] < 0.7 and scores[1]["score"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("weight", [1e-50, 1e50])
def test_only_the_ratios_of_the_given_weights_count(weight):
    model = model_of(DenseSIFT(cell=4), LocalColour())
    usual = model.fit(tinted(LABELS), LABELS).chosen_["weights"]
    model.set_params(channels__0__weight=weight, channels__1__weight=weight)
    assert model.fit(tinted(LABELS), LABELS).chosen_["weights"] == [weight * w for w in usual]


def test_the_recipes_channels_share_no_stage():
    model = gpubof.recipes.tuned(vocabulary=Vocabulary(8))
    model.set_params(channels__0__vocabulary__size=4)
    assert [channel.vocabulary.size for channel in model.channels] == [4, 8, 8, 8, 8, 8]


def test_each_channel_encodes_the_training_images_once(monkeypatch):
    counts, encode = Counter(), Channel.encode

    def counting(channel, batch, batches):
        counts[type(channel.features_)] += len(batch)
        return encode(channel, batch, batches)

    monkeypatch.setattr(Channel, "encode", counting)
    tuner = Tuner(positions=False, mirror=False)
    model_of(DenseSIFT(cell=4), LocalColour(), tuner=tuner, threads=1).fit(tinted(LABELS), LABELS)
    assert counts == {DenseSIFT: 60, LocalColour: 60}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["array", "record", "data set", "several labels"])
def test_a_sample_decides_for_a_large_set_and_all_of_it_is_learnt(form):
    images, labels = tinted(LABELS), LABELS
    if form == "record":
        images = gpubof.Images.of([one[..., 0] for one in images], images)
    elif form == "data set":
        images = type("Set", (), {"__len__": lambda _: 60, "__getitem__": images.__getitem__})()
    elif form == "several labels":
        labels = np.stack([LABELS, 1 - LABELS, np.arange(60) == 7], 1)
    model = model_of(DenseSIFT(cell=4), LocalColour(), tuner=Tuner(images=40)).fit(images, labels)
    assert model.chosen_["images"] in (39, 40) and model.chosen_["weights"][0] < 1
    predicted = model.predict(images)
    assert np.array_equal(predicted if predicted.ndim == 1 else predicted[:, 0], LABELS)


@pytest.mark.slow
def test_grey_pictures_leave_out_chroma():
    images = [striped(90 * label, seed) for seed, label in enumerate(LABELS)]
    model = model_of(DenseSIFT(colour="chroma"), DenseSIFT(cell=4)).fit(images, LABELS)
    assert [channel.features_.colour for channel in model.channels_] == [None]


@pytest.mark.slow
@pytest.mark.parametrize("classifier", [SVM("chi2", C=3), SVM(C="auto")], ids=repr)
def test_it_leaves_the_cost_of_other_classifiers_alone(classifier):
    model = model_of(LocalColour(), classifier=classifier).fit(tinted(LABELS), LABELS)
    assert "C" not in model.chosen_ and model.classifier_.C == classifier.C


@pytest.mark.slow
@pytest.mark.parametrize("split", [False, True])
def test_ready_made_features_are_never_mirrored(split):
    images = [striped(90 * label, seed) for seed, label in enumerate(LABELS)]
    features = DenseSIFT(cell=4).extract(gpubof.Images.of(images))
    model = model_of(tuner=Tuner(images=40)).fit(features.split() if split else features, LABELS)
    assert not any("mirror" in step["change"] for step in model.chosen_["steps"])


def test_bad_settings_are_named():
    with pytest.raises(gpubof.BadSetting, match=r"tuner\.folds"):
        model_of(tuner=Tuner(folds=1)).check()
    with pytest.raises(gpubof.BadSetting, match=r"gpubof\.Tuner"):
        model_of(tuner=True).check()


@pytest.mark.slow
def test_other_test_images_change_no_choice_and_nothing_learnt(tmp_path):
    for name in ("one", "other"):
        write_folder(tmp_path / name / "train", 12)
        for at, kind in enumerate(["bars", "blobs", "checks"]):
            (folder := tmp_path / name / "test" / kind).mkdir(parents=True)
            for seed in range(2 if name == "one" else 5):
                Image.fromarray(texture(90, 90, 10 * at + seed + len(name))).save(
                    folder / f"{seed}.png"
                )
    one, other = (
        run(
            tmp_path / f"{name}-run",
            "experiment=tuned",
            f"data.root={tmp_path / name}",
            "cache=false",
        )
        for name in ("one", "other")
    )
    assert one["chosen"] == other["chosen"] and one["chosen"]["images"] == 36
    assert one["images"]["test"] != other["images"]["test"]
    pictures = gpubof.list_pictures(tmp_path / "one")
    first, second = (
        gpubof.load(tmp_path / f"{name}-run/model.safetensors") for name in ("one", "other")
    )
    assert np.array_equal(first.decision_function(pictures), second.decision_function(pictures))


@pytest.mark.slow
def test_the_command_says_what_it_chose_and_the_cache_changes_nothing(tmp_path):
    root = write_folder(tmp_path / "pictures", 16)
    arguments = [*SMALL, "experiment=tuned", f"data.root={root}"]
    done = command(*arguments, f"hydra.run.dir={tmp_path / 'first'}")
    result = json.loads((tmp_path / "first/result.json").read_text())
    weights = result["chosen"]["weights"]
    assert [*weights] == ["shape", "outline", "texture", "colour", "palette", "chroma"]
    [line] = (line for line in done.stdout.splitlines() if line.startswith("chosen"))
    assert all((f"{name} {weight:g}" in line) == (weight > 0) for name, weight in weights.items())
    again = run(tmp_path / "again", *arguments[2:], "classifier.max_steps=999999")
    assert again["chosen"] == result["chosen"] and "pool" in again["cached"]
    assert rows_of(tmp_path / "again/predictions.csv") == rows_of(
        tmp_path / "first/predictions.csv"
    )
    assert command("report", tmp_path / "first").returncode == 0
    [page] = (tmp_path / "first").rglob("*.html")
    assert line.removeprefix("chosen").strip() in page.read_text()
    shutil.copy(tmp_path / "first/model.safetensors", model := tmp_path / "model.safetensors")
    refused = command(
        f"hydra.run.dir={tmp_path}/borrowed", f"encoder={model}", "tuner=cross_validation"
    )
    assert "tuner cannot be set beside" in refused.stderr
    assert "add tuner=cross_validation" in refusal(tmp_path / "bad", "tuner.folds=3")
    assert "tuner.folds" in refusal(tmp_path / "bad", "experiment=tuned", "tuner.folds=1")


@pytest.mark.slow
def test_a_sweep_applies_the_tuners_keys_to_the_jobs_that_have_one(tmp_path):
    root, sweep = write_folder(tmp_path / "pictures", 4), tmp_path / "sweep"
    swept = "tuner=none,cross_validation", "tuner.folds=2,3"
    done = command("-m", *SMALL, f"data.root={root}", f"hydra.sweep.dir={sweep}", *swept)
    assert done.returncode == 0, done.stderr
    tuners = [result["config"]["tuner"] for result in results_of(sweep).values()]
    assert sorted(tuner["folds"] if tuner else 0 for tuner in tuners) == [0, 2, 3]
    assert re.search(r"^\d +none ", done.stdout, re.MULTILINE)
    assert "positions" not in done.stdout and "tuner.images=4000" in command("--help").stdout


@pytest.mark.slow
def test_show_tells_the_recipes_channels_apart(tmp_path):
    Image.fromarray(texture(40, 40)).save(picture := tmp_path / "picture.png")
    shown = command("show", picture, "experiment=tuned", "-o", tmp_path / "shown.png").stdout
    assert [part.partition(":")[0] for part in shown.split("; ")] == [
        *("DenseSIFT", "DenseSIFT, polarity", "DenseSIFT, rotation"),
        *("LocalColour 1", "LocalColour 2", "DenseSIFT, chroma"),
    ]


@pytest.mark.slow
def test_an_unknown_option_in_a_list_is_answered_with_the_known_ones(tmp_path):
    assert "local_colour" in refusal(tmp_path, "features=[dense_sift,local_color]")
