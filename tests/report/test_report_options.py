"""Pivots, paired tests, curves and classes, against SciPy and scikit-learn where they can be."""

import itertools
import re

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support
from support import command, rows_of
from written_results import IKS, about, without_plots, write_result, write_scored

from gpubof.report.classes import class_records, details_of
from gpubof.report.curves import lines_of
from gpubof.report.significance import compare
from gpubof.report.sweep import Sweep

RULES = {"none": {}, "iks": {"selection": IKS}}


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    return without_plots(monkeypatch)


@pytest.fixture
def rates(tmp_path):
    """Two data sets, rules and sizes on four splits. Each job's rate, by those four."""
    found, generator = {}, np.random.default_rng(0)
    for job in itertools.product(["air", "zoo"], RULES, [8, 64], range(4)):
        data, rule, size, seed = job
        found[job] = 0.1 * seed + 0.2 * (rule == "none") + size / 500 + 0.05 * generator.random()
        write_result(
            tmp_path / "-".join(map(str, job)),
            {"data.name": data, "vocabulary.size": size, "seed": seed, **RULES[rule]},
            mean_class_accuracy=found[job],
            data=about(split_id=f"{data}{seed}"),
        )
    return {job[:3]: np.array([found[*job[:3], seed] for seed in range(4)]) for job in found}


def test_a_pivot_holds_means_and_deviations_with_the_best_in_bold(tmp_path, rates):
    done = command("report", tmp_path, "--rows", "selection,vocabulary.size", "--columns", "data")
    assert done.stdout.startswith("Mean per-class accuracy (%) on the test images\n")
    lines = (tmp_path / "pivot.md").read_text("utf-8").splitlines()[4:8]
    sides = itertools.product(RULES, [8, 64])
    for line, record, side in zip(lines, rows_of(tmp_path / "pivot.csv"), sides, strict=True):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        assert [cells[0].lower(), int(cells[1])] == [*side]
        for cell, data in zip(cells[2:], ["air", "zoo"], strict=True):
            own, mark = rates[data, *side], "**" * (side == ("none", 64))
            assert cell == f"{mark}{100 * own.mean():.2f} ± {100 * own.std(ddof=1):.2f}{mark}"
            written = record[f"{data} test mean_class_accuracy"]
            assert float(written) == pytest.approx(own.mean(), abs=1e-6)
    assert (tmp_path / "pivot.tex").read_text("utf-8").count(r"\textbf") == 2


def test_the_t_test_is_scipys_against_the_baseline_with_the_same_other_settings(tmp_path, rates):
    done = command("report", tmp_path, "--baseline", "selection=none", "--columns", "size")
    assert done.stdout.count("paired t-test, 4 splits") == 4 == done.stdout.count(" †")
    for row in rows_of(tmp_path / "significance.csv"):
        ours, theirs = (rates[row["data"], r, int(row["vocabulary.size"])] for r in ("iks", "none"))
        assert float(row["p"]) == pytest.approx(stats.ttest_rel(ours, theirs).pvalue, rel=1e-5)
        assert float(row["difference"]) == pytest.approx((ours - theirs).mean(), abs=1e-6)


def test_only_shared_splits_are_paired_and_repeats_count_once(tmp_path):
    jobs = {
        "none": [("a", 0.5), ("b", 0.6), ("b", 0.6), ("c", 0.8), ("d", 0.1)],
        "iks": [("c", 0.7), ("b", 0.3), ("b", 0.5), ("e", 0.9), ("a", 0.45)],
    }
    for rule, runs in jobs.items():
        for seed, (split, rate) in enumerate(runs):
            settings, data = {"seed": seed, **RULES[rule]}, about(split_id=split)
            write_result(tmp_path / f"{rule}{seed}", settings, mean_class_accuracy=rate, data=data)
    [found] = compare(Sweep.read(tmp_path), ["none"])
    expected = stats.ttest_rel([0.45, 0.4, 0.7], [0.5, 0.6, 0.8]).pvalue
    assert (found.pairs, found.p) == (3, pytest.approx(expected))


def guesses(right, first=0):
    return [(f"{first + at}.png", "a", "a" if hit else "b", 1) for at, hit in enumerate(right)]


@pytest.mark.parametrize(("seeds", "name"), [(1, "McNemar's exact test"), (3, "sign test")])
def test_one_split_is_paired_by_image(tmp_path, seeds, name):
    right = np.random.default_rng(0).random((2, seeds, 80)) < [[[0.8]], [[0.6]]]
    for (side, rule), seed in itertools.product(enumerate(RULES), range(seeds)):
        rows = guesses(right[side, seed])[:: 1 - 2 * side]  # their order must not matter
        write_scored(tmp_path / f"{rule}{seed}", rows, {"seed": seed, **RULES[rule]})
    [found], gain = compare(Sweep.read(tmp_path), ["1"]), right[1].sum(0) - right[0].sum(0)
    assert (found.test, found.pairs) == (name, 80)
    assert found.p == pytest.approx(stats.binomtest((gain > 0).sum(), (gain != 0).sum()).pvalue)
    assert found.difference == pytest.approx(right[1].mean() - right[0].mean())


@pytest.mark.parametrize(
    ("first", "pictures", "test", "p"),
    [
        (0, "1", "McNemar's exact test", 1),
        (1, "1", "not paired: other images", None),
        (0, "2", "not paired: other pictures", None),
    ],
)
def test_what_is_not_paired_gets_no_p(tmp_path, first, pictures, test, p):
    write_scored(tmp_path / "0", guesses([1, 0, 1]), data=about(pictures_id="1"))
    data = about(pictures_id=pictures, split_id="second")
    write_scored(tmp_path / "1", guesses([1, 0, 1], first), RULES["iks"], data=data)
    [found] = compare(Sweep.read(tmp_path), ["selection=none"])
    assert (found.test, found.p) == (test, p)


def test_where_narrows_the_report_and_a_swept_number_is_plotted(tmp_path, rates, figures):
    assert command("report", tmp_path, "--where", "data=zoo").returncode == 0
    assert {row["data"] for row in rows_of(tmp_path / "results.csv")} == {"zoo"}
    assert (tmp_path / "plots/accuracy_by_vocabulary_size.pdf").exists()
    [axes] = figures["accuracy_by_vocabulary_size"].axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["selection=none", "IKS"]
    for rule, drawn in zip(RULES, axes.containers, strict=True):
        expected = [(size, 100 * rates["zoo", rule, size].mean()) for size in (8, 64)]
        np.testing.assert_allclose(drawn[0].get_xydata(), expected)


def test_an_optimisers_trials_are_points_without_a_legend(tmp_path, figures):
    for trial in range(12):
        settings = {"classifier.C": 2 ** (trial + 1 / 3), "vocabulary.size": 8 + trial}
        write_result(tmp_path / str(trial), settings)
    assert "  1.25992 " in command("report", tmp_path).stdout
    [axes] = figures["accuracy_by_classifier_C"].axes
    assert (len(axes.containers), axes.get_legend(), axes.get_xscale()) == (12, None, "log")


def test_a_number_that_a_name_stands_for_can_be_plotted(tmp_path):
    write_result(tmp_path / "all", {"row": "all"})
    for threshold, levels in itertools.product([0.5, 0.6], [0, 2]):
        name, rule = f"iks_{threshold}_{levels}", IKS | {"threshold": threshold}
        write_result(tmp_path / name, {"row": name, "selection": rule, "encoding.levels": levels})
    sweep = Sweep.read(tmp_path)
    lines = lines_of(sweep, sweep.groups[0], "selection.threshold")
    assert {name: len(rows) for name, rows in lines.items()} == {
        "all": 1,
        "levels=0": 2,
        "levels=2": 2,
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--rows vocabulary.sise", "Did you mean vocabulary.size"),
        ("--rows selection --columns data", "differ in vocabulary.size"),
        ("--rows size --columns size", "in both"),
        ("--columns seed", "mean over its seeds"),
        ("--against selection", "swept numbers are: vocabulary.size"),
        ("--baseline selection=random", "selection=none, selection=IKS"),
        ("--baseline 9", "numbered 1 to 8"),
        ("--baseline seed=0", "with all its seeds"),
        ("--baseline data=zoo", "nothing to compare"),
        ("--where size=7", "vocabulary.size=8, vocabulary.size=64"),
        ("--where selection=none,threshold=0.6", "at once"),
    ],
)
def test_a_bad_option_names_its_cause_and_writes_nothing(tmp_path, rates, options, cause):
    done = command("report", tmp_path, *options.split())
    assert done.returncode == 1 and cause in done.stderr
    assert not (tmp_path / "results.csv").exists()


@pytest.mark.parametrize("multi_label", [False, True])
def test_precision_recall_and_f1_are_scikit_learns(tmp_path, multi_label):
    names, generator = np.array(["=a", "b|c", "d", "e"]), np.random.default_rng(0)
    if multi_label:
        true, seen = generator.random((2, 60, 4)) < 0.4
    else:
        true, seen = np.eye(4, dtype=bool)[generator.integers(4, size=(2, 60)) % [[4], [3]]]
    seen[:, 3] = False  # never predicted
    rows = [
        (f"{at}.png", ";".join(names[true[at]]), ";".join(names[seen[at]]), 1) for at in range(60)
    ]
    kind = {"multi_label": multi_label, "mean_average_precision": 0.5}
    for seed in range(2):
        half = rows[30 * seed :][:30]
        write_scored(tmp_path / str(seed), half, {"seed": seed}, data=about(separator=";"), **kind)
    records = class_records(*details_of(Sweep.read(tmp_path)))
    assert [record["class"] for record in records] == [*names]
    ours = [[record[key] for record in records] for key in ("precision", "recall", "f1", "support")]
    expected = precision_recall_fscore_support(true, seen, zero_division=np.nan)
    np.testing.assert_allclose(np.array(ours, float), expected)
    assert command("report", tmp_path).returncode == 0


def test_the_most_confident_mistakes_come_first_with_their_pictures(tmp_path):
    Image.new("RGB", (400, 300)).save(tmp_path / "there.png")
    rows = [("there.png", "a", "b", 0.2), ("right.png", "a", "a", 9), ("gone.png", "b", "a", 0.5)]
    write_scored(tmp_path / "s/0", rows, data=about(root=str(tmp_path)))
    write_scored(
        tmp_path / "s/1",
        [("there.png", "a", "b", 0.7)],
        {"seed": 1},
        data=about(root=str(tmp_path)),
    )
    assert command("report", tmp_path / "s").returncode == 0
    found = [(row["path"], row["score"]) for row in rows_of(tmp_path / "s/mistakes.csv")]
    assert found == [("there.png", "0.7"), ("gone.png", "0.5")]
    page = (tmp_path / "s/report.html").read_text("utf-8")
    there, gone = re.findall("(?s)<article>.*?</article>", page)[:2]
    assert "data:image/jpeg" in there and "gone.png cannot be read" in gone
    assert str(tmp_path) not in page


def test_numbers_that_lie_close_together_get_no_ticks_of_their_own(tmp_path, figures):
    costs = 1, 1.01, 5, 9
    for cost in costs:
        write_result(tmp_path / str(cost), {"classifier.C": cost})
    assert command("report", tmp_path).returncode == 0
    assert 1.01 not in figures["accuracy_by_classifier_C"].axes[0].get_xticks()


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_test_of_single_images_marks_no_mean_average_precision(tmp_path, figures, multi_label):
    kind = {"multi_label": multi_label, "mean_average_precision": 0.5, "data": about(separator=";")}
    for right, rule in enumerate(RULES):
        write_scored(tmp_path / rule, guesses([right] * 30), RULES[rule], **kind)
    options = "--rows", "selection", "--baseline", "selection=none"
    assert command("report", tmp_path, *options).returncode == 0
    assert ("†" in (tmp_path / "pivot.md").read_text()) != multi_label
