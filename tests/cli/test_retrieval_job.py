"""`gpubof task=retrieval`."""

import json
import shutil

import numpy as np
import pytest
from scenes import view, write_scenes
from sklearn.metrics import average_precision_score
from support import command, refusal, results_of, rows_of
from written_results import without_plots

from gpubof import ImageIndex, list_pictures, recipes
from gpubof.cache.fingerprints import settings_of
from gpubof.channel import STAGES
from gpubof.cli.optimisers import require_validation
from gpubof.cli.settings import build_job, compose


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Three scenes of two pictures, a stranger in one of them, a distractor and a damaged file."""
    root = write_scenes(tmp_path_factory.mktemp("scenes"), scenes=3)
    write_scenes(root, scenes=1, views=1, first=3)
    view(9, 0).save(root / "scene0/stranger.png")
    (root / "scene3/bad.png").write_text("no picture")
    return root


def job(folder, *overrides):
    done = command("task=retrieval", f"hydra.run.dir={folder}", *overrides)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "result.json").read_text())


def described(index):
    engine = index.engine()
    channels = [[one.weight, one.max_side, *map(one.stage, STAGES)] for one in engine.channels]
    return settings_of([channels, engine.max_side, index.verify, index.expand])


def test_the_figures_are_scikit_learns_for_pythons_default_index(scenes, tmp_path):
    result = job(tmp_path, f"data.root={scenes}")
    assert (result["format"], result["task"]) == (3, "retrieval")
    assert result["images"] == {"indexed": 8, "queries": 7, "skipped": 1}
    assert all(result["seconds"][stage] > 0 for stage in ("vocabulary", "index", "search"))
    assert "bad.png" in result["warnings"][0]
    assert described(build_job(result["config"]).model) == described(ImageIndex())

    paths = [path for path in list_pictures(scenes) if "bad" not in path]
    index = ImageIndex(encoder=tmp_path / "model.safetensors").fit(paths)
    labels, precisions = np.array([path.split("/")[-2] for path in paths]), []
    for query, (ids, scores) in enumerate(zip(*index.search(paths[:-1], k=8), strict=True)):
        others = ids != query
        right = labels[ids[others]] == labels[query]
        precisions.append(average_precision_score(right, scores[others]))
    assert 0.7 < result["mean_average_precision"] == pytest.approx(np.mean(precisions))
    rows = rows_of(tmp_path / "predictions.csv")
    assert [float(row["average_precision"]) for row in rows] == pytest.approx(precisions, abs=1e-6)
    assert result["recall_at_1"] == np.mean([row["label"] == row["predicted"] for row in rows]) < 1


def test_the_accurate_recipe_is_the_same_as_a_file_and_as_a_function():
    settings = compose(["experiment=retrieval_accurate"])
    assert described(build_job(settings).model) == described(recipes.retrieval_accurate())
    require_validation(settings)  # an optimiser may tune it


@pytest.mark.slow
@pytest.mark.parametrize(
    "key",
    ["split.train=3", "classifier=chi2_svm", "mirror=true", "+search.depth=2", "experiment=fast"],
)
def test_keys_that_mean_nothing_are_refused(tmp_path, key):
    assert key.strip("+").partition("=")[0] in refusal(tmp_path, "task=retrieval", key)


@pytest.mark.slow
def test_other_stages_and_named_data_keep_what_applies():
    def channel(*overrides):
        return build_job(compose(["task=retrieval", *overrides])).model.engine().channels[0]

    assert channel("features=hessian_sift", "data=caltech101").features.upright is False
    assert channel("features=dense_sift", "encoding=vlad").features.step > 0
    assert compose(["task=classification"]) == compose([])


@pytest.mark.slow
@pytest.mark.parametrize(("scenes", "views"), [(1, 3), (3, 1)])
def test_data_without_a_question_is_refused(tmp_path, scenes, views):
    root = write_scenes(tmp_path / "data", scenes, views)
    assert "scene" in refusal(tmp_path / "run", "task=retrieval", f"data.root={root}")


@pytest.mark.slow
def test_a_sweep_shares_words_resumes_and_mixes_tasks(scenes, tmp_path, monkeypatch):
    root, sweep = shutil.copytree(scenes, tmp_path / "data"), tmp_path / "sweep"
    shutil.rmtree(root / "scene3")
    common = "-m", f"data.root={root}", f"hydra.sweep.dir={sweep}", "vocabulary.size=32"
    assert command(*common, "task=retrieval", "search.verify=0,50").returncode == 0
    first = results_of(sweep)
    assert sorted(result["cached"] for result in first.values()) == [[], ["vocabulary"]]

    done = command(*common, "task=classification,retrieval")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("left as it is") == 1
    assert (len(results_of(sweep)), results_of(sweep) | first) == (3, results_of(sweep))
    figures = without_plots(monkeypatch)
    assert command("report", sweep).returncode == 0
    assert {name.partition("_")[0] for name in figures} >= {"recall", "confusion"}
    assert [row["scored"] for row in rows_of(sweep / "results.csv")].count("queries") == 2

    again = job(tmp_path / "again", f"data.root={root}", "vocabulary.size=32")
    assert "search" in again["cached"]
    assert again["recall_at_5"] in [result["recall_at_5"] for result in first.values()]
