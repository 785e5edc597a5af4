"""Tables, files and the page, from written-out results whose figures are known."""

import json
import os
import shutil
import statistics

import pytest
from PIL import Image
from support import command, python, rows_of, run, write_folder
from written_results import without_plots, words_in, write_result

from gpubof.report.confusion import Confusion
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, terminal_text

AWKWARD = ["<b>x<b>", "=1+1", "$a_{é|$"]


def records(folder):
    return results_records(Sweep.read(folder))


def sweep_table(folder):
    return terminal_text(Sweep.read(folder))


def test_seeds_fold_and_only_varying_settings_are_columns(tmp_path):
    rates = [0.50, 0.53, 0.59]
    for size in (1024, 64):
        for seed, rate in enumerate(rates):
            settings = {"seed": seed, "vocabulary.size": size}
            write_result(tmp_path / f"{size} {seed}", settings, accuracy=rate + size / 1e4)
    small, large = records(tmp_path)
    assert [key for key in small if "." in key or key == "seed"] == ["vocabulary.size"]
    assert (small["vocabulary.size"], large["vocabulary.size"], small["runs"]) == ("64", "1024", 3)
    assert small["accuracy"] == pytest.approx(0.5464)
    assert small["accuracy_sd"] == pytest.approx(statistics.stdev(rates))
    assert "54.64 ± 4.58" in sweep_table(tmp_path)


def test_a_setting_that_one_run_adds_keeps_the_runs_apart(tmp_path):
    write_result(tmp_path / "0")
    write_result(tmp_path / "1", {"classifier.extra": 3})
    assert [row["classifier.extra"] for row in records(tmp_path)] == ["", "3"]


def test_a_key_that_an_older_result_lacks_counts_as_the_default(tmp_path):
    write_result(tmp_path / "new")
    write_result(tmp_path / "other", {"features.root": False, "data.max_side": 99})
    old = write_result(tmp_path / "old", {"seed": 1})
    del old["config"]["features"]["root"], old["config"]["data"]["max_side"]
    (tmp_path / "old/result.json").write_text(json.dumps(old))
    rows = [(row["data.max_side"], row["features.root"], row["runs"]) for row in records(tmp_path)]
    assert rows == [("99", "false", 1), ("300", "true", 2)]


def test_a_sweep_beside_a_single_run_shows_every_run_and_no_other_folder(tmp_path):
    write_result(tmp_path / "out", {"classifier.C": 1})
    write_result(tmp_path / "out/job", {"classifier.C": 2})
    write_result(tmp_path / "out/root=/deep", {"classifier.C": 3})
    (tmp_path / "out/multirun.yaml").touch()
    (tmp_path / "out/notes").mkdir()
    (tmp_path / "out/job/failure.json").write_text('{"mine": 1}')
    assert [row["classifier.C"] for row in records(tmp_path / "out")] == ["1", "2", "3"]


def test_bad_jobs_become_rows_with_their_reasons(tmp_path):
    write_result(tmp_path / "root=" / "deep" / "good")
    write_result(tmp_path / "failed", {"vocabulary": 7}, status="failed", error="no\nroom \x1b[2J")
    write_result(tmp_path / "odd", status="failed", error="odd", config=[1])
    write_result(tmp_path / "nan", accuracy=float("nan"))
    write_result(tmp_path / "types", seconds="slow")
    write_result(tmp_path / "newer", format=99)
    write_result(tmp_path / "cut")
    (tmp_path / "cut" / "result.json").write_text('{"form')
    (tmp_path / "killed").mkdir()
    (tmp_path / ".submitit").mkdir()
    assert [row["status"] for row in records(tmp_path)] == ["ok"] + ["failed"] * 7
    text = sweep_table(tmp_path)
    for reason in ("failed: no room ?[2J", "killed has no result.json", "upgrade", "cut/result"):
        assert reason in text


def test_a_sweep_of_failures_still_gets_its_files(tmp_path):
    write_result(tmp_path / "0", status="failed", error="=no | words")
    for _ in range(2):  # the first report's own folder must not pass for a job
        assert command("report", tmp_path).returncode == 0
    assert [row["error"] for row in rows_of(tmp_path / "results.csv")] == ["failed: =no | words"]
    assert "=no | words" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_folder_without_results_is_refused(tmp_path, name):
    done = command("report", tmp_path / name)
    assert done.returncode == 1 and str(tmp_path) in done.stderr
    assert not list(tmp_path.iterdir())


def test_cached_times_and_other_machines_are_marked(tmp_path):
    write_result(tmp_path / "0", {"classifier.C": 1}, cached=["vocabulary"])
    write_result(tmp_path / "1", threads=8)
    text = sweep_table(tmp_path)
    assert text.count("5.00*") == 1 and "cache (vocabulary)" in text
    assert "cannot be compared" in text and "threads=8" in text


def test_unlike_runs_are_never_averaged(tmp_path):
    data = {"root": "nowhere", "classes": ["a", "b"], "split_id": "first", "pictures_id": "123"}
    changes = [
        {"versions": {"gpubof": "0.1.0"}},
        {"versions": {"gpubof": "0.2.0"}},
        {"computation": 3, "data": data | {"pictures_id": "456"}},
        {"computation": 3, "data": data | {"code_id": "789"}},
        {"computation": 3, "data": data},
        {"computation": 3, "data": data},
    ]
    for seed, change in enumerate(changes):
        write_result(tmp_path / str(seed), {"seed": seed}, **change)
        os.utime(tmp_path / str(seed) / "result.json", (seed, seed))
    assert [f"{row['runs']}{row['inputs']}" for row in records(tmp_path)] == [
        "1A",
        "1B",
        "1C",
        "1D",
        "2E",
    ]
    assert "Inputs C: pictures 456, 2 classes, computation 3." in sweep_table(tmp_path)


def test_a_caution_stands_wherever_the_figure_does(tmp_path, monkeypatch):
    images = {"train": 100, "test": 1, "skipped": 2}
    write_result(tmp_path / "0", {"classifier.C": 1}, accuracy=0.3)
    write_result(tmp_path / "1", mean_class_accuracy=0.9, images=images)
    older = {"warnings": ["the SVM has not converged for 1 of 2 classes"]}
    write_result(tmp_path / "2", {"seed": 1}, mean_class_accuracy=0.9, images=images, **older)
    (tmp_path / "1/predictions.csv").write_text("path,label,predicted,score\nx.png,a,b,1")
    figures = without_plots(monkeypatch)
    terminal = command("report", tmp_path).stdout
    caution = "2 pictures skipped; not converged in 1 of 2 runs"
    tables = (tmp_path / name for name in ("results.md", "results.tex", "report.html"))
    for text in (terminal, *(table.read_text("utf-8") for table in tables)):
        assert caution in text and "! 90.00" in text and "! 50.00" in text
        assert "30.00" in text and "! 30.00" not in text
    assert [row["caution"] for row in rows_of(tmp_path / "results.csv")] == ["", caution]
    assert rows_of(tmp_path / "runs.csv")[2]["caution"] == "not converged; 2 pictures skipped"
    assert len(figures) == 5 and all("not converged" in words_in(f) for f in figures.values())


def test_confusion_counts_and_ranks_mistakes(tmp_path):
    write_result(tmp_path / "0", images={"train": 1, "test": 6})
    write_result(tmp_path / "1", {"seed": 1})  # has no predictions
    pairs = ["a,a", "a,a", "a,'=b", "a,'=b", "a,a", "'=b,a"]
    lines = ["path,label,predicted,score", *(f"'={n}.png,{p},1" for n, p in enumerate(pairs))]
    (tmp_path / "0" / "predictions.csv").write_text("\n".join(lines))
    confusion = Confusion.of(Sweep.read(tmp_path).runs)
    assert confusion.matrix(["a", "=b"]).tolist() == [[0.6, 0.4], [1, 0]]
    assert confusion.worst_pairs(5) == [("=b", "a"), ("a", "=b")]
    assert confusion.pictures["a", "=b"] == ["nowhere/=2.png", "nowhere/=3.png"]
    assert len(confusion.problems) == 1


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The report of a real run and a failed one, full of text that could pass for markup."""
    base = tmp_path_factory.mktemp("awkward")
    root, sweep = write_folder(base / "data", per_class=6), base / "<i>sweep"
    for old, new in zip(sorted(root.iterdir()), AWKWARD, strict=True):
        old.rename(root / new)
    for number in range(3):  # mislabelled, so that there are mistakes to show
        (root / AWKWARD[0] / f"{number}.png").rename(root / AWKWARD[1] / f"odd {number}.png")
    (root / AWKWARD[0] / "5.png").rename(root / AWKWARD[2] / "odd.png")
    result = run(sweep / "0", f"data.root={root}", "split.train=1", "cache=false")
    for number, name in enumerate(["<b>x</b>", "=1+1", r"$\bad_{é|$"], 1):
        shutil.copytree(sweep / "0", sweep / str(number))
        result["config"]["data"]["name"] = name
        (sweep / str(number) / "result.json").write_text(json.dumps(result))
    write_result(sweep / "9", config={}, status="failed", error="<script>1</script> 5%")
    # A new interpreter, to see what a report imports.
    script = (
        "import sys, gpubof.report.table, gpubof.studies; assert 'matplotlib' not in sys.modules\n"
        "from gpubof.cli.report import main\n"
        "main(sys.argv[1:]); assert not {'torch', 'hydra'} & set(sys.modules)"
    )
    done = python("-c", script, sweep)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return sweep


@pytest.mark.slow
def test_text_stays_text_in_tables(awkward):
    names = {row["data.name"] for row in rows_of(awkward / "results.csv")}
    assert names == {"", "folder", "<b>x</b>", "'=1+1", r"$\bad_{é|$"}
    assert len(rows_of(awkward / "runs.csv")) == 5
    markdown, latex = ((awkward / f"results.{kind}").read_text("utf-8") for kind in ("md", "tex"))
    assert r"\<b\>x\</b\>" in markdown and r"\$\\bad\_{é\|\$" in markdown
    assert r"\$\textbackslash{}bad\_\{é\textbar{}\$" in latex and r"5\%" in latex
    assert r"\textless{}b\textgreater{}" in latex


@pytest.mark.slow
def test_plots_are_saved_in_both_forms(awkward):
    for name in ("accuracy_time", "stage_times", "per_class", "confusion"):
        with Image.open(awkward / "plots" / f"{name}.png") as picture:
            assert len(picture.convert("L").getcolors()) > 50
        assert (awkward / "plots" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.slow
def test_the_page_in_a_browser(awkward, tmp_path):
    from playwright.sync_api import sync_playwright

    alone = shutil.copy(awkward / "report.html", tmp_path)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    flags += ["--no-first-run", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=flags,
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
        )
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(f"file://{alone}")
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert not complaints
        assert page.inner_text("h1") == "<i>sweep"
        assert page.locator("b, i, script").count() == 0
        assert page.locator("#results tbody tr").count() == 5
        assert "<b>x</b>" in page.inner_text("#results")
        assert page.locator("tr.failed").inner_text().endswith("<script>1</script> 5%")
        assert sorted(page.locator("#classes td:first-child").all_text_contents()) == sorted(
            AWKWARD
        )
        assert page.locator("img.plot").count() == 2 + 2 * 4  # two for each data set
        assert page.locator(".pairs img").count() > 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator(".mistakes img").count() > 0
        page.set_viewport_size({"width": 1280, "height": 800})
        box = page.locator("#results th", has_text="per class").bounding_box()
        assert box["x"] + box["width"] < 1280 and box["y"] < 800
        for width in (1280, 340):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
