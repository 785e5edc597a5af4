"""The IKS timing study, and its control of a flat fraction."""

import json

import numpy as np
import pytest
from support import command, rows_of
from written_results import IKS, write_result

import gpubof
from gpubof.report.sweep import Sweep
from gpubof.studies.speedup import study, study_records, timing_sections

UNSELECTED = {"select": 0, "assign": 3.6, "pool": 0.4, "total": 12}


def figures(folder):
    return study_records(study(Sweep.read(folder)))


def test_savings_are_paired_by_repeat_and_count_the_selection(tmp_path):
    for repeat, (slowdown, total) in enumerate([(1, 6), (2, 8), (3, 4)]):
        for name, settings, seconds in [
            ("none", {}, UNSELECTED),
            (
                "iks",
                {"selection": IKS},
                {"select": 0.5, "assign": 0.3, "pool": 0.1, "total": total},
            ),
        ]:
            seconds = {stage: slowdown * value for stage, value in seconds.items()}
            write_result(
                tmp_path / f"{name}{repeat}", {"repeat": repeat, **settings}, seconds=seconds
            )
    none, iks = figures(tmp_path)
    assert (none["selection"], none["run_speedup"], iks["selection"]) == ("none", 1, "IKS")
    # 400 images, of which 100 are selected twice; the median repeat is twice as slow as the first.
    assert iks["select_ms"] == pytest.approx(2 * 500 / 500)
    assert iks["assign_saved_ms"] == pytest.approx(2 * 3300 / 400)
    assert iks["encoding_speedup"] == pytest.approx(10 / (1 + 1))
    assert [iks[f"run_speedup{end}"] for end in ("_least", "", "_most")] == [1.5, 2, 3]


@pytest.mark.parametrize("changed", ["none", "iks"])
@pytest.mark.parametrize(
    "change",
    [
        {"cached": ["vocabulary"]},
        {"threads": 4},
        {"hardware": {"cpu": "another"}},
        {"device": "cuda"},
        {"backend": "library"},
        {"computation": 3},
        {"images_per_rank": [200, 200]},
        {"data": {"root": "nowhere", "classes": ["a", "b"], "split_id": "second"}},
    ],
)
def test_no_ratio_between_unlike_runs(tmp_path, changed, change):
    for name, settings in [("none", {}), ("iks", {"selection": IKS})]:
        write_result(
            tmp_path / name, {"repeat": 0, **settings}, **change if name == changed else {}
        )
    [iks] = (line for line in figures(tmp_path) if line["selection"] == "IKS")
    assert iks["assign_saved_ms"] is iks["encoding_speedup"] is iks["run_speedup"] is None


def test_a_baseline_that_did_not_converge_marks_the_ratios_too(tmp_path):
    write_result(tmp_path / "none", {"repeat": 0}, converged=False)
    write_result(tmp_path / "iks", {"repeat": 0, "selection": IKS})
    cautions = [line["caution"] for line in figures(tmp_path)]
    assert cautions == ["not converged", "baseline: not converged"]
    [section] = timing_sections(Sweep.read(tmp_path))
    assert [row[-2:] for row in section.table.rows] == [
        ["! 40.0", cautions[0]],
        ["40.0", cautions[1]],
    ]
    assert "not converged" in section.plot.draw().legends[0].get_texts()[-1].get_text()


@pytest.mark.slow
def test_the_study_runs_interleaved_and_uncached(folder, tmp_path):
    rows = ["none", "iks_50", "matched_50", "flat_50"]
    sweep = tmp_path / "sweep"
    done = command(
        "-m", "experiment=iks_speedup", f"data.root={folder}", f"hydra.sweep.dir={sweep}",
        f"row={','.join(rows)}", "vocabulary.size=8", "repeat=0,1", "split.train=4",
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    files = sorted(sweep.glob("*/result.json"), key=lambda file: file.stat().st_mtime_ns)
    results = [json.loads(file.read_text()) for file in files]
    order = [(result["config"]["repeat"], result["config"]["row"]) for result in results]
    assert order == [(repeat, row) for repeat in (0, 1) for row in rows]
    assert not any(result["cached"] or result["config"]["cache"] for result in results)

    done = command("report", sweep)
    assert done.returncode == 0 and "random, flat fraction" in done.stdout
    none, iks, matched, flat = rows_of(sweep / "study.csv")
    assert matched["selection"] == "random, IKS's counts"
    assert matched["points_kept"] == iks["points_kept"] != none["points_kept"]
    assert float(flat["points_kept"]) == pytest.approx(float(iks["points_kept"]), rel=0.15)
    assert all(float(row["encoding_speedup"]) > 0 for row in (iks, matched, flat))
    for name in ("study.md", "study.tex", "plots/speedup.png", "plots/speedup.pdf"):
        assert (sweep / name).stat().st_size


def test_the_flat_fraction_is_the_rules_average_in_training(labelled, device):
    def counts(rule):
        stages = {"vocabulary": gpubof.Vocabulary(4), "encoding": gpubof.Histogram(0)}
        model = gpubof.BagOfFeatures(selection=rule, device=device, **stages)
        return model.fit_transform(labelled[0]).sum(1, dtype=np.float64)

    found, kept = counts(None), counts(gpubof.IKS(0.4))
    assert np.ptp(kept / found) > 0.1
    expected = np.floor(found * kept.sum() / found.sum())
    np.testing.assert_array_equal(counts(gpubof.FlatRandom(gpubof.IKS(0.4))), expected)


def test_the_flat_control_refuses_what_is_no_rule():
    with pytest.raises(gpubof.BadSetting, match=r"selection\.like"):
        gpubof.BagOfFeatures(selection=gpubof.FlatRandom(0.1)).check_all()
