"""Models and results that any release stored must open for ever. Never write these again.

`write_stored.py` made the folders that are named after releases. The `format_1` files are older:
they were fitted to `support.picture`s, and the JSON file beside each has the scores that it gave.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY, command, picture, rows_of, texture
from write_stored import KINDS, TRUSTED, inputs_for, outputs_of, write_pictures

import gpubof
from gpubof import DenseSIFT, Images, Precomputed, load, read_image
from gpubof.cli.settings import build_job
from gpubof.core.stage import classes_within
from gpubof.estimator import engine_of
from gpubof.experiment.evaluation import Evaluation
from gpubof.report.confusion import Confusion
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records

MODELS, RESULTS = REPOSITORY / "tests/models", REPOSITORY / "tests/results"
RELEASES = sorted(path.name for path in MODELS.iterdir() if path.is_dir())
# These need no keypoints, saliency or network, and so no slow imports.
QUICK = ("linear_dual", "gaussian_offset", "intersection_sparse", "own_stages", "unlabelled")
BY_RELEASE = [
    pytest.param(path, marks=() if path.stem in QUICK else pytest.mark.slow)
    for path in sorted(MODELS.glob("*/*.safetensors"))
]
JOBS = sorted(path.parent for path in RESULTS.glob("*/*/model.safetensors"))


@pytest.mark.parametrize("path", BY_RELEASE, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_releases_model_gives_what_it_gave(path, device, backend, tmp_path):
    model = load(path, device, backend, TRUSTED)
    expected = json.loads(path.with_name("outputs.json").read_text())[path.stem]
    np.testing.assert_allclose(outputs := outputs_of(model), expected, rtol=0.01, atol=0.01)
    if model.classifier is not None:
        labels = model.predict(inputs_for(model, [77]))
        assert labels.tolist() == [KINDS[at] for at in np.argmax(expected, 1)]
    model.save(tmp_path / "again")
    again = load(tmp_path / "again", device, backend, TRUSTED)
    np.testing.assert_allclose(outputs_of(again), outputs, rtol=1e-5, atol=1e-5)


def test_an_old_model_keeps_its_rule_of_reading_until_it_is_fitted_again(tmp_path):
    strip = texture(100, 3000)  # which rule 1 shrinks to 10 × 300, too thin for any point
    load(MODELS / "0.2.0/unlabelled.safetensors").save(tmp_path / "again")
    model = load(tmp_path / "again")
    with pytest.warns(gpubof.ResultWarning, match="1 of 1 images have no points"):
        assert not model.transform([strip]).any()
    assert model.fit(inputs_for(model, [0])).transform([strip]).any()


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_models_have_every_stage_and_kernel(release):
    models = [load(path, trusted=TRUSTED) for path in (MODELS / release).glob("*.safetensors")]
    used = {cls.__name__ for model in models for cls in classes_within(model)}
    used |= {type(model.selection_).__name__ for model in models}
    used |= {type(getattr(model.selection_, "model_", None)).__name__ for model in models}
    names = """DenseSIFT DoGSIFT HessianSIFT SURF CNN Precomputed TwoStepPCA IttiKoch KeepAll IKS
        Random Saliency Chain Strongest Supervised FlatRandom Histogram Soft LLC VLAD Fisher
        NaiveBayes AboveQuantile NearestMean"""
    assert used >= set(names.split())
    svms = [model.classifier_ for model in models if isinstance(model.classifier, gpubof.SVM)]
    assert {svm.kernel for svm in svms} == {"linear", "gaussian", "htrbf", "intersection", "chi2"}
    assert {svm.solver_ for svm in svms} == {"dual", "primal"}
    assert len({type(svm.support_) for svm in svms if svm.kernel != "linear"}) == 2
    assert any(hasattr(svm, "centre_") for svm in svms) == (release != "0.1.0")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(MODELS.glob("*.safetensors")), ids=lambda path: path.stem)
def test_an_early_model_gives_the_scores_that_it_gave(path, device, backend):
    model, images = load(path, device, backend), [picture(kind, 77) for kind in KINDS]
    if isinstance(model.features, Precomputed):
        images = DenseSIFT(step=8).extract(Images.of([*map(read_image, images)]))
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(model.decision_function(images), expected, rtol=0.01, atol=0.03)
    assert model.predict(images).tolist() == [KINDS[at] for at in np.argmax(expected, 1)]


@pytest.mark.parametrize("folder", sorted(RESULTS.iterdir()), ids=lambda path: path.name)
def test_a_sweep_gives_the_table_that_it_gave(folder):
    records = results_records(Sweep.read(folder))
    for record, row in zip(records, rows_of(folder / "results.csv"), strict=True):
        for key, text in row.items():
            if isinstance(value := record.get(key), float | int):
                assert value == pytest.approx(float(text), abs=1e-6), key
            else:
                assert (value or "") == text, key


def test_an_early_sweep_gives_the_confusions_that_it_gave():
    sweep = Sweep.read(RESULTS / "format_1")
    counts = Confusion.of(sweep.runs).counts
    assert (counts.total(), sum(counts[name, name] for name in sweep.runs[0].classes)) == (15, 13)


@pytest.mark.parametrize("job", JOBS, ids=lambda path: f"{path.parent.name}-{path.name}")
class TestAStoredJob:
    @pytest.fixture(autouse=True)
    def pictures(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        write_pictures(Path("pictures"))

    def test_its_model_predicts_what_it_recorded(self, job):
        recorded = rows_of(job / "predictions.csv")
        paths = [f"pictures/{row['path']}" for row in recorded]
        lines = command("predict", job / "model.safetensors", *paths).stdout.splitlines()[1:]
        for line, row in zip(lines, recorded, strict=True):
            _, label, score = line.split(",")
            assert label == row["predicted"]
            assert float(score) == pytest.approx(float(row["score"]), abs=0.01)

    def test_its_inputs_are_recognised_so_that_a_sweep_can_resume(self, job):
        result = json.loads((job / "result.json").read_text())
        today, root = build_job(result["config"]), Path("pictures")
        engine = engine_of(today.model)
        split = today.protocol.apply(today.data.items(root, None, engine.extractor.suffixes))
        evaluation = Evaluation(engine, root, today.protocol, engine.context(), cache=False)
        assert evaluation.identify(split) == result["data"]["inputs_id"]
