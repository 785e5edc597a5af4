"""Channels and the mirror on the command line, in files, in sweeps and in reports."""

from collections import Counter

import numpy as np
import pytest
from support import REPOSITORY, SMALL, command, results_of, rows_of, run

import gpubof
from gpubof import VLAD, Channel, DenseSIFT, Fisher, Histogram, UserError
from gpubof.cli.settings import build_model, compose
from gpubof.estimator import engine_of
from gpubof.experiment.inputs_id import encoder_id
from gpubof.report.settings import flatten_alike, varying

TWO = "features=[dense_sift,dense_sift]", "channels.dense_sift_2.features.cell=4"
FILE = """# @package _global_
defaults:
  - override /encoding: vlad
vocabulary: {size: 256}
encoding: {whiten: 0.25}
channels:
  sift:
    features: {name: fine, overlap: true}
    vocabulary: {size: 512}
    encoding: {pca: 80}
  blobs: {features: surf, selection: iks, encoding: {name: fisher, pca: 48}, weight: 0.5}
"""


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conf")
    fine = "defaults: [dense_sift, _self_]\nstep: 2\n"
    for name, text in (("experiment/two", FILE), ("features/fine", fine)):
        (folder / name).parent.mkdir()
        (folder / f"{name}.yaml").write_text(text)
    start = f"hydra.searchpath=['{folder}']", "experiment=two"
    return lambda *overrides: build_model(compose([*start, *overrides]))


def test_a_key_reaches_every_channel_that_has_it_unless_one_is_named():
    typed = "features=[dense_sift,surf,dense_sift] experiment=fast channels.surf.weight=0.5"
    typed += " channels.dense_sift_2.features.step=2 features.step=6 vocabulary.size=8 mirror=true"
    model = build_model(compose(typed.split()))
    first, surf, third = model.channels
    assert (first.features.step, third.features.step, repr(surf.features)) == (6, 2, "SURF()")
    assert first.features.overlap and model.mirror
    assert [one.weight for one in model.channels] == [1, 0.5, 1]
    assert {(one.vocabulary.size, one.encoding.neighbours) for one in model.channels} == {(8, 4)}


def test_a_file_gives_each_channel_its_own_stages(from_file):
    sift, blobs = from_file().channels
    assert (sift.features.step, sift.features.overlap, sift.vocabulary.size) == (2, True, 512)
    assert repr([sift.encoding, blobs.encoding]) == repr(
        [VLAD(pca=80, whiten=0.25), Fisher(pca=48)]
    )
    assert (type(blobs.selection), blobs.vocabulary.size, blobs.weight) == (gpubof.IKS, 256, 0.5)


@pytest.mark.slow
def test_a_files_channels_can_be_changed_added_and_removed(from_file):
    def encoders(*overrides):
        return repr([channel.encoding for channel in from_file(*overrides).channels])

    assert encoders("encoding=histogram") == repr([Histogram(), Histogram()])
    assert encoders("~channels.sift", "channels.blobs.encoding=vlad") == repr([VLAD(pca=48)])
    assert encoders("features=[surf]", "encoding.pca=8") == repr([VLAD(pca=8, whiten=0.25)])
    added = from_file("+channels.dog.features=dog_sift", "channels.dog.max_side=200").channels[2]
    assert (type(added.features), added.max_side) == (gpubof.DoGSIFT, 200)
    rules = from_file("selection._target_=gpubof.Random", "selection.keep=0.3").channels
    assert [one.selection.keep for one in rules] == [0.3, 0.3]
    assert from_file("features=surf").channels is None


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("encoding=[vlad,fisher]", "choose one option"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("selection=[iks,random]", "selection=chain"),
                ("classifier=[linear_svm,naive_bayes]", "choose one option"),
                ("data=[scene15,xerox7]", "choose one option"),
                ("features=[]", "choose one option"),
                ("channels.surf.weight=2", "there are no channels"),
                ("features=[surf,cnn] channels.sift.weight=2", "the channels are surf, cnn"),
                ("features=[surf] channels.surf.weight=-1", r"channels\.surf\.weight=-1"),
                ("features=[surf] channels.surf.encoding=bag", "one of .*fisher"),
                ("features=[surf] +channels.surf.wieght=2", "no setting channels.surf.wieght"),
                ("features=[surf] experiment=saliency", "rows choose the features"),
                ("features=[surf,dog_sift] encoder=model", "cannot be set beside encoder"),
                ("features=precomputed mirror=true", "ready-made"),
            ]
        ),
    ],
)
def test_what_would_be_ignored_is_refused(typed, message):
    with pytest.raises(UserError, match=message):
        build_model(compose(typed.split()))


def test_a_report_names_a_channel_only_where_channels_differ():
    def job(size, weight):
        words = {"_target_": "gpubof.Vocabulary", "size": size}
        channels = {
            name: {"features": {"_target_": f"gpubof.{name}"}, "vocabulary": words, "weight": own}
            for name, own in (("DenseSIFT", 1), ("SURF", weight))
        }
        return {"features": "by channel", "vocabulary": "by channel", "channels": channels}

    jobs = flatten_alike([job(8, 1), job(16, 1), job(8, 0.5)])
    assert varying(jobs, []) == ["vocabulary.size", "channels.SURF.weight"]
    assert jobs[0]["features"] == "DenseSIFT + SURF"


@pytest.mark.slow
def test_a_sweep_over_weights_and_subsets_encodes_nothing_twice(folder, tmp_path, monkeypatch):
    counts, encode = Counter(), Channel.encode

    def counting(self, batch, batches):
        if len(batches) > 4:  # not the warm-up
            counts.update([self.features.cell] * len(batch))
        return encode(self, batch, batches)

    monkeypatch.setattr(Channel, "encode", counting)
    monkeypatch.setenv("GPUBOF_CACHE", str(tmp_path / "cache"))
    swept = "features=dense_sift,[dense_sift,dense_sift]", "channels.dense_sift_2.weight=0.5,2"
    where = f"hydra.sweep.dir={tmp_path / 'sweep'}", f"data.root={folder}"
    done = command("-m", *where, *SMALL, *swept, TWO[1], "mirror=false,true")
    assert done.returncode == 0, done.stderr
    assert len(results_of(tmp_path / "sweep")) == 6 and counts == {8: 2 * 24, 4: 2 * 24}
    assert "DenseSIFT + DenseSIFT" in done.stdout and "by channel" not in done.stdout
    again = command("-m", *where, *SMALL, *swept, TWO[1], "mirror=false,true")
    assert again.stdout.count("finished earlier, and left as it is") == 6
    assert command("report", tmp_path / "sweep").returncode == 0


@pytest.mark.slow
def test_the_other_commands_take_a_model_with_channels(folder, tmp_path):
    result = run(tmp_path, f"data.root={folder}", *TWO, "mirror=true")
    assert result["config"]["features"] == "by channel" and result["accuracy"] > 0.8
    path, picture = tmp_path / "model.safetensors", folder / "bars/0.png"
    assert [type(one.features_) for one in gpubof.load(path).channels_] == [DenseSIFT] * 2
    assert command("encode", path, picture, "-o", tmp_path / "v.npz").returncode == 0
    vectors = np.load(tmp_path / "v.npz")["vectors"]
    np.testing.assert_array_equal(vectors, gpubof.load(path).transform([picture]))
    shown = command("show", picture, "--model", path, "-o", tmp_path / "show.png")
    assert shown.stdout.count("points found") == 2 and "predicted: bars" in shown.stdout
    done = command(f"hydra.run.dir={tmp_path / 'again'}", f"data.root={folder}", f"encoder={path}")
    assert done.returncode == 0, done.stderr
    first, second = (rows_of(one / "predictions.csv") for one in (tmp_path, tmp_path / "again"))
    assert first == second


def test_a_borrowed_encoder_is_identified_as_by_release_3():
    model = gpubof.load(REPOSITORY / "tests/models/0.3.0/linear_dual.safetensors")
    assert encoder_id(engine_of(model)) == "e0768b6030785d77f93f9b3d33d6281d"
    model.channels_[0].max_side = 100
    assert encoder_id(engine_of(model)) != "e0768b6030785d77f93f9b3d33d6281d"
