"""Keys that only some options have, stages of another class, optimisers and the list of keys."""

import re

import pytest
from omegaconf import OmegaConf
from support import REPOSITORY, SMALL, command, results_of

from gpubof import SURF
from gpubof.cli.settings import build_model, compose

OPTUNA = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=1"


def sweep(output, root, *overrides):
    return command("-m", f"hydra.sweep.dir={output}", f"data.root={root}", *SMALL, *overrides)


def in_order(output):
    return sorted(results_of(output).values(), key=lambda result: result["job_number"])


@pytest.mark.parametrize(
    "launcher",
    [
        "basic",
        pytest.param("parallel", marks=pytest.mark.slow),
        pytest.param("submitit_local", marks=pytest.mark.slow),
    ],
)
def test_a_key_applies_to_the_options_that_have_it(folder, tmp_path, launcher):
    keys = "selection=none,iks", "selection.threshold=0.5,0.6", f"hydra/launcher={launcher}"
    done = sweep(tmp_path, folder, *keys, "classifier._target_=gpubof.NaiveBayes")
    assert done.returncode == 0, done.stderr
    results = in_order(tmp_path)
    assert [result["job_number"] for result in results] == [0, 1, 2]
    assert [r["config"]["selection"].get("threshold") for r in results] == [None, 0.5, 0.6]
    assert [r["choices"]["selection"] for r in results] == ["none", "iks", "iks"]
    assert all("classifier" not in result["choices"] for result in results)


@pytest.mark.parametrize(
    ("keys", "jobs"),
    [
        ("selection=none,iks,random selection.threshold=0.5 selection.keep=0.1,0.2", 4),
        ("experiment=fast,accurate selection.keep=0.1,0.2 seed=0,1", 6),
        ("classifier=none,linear_svm classifier.C=1,2 hydra.sweeper.max_batch_size=1", 3),
        ("selection=none,chain selection.rules.0.keep=0.1,0.2", 3),
    ],
)
def test_jobs_that_come_out_alike_run_once(tmp_path, monkeypatch, keys, jobs):
    seen = []
    monkeypatch.setattr("gpubof.cli.app._run", lambda config, *_: seen.append(config))
    assert sweep(tmp_path, tmp_path, *keys.split()).returncode == 0
    assert len(seen) == len({*map(OmegaConf.to_yaml, seen)}) == jobs


@pytest.mark.parametrize("values", ["1", "1,2"])
def test_a_key_that_no_option_has_is_refused(folder, tmp_path, values):
    done = sweep(tmp_path, folder, "selection=none,iks", f"selection.keep={values}")
    assert "there is no setting selection.keep" in done.stderr
    assert not results_of(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        ["features._target_=gpubof.SURF", "features.max_points=9"],
        ["+features.max_points=9", "features._target_=gpubof.SURF", "experiment=accurate"],
        ["features={_target_: gpubof.SURF, max_points: 9}"],
    ],
)
def test_another_class_inherits_no_keys(keys):
    settings = compose(keys)
    assert settings["features"] == {"_target_": "gpubof.SURF", "max_points": 9}
    assert build_model(settings).features.get_params() == SURF(max_points=9).get_params()


@pytest.mark.parametrize("stage", ["vocabulary", "encoding", "classifier"])
def test_that_holds_for_every_stage(stage):
    assert compose([f"{stage}._target_=own.Stage"])[stage] == {"_target_": "own.Stage"}
    default = compose([])[stage]
    assert compose([f"{stage}._target_={default['_target_']}"])[stage] == default


def test_nor_does_the_class_in_an_experiments_file(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\nfeatures: {_target_: gpubof.SURF, upright: false}\n"
    (tmp_path / "experiment/own.yaml").write_text(text)
    done = command("experiment=own", "--config-dir", tmp_path, "--cfg", "job")
    assert OmegaConf.create(done.stdout).features == {"_target_": "gpubof.SURF", "upright": False}


def test_help_lists_every_key_of_every_option():
    general, *options = re.split(
        r"\n\n(?=\w+=\w+[,\n])", command("--help").stdout.partition("== Settings")[2]
    )
    listed = {text.split()[0]: re.findall(r"^  ([\w.]+)=", text, re.MULTILINE) for text in options}
    for group in ("features", "selection", "encoding", "classifier"):
        for file in (REPOSITORY / "conf" / group).glob("*.yaml"):
            keys = [key for key in OmegaConf.load(file) if key not in ("_target_", group)]
            assert listed[f"{group}={file.stem}"] == [f"{group}.{key}" for key in keys]
    for name, value in OmegaConf.load(REPOSITORY / "conf/config.yaml").items():
        keys = [f"{name}.{key}" for key in value] if OmegaConf.is_dict(value) else [name]
        if name not in ("defaults", "hydra"):
            assert all(f"\n{key}=" in general for key in keys if "_target_" not in key)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("seed=0", "split.val=0.2"),
        ("split.train=all", "split.folds=5"),
        ("split.val=null,2", "split.val=0.2"),
        ("split.val=2 hydra.sweeper.direction=minimize", "direction=maximize"),
        ("split.val=2 selection=none,iks selection.threshold=0.5,0.6", "selection=none has no"),
    ],
)
def test_an_optimiser_is_refused_before_any_job(folder, tmp_path, keys, advice):
    done = sweep(tmp_path, folder, *OPTUNA, "classifier.C=interval(1,9)", *keys.split())
    assert done.returncode == 1
    assert advice in done.stderr
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
def test_optuna_finds_the_highest_score_even_among_finished_jobs(folder, tmp_path):
    keys = *OPTUNA, "hydra.sweeper.sampler.seed=0", "split.val=2", "vocabulary.size=1,16"
    for again in (False, True):
        done = command("-m", f"hydra.sweep.dir={tmp_path}", f"data.root={folder}", *keys)
        assert done.returncode == 0, done.stderr
        scores = {
            r["config"]["vocabulary"]["size"]: r["mean_class_accuracy"] for r in in_order(tmp_path)
        }
        best = OmegaConf.load(tmp_path / "optimization_results.yaml")
        assert scores[1] < scores[16] == best.best_value
        assert best.best_params == {"vocabulary.size": 16}
        assert done.stdout.count("left as it is") == (4 if again else 2)
