"""Reports of retrieval jobs, from results whose figures are known."""

import json

import pytest
from scipy.stats import binomtest
from support import command, rows_of
from written_results import DEFAULTS, about, without_plots, write_result

from gpubof.cli.settings import compose
from gpubof.report.significance import compare
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_table
from gpubof.runtime.files import write_csv

COLUMNS = "path label predicted score average_precision first first_right first_right_rank"


def write_search(folder, verify, ranks):
    """Two queries a scene, whose one right answer has the scene's rank."""
    rows = [
        (f"<b>{scene}/{n}.png", f"={scene}", "", 1, 1 / rank, "x.png", "y.png", rank)
        for scene, rank in enumerate(ranks)
        for n in range(2)
    ]
    write_result(
        folder,
        {"task": "retrieval", "search": {"verify": verify}, "classifier": None},
        DEFAULTS,
        format=3,
        task="retrieval",
        mean_average_precision=sum(1 / rank for rank in ranks) / len(ranks),
        **{f"recall_at_{k}": sum(rank <= k for rank in ranks) / len(ranks) for k in (1, 5, 10)},
        images={"indexed": 20, "queries": len(rows), "skipped": 0},
        data=about(scored="queries"),
    )
    write_csv(folder / "predictions.csv", COLUMNS.split(), rows)


@pytest.fixture
def sweep(tmp_path):
    write_search(tmp_path / "a", 0, [2, 2, 4, 1, 10])
    write_search(tmp_path / "b", 20, [1, 1, 1, 1, 5])
    return tmp_path


def test_tasks_are_ranked_apart_and_differ_in_one_column(sweep):
    write_result(sweep / "c")
    table = results_table(Sweep.read(sweep))
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    assert table.header[:3] == ["#", "scored", "search.verify"]
    assert [(row["scored"], row["mAP %"], row["R@5 %"], row["accuracy %"]) for row in rows] == [
        ("retrieval", "47.00", "80.00", ""),
        ("retrieval", "84.00", "100.00", ""),
        ("test", "", "", "50.00"),
    ]
    assert "20 pictures, 10 of them queries. Best mean average precision: row 2" in table.notes[0]


@pytest.mark.slow
def test_retrievals_defaults_and_its_recipe_go_by_their_names(sweep):
    result = json.loads((sweep / "a/result.json").read_text())
    for folder, group, option in (
        ("a", "task", "retrieval"),
        ("b", "experiment", "retrieval_accurate"),
    ):
        changed = {"config": compose([f"{group}={option}"]), "choices": {group: option}}
        (sweep / folder / "result.json").write_text(json.dumps(result | changed))
    table = results_table(Sweep.read(sweep))
    assert table.header[:3] == ["#", "experiment", "mAP %"]
    assert [row[1] for row in table.rows] == ["default", "retrieval_accurate"]


def test_the_queries_of_a_scene_count_once_against_a_baseline(sweep):
    [found] = compare(Sweep.read(sweep), ["verify=0"])
    assert (found.rate, found.pairs) == ("mean_average_precision", 5)
    assert (found.difference, found.p) == pytest.approx((0.37, binomtest(4, 4).pvalue))


def test_the_page_has_the_hardest_queries_and_the_curve_of_recall(sweep, monkeypatch):
    figures = without_plots(monkeypatch)
    done = command("report", sweep, "--metric", "recall_at_1")
    assert done.returncode == 0, done.stderr
    assert figures["recall"].axes[0].lines[0].get_xydata().tolist() == [
        [1, 80],
        [5, 100],
        [19, 100],
    ]
    first = rows_of(sweep / "queries.csv")[0]
    assert (first["scene"], first["first_right_rank"]) == ("'=4", "5")
    page = (sweep / "report.html").read_text()
    assert page.count("First right answer at rank 5") == 2
    assert "&lt;b&gt;4/0.png" in page
    assert "<b>" not in page
