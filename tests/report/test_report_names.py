"""What a report calls its rows, how it groups and orders them, and what it says was scored."""

import re

import pytest
from support import command, rows_of
from written_results import (
    IKS,
    about,
    contents,
    without_plots,
    words_in,
    write_result,
    write_scored,
)

from gpubof.cli.settings import compose
from gpubof.report.figures import shorten_all
from gpubof.report.formats import as_latex, as_markdown
from gpubof.report.paths import path_remover, short_paths
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, results_table, run_records, terminal_text

UNSCORED = {"accuracy": None, "mean_class_accuracy": None, "per_class": {}}


def columns(folder):
    table = results_table(Sweep.read(folder))
    return dict(zip(table.header, map(list, zip(*table.rows, strict=True)), strict=True))


@pytest.fixture(scope="module")
def recipes():
    return {name: compose([f"experiment={name}"]) for name in ("fast", "accurate", "cnn")}


@pytest.mark.parametrize("recorded", [True, False])
def test_a_recipe_goes_by_its_name(tmp_path, recipes, recorded):
    for name, config in {**recipes, None: compose([])}.items():
        choices = {"choices": {"experiment": name}} if recorded else {}
        write_result(tmp_path / str(name), base=config, **choices)
    table = columns(tmp_path)
    assert [*table] == [
        *("#", "experiment", "test accuracy %", "test per class %"),
        *("runs", "points kept", "seconds"),
    ]
    assert table["experiment"] == ["default", "accurate", "cnn", "fast"]


def test_a_name_never_hides_a_setting_that_was_changed(tmp_path, recipes):
    write_result(tmp_path / "0", {"classifier.C": 1}, recipes["accurate"])
    write_result(tmp_path / "1", base=recipes["fast"])
    assert columns(tmp_path)["classifier.C"] == ["1", "10"]
    write_result(tmp_path / "2", {"selection.keep": 0.5}, recipes["fast"])
    assert columns(tmp_path)["experiment"] == ["accurate", "custom", "fast"]


def test_results_come_before_a_crowd_of_settings_in_plain_words(tmp_path):
    changes = {"selection": IKS, "vocabulary.size": 8, "encoding.levels": 1, "classifier.C": 1}
    changes |= {f"features.{letter}": letter * 40 for letter in "xyz"}
    write_result(tmp_path / "0", {f"features.{letter}": "" for letter in "xyz"})
    write_result(tmp_path / "1", changes | {"split.test": 5, "data.max_side": None})
    table = columns(tmp_path)
    assert [*table].index("test accuracy %") == 5 < [*table].index("features.z")
    assert (table["selection"], table["split.test"]) == (["IKS", "none"], ["5", "the rest"])
    assert (table["data.max_side"], table["vocabulary.size"]) == (["none", "300"], ["8", "default"])
    sweep = Sweep.read(tmp_path)
    assert not re.search("KeepAll|null", str([results_records(sweep), run_records(sweep)]))


def test_data_sets_are_grouped_in_the_sweeps_order_with_a_best_each(tmp_path):
    jobs = [(9, "zoo", 0.2), (9, "air", 0.9), (3, "zoo", 0.3), (3, "air", 0.8)]
    for number, (size, name, rate) in enumerate(jobs):
        settings = {"vocabulary.size": size, "data.root": f"/d/{name}", "split.train": len(name)}
        write_result(
            tmp_path / f"{size}{name}", settings, mean_class_accuracy=rate, job_number=number
        )
    table = columns(tmp_path)
    assert (table["data"], table["vocabulary.size"]) == (["zoo"] * 2 + ["air"] * 2, ["9", "3"] * 2)
    printed = results_table(Sweep.read(tmp_path))
    markdown, latex = as_markdown(printed), as_latex(printed)
    assert re.findall(r"\*\*(.0.00)\*\* \| +1", markdown) == ["30.00", "90.00"]
    assert re.findall(r"textbf\{(.0.00)\} & +1", latex) == ["30.00", "90.00"]
    assert re.search(r"\\hline\n 3 +& air", latex)


def test_other_classes_of_one_folder_are_another_data_set(tmp_path):
    for number, classes in enumerate([None, ["a", "b"]]):
        write_result(tmp_path / str(number), {"data.root": "/d/zoo", "data.classes": classes})
    assert columns(tmp_path)["data"] == ["zoo", "zoo (classes=[a, b])"]


@pytest.mark.parametrize(("part", "word"), [("val", "val"), ("folds", "CV|cross-valid")])
def test_everything_says_which_part_was_scored(tmp_path, monkeypatch, part, word):
    figures, rows = without_plots(monkeypatch), [("0.png", "a", "b", 1), ("1.png", "b", "b", 1)]
    for size in (4, 8):
        write_scored(
            tmp_path / f"s/{size}", rows, {"vocabulary.size": size}, data=about(scored=part)
        )
    options = "--rows", "size", "--baseline", "size=4", "-o", tmp_path / "out"
    texts = {"terminal": command("report", tmp_path / "s", *options).stdout}
    for name, content in contents(tmp_path / "out").items():
        if name.endswith((".md", ".tex", ".html")):
            texts[name] = re.sub(r"(?m)^%.*|data:image[^\"]*", "", content.decode())
        elif name.endswith(".csv"):
            assert part in content.decode(), name
    texts |= {name: words_in(figure) for name, figure in figures.items()}
    assert len(texts) == 15
    for name, text in texts.items():
        assert re.search(word, text) and not re.search("test (images|acc|per|mean)", text), name
        assert not re.search("KeepAll|null", text), name


def test_parts_are_neither_averaged_nor_ranked_together(tmp_path):
    for seed, (part, rate) in enumerate([("test", 0.2), ("val", 0.9)]):
        write_result(
            tmp_path / part, {"seed": seed}, mean_class_accuracy=rate, data=about(scored=part)
        )
    write_result(tmp_path / "all", {"seed": 2}, data=about(scored="none"), **UNSCORED)
    table = columns(tmp_path)
    assert table["scored"] == ["nothing", "test", "val"]
    assert table["per class %"] == ["", "20.00", "90.00"]
    assert not results_table(Sweep.read(tmp_path)).bold


def test_folds_give_their_spread_even_if_seeds_change_their_sizes(tmp_path):
    folds = [{"accuracy": 0.5, "mean_class_accuracy": rate} for rate in (0.3, 0.4, 0.5)]
    for seed in range(2):
        data, images = about(scored="folds", pictures_id="1"), {"train": 9 + seed, "test": 9}
        write_result(tmp_path / str(seed), {"seed": seed}, folds=folds, data=data, images=images)
    table = columns(tmp_path)
    assert (table["CV per class %"], table["fold sd"]) == (["40.00 ± 0.00"], ["10.00"])


def test_a_run_that_scored_nothing_has_a_report(tmp_path, monkeypatch):
    figures = without_plots(monkeypatch)
    write_scored(tmp_path / "0", [], data=about(scored="none", classes=[]), **UNSCORED)
    done = command("report", tmp_path)
    assert done.returncode == 0 and "nothing scored" in done.stdout
    assert [*figures] == ["stage_times"] and "No score" in (tmp_path / "report.html").read_text()
    [row] = rows_of(tmp_path / "results.csv")
    assert (row["status"], row["accuracy"], row["scored"]) == ("ok", "", "none")
    assert "--rows needs scores" in command("report", tmp_path, "--rows", "data").stderr


def test_several_labels_are_ranked_by_mean_average_precision(tmp_path):
    for size, (exact, mean) in enumerate([(0.9, 0.6), (0.1, 0.7)]):
        write_result(
            tmp_path / str(size), {"vocabulary.size": size}, data=about(separator=";"),
            multi_label=True, accuracy=exact, mean_class_accuracy=None, mean_average_precision=mean,
        )  # fmt: skip
    assert columns(tmp_path)["test mAP %"] == ["60.00", "70.00"]
    assert "Best mean average precision: row 2" in terminal_text(Sweep.read(tmp_path))
    assert "Best accuracy: row 1" in terminal_text(Sweep.read(tmp_path, "accuracy"))


def test_nothing_for_sharing_has_an_absolute_path(tmp_path, monkeypatch):
    figures, home = without_plots(monkeypatch), "/home/ann lee"
    for name in ("one", "two"):
        root, rule = f"{home}/{name}/zoo", {"_target_": "my.Mask", "file": f"{home}/{name}/m.png"}
        settings = {"data.root": root, "selection.rules": [rule], "split.file": f"{home}/s.csv"}
        write_scored(
            tmp_path / "s" / name, [(f"{root}/a/0.png", "a", "b", 1)], settings,
            data=about(root=root), warnings=[f"skipped {root}/a/1.png", "see /home/ann/x.log"],
        )  # fmt: skip
    write_result(tmp_path / "s/bad", status="failed", error=f"{tmp_path}/s/bad: no room")
    assert command("report", tmp_path / "s", "-o", tmp_path / "out").returncode == 0
    texts = [text.decode("latin-1") for text in contents(tmp_path / "out").values()]
    for text in [*texts, *map(words_in, figures.values())]:
        assert not re.search(f"/home|ann lee|ann/|{tmp_path.name}", text)
    assert columns(tmp_path / "s")["data"] == ["one/zoo", "two/zoo", "demo"]
    assert "skipped one/zoo/a/1.png" in (tmp_path / "out/report.html").read_text("utf-8")


def test_short_paths_stay_distinct_and_other_text_stays():
    short = short_paths(["/a/b", "/c/a/b", "b", "C:\\me\\d", "~/e/f"])
    assert short == {"/a/b": "…/a/b", "/c/a/b": "c/a/b", "C:\\me\\d": "d", "~/e/f": "f"}
    text = "<b>x</b><i>y</i> a/b/c 1/2 https://example.org/a/b and/or"
    assert path_remover(short)(text) == text


def test_labels_that_differ_are_never_cut_until_they_are_alike():
    names = [f"{'a' * 40} {middle} {'z' * 40}" for middle in ("one", "two", "x" * 99, "x" * 98)]
    labels = shorten_all(names, 30)
    assert len({*labels}) == 4 and max(map(len, labels)) < 36
    assert "one" in labels[0] and "two" in labels[1]


@pytest.mark.slow
def test_real_folds_and_unscored_jobs_keep_their_order_and_need_no_letters(folder, tmp_path):
    common = "-m", f"hydra.sweep.dir={tmp_path}", f"data.root={folder}", "experiment=fast"
    command(*common, "vocabulary.size=8,4", "seed=0,1", "split.folds=2")
    command(*common, "vocabulary.size=4", "split.train=all", "classifier=linear_svm,none")
    table = columns(tmp_path)
    found = zip(table["scored"], table["vocabulary.size"], table["runs"], strict=True)
    folded = [row[1:] for row in found if row[0] == "cross-validation"]
    assert folded == [("8", "2"), ("4", "2")] and table["scored"].count("nothing") == 2
    assert {*table["experiment"]} == {"fast"} and "inputs" not in table
