"""Resuming a sweep after its pictures, the code or the release have changed.

The stored sweeps were written by the releases that they are named after. Never write them again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY, command, results_of, texture
from written_results import contents

from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.folders import Item
from gpubof.experiment.changes import still_holds
from gpubof.experiment.origin import pictures_id
from gpubof.report.sweep import Sweep

SETTINGS = (
    "data.root=photos vocabulary.size=4 encoding.levels=0 split.train=2 cache=false device=cpu "
    "threads=1 selection=chain"
)
BOTH = "selection.rules.0.model=pca,itti_koch"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(REPOSITORY / "tests/sweeps", tmp_path / "stored"))


def sweep(output, *overrides):
    """How many jobs were left as they were, and the runs of each row afterwards."""
    done = command("-m", f"hydra.sweep.dir={output}", *SETTINGS.split(), *overrides)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = Sweep.read(Path(output)).rows
    return done.stdout.count("left as it is"), [f"{len(row.runs)}{row.inputs}" for row in rows]


def change_a_picture(name="photos/bars/0.png"):
    with Image.open(name) as picture:
        picture.rotate(180).save(name)


@pytest.mark.parametrize(
    ("release", "kept"), [("0.1.0", 1), pytest.param("0.2.0", 2, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_an_earlier_releases_jobs_stand_unless_a_change_touches_them(release, kept):
    before = contents(Path(release))
    assert sweep(release, BOTH, "seed=0,1") == (kept, ["2", "2"])
    after = contents(Path(release))
    for name, content in before.items():
        job, _, file = name.partition("/")
        redone = release == "0.1.0" and b"itti_koch" in before[f"{job}/result.json"]
        assert after[f"{job}/earlier/1/{file}" if redone else name] == content


@pytest.mark.slow
def test_an_earlier_releases_job_is_not_averaged_until_it_has_been_checked():
    assert sweep("0.2.0", "seed=1") == (0, ["1A", "1A", "1B"])
    change_a_picture()
    assert sweep("0.2.0", "seed=0,1") == (0, ["1A", "2B"])


@pytest.mark.parametrize("change", [{"device": "cuda"}, {"images": {"skipped": 1}}])
@pytest.mark.slow
def test_an_earlier_releases_job_on_a_gpu_or_with_skipped_files_is_redone(change):
    for path in Path("0.2.0").glob("*/result.json"):
        result = json.loads(path.read_text())
        [(key, value)] = change.items()
        result[key] = result[key] | value if key == "images" else value
        path.write_text(json.dumps(result))
    assert sweep("0.2.0")[0] == 0


@pytest.mark.parametrize(
    ("pixels", "holds"),
    [
        (texture(200, 400), True),
        (texture(20, 20).astype(np.uint16) * 257, True),
        (texture(20, 20).astype(np.uint16) + 32768, False),
        (texture(30, 600), False),
        (np.dstack([texture(20, 20)] * 3 + [np.zeros((20, 20), np.uint8)]), False),
    ],
    ids=["ordinary", "widened", "deep", "thin", "blank alpha"],
)
def test_an_earlier_job_holds_only_if_its_pictures_are_read_as_before(tmp_path, pixels, holds):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    result = {"device": "cpu", "images": {"skipped": 0, "train": 1}, "config": {}}
    assert still_holds(result, 2, tmp_path, {"a.png": "digest"}, Reading(300)) == holds


@pytest.mark.parametrize(
    ("solver", "train", "holds"),
    [("auto", 20_000, True), ("auto", 20_001, False), ("primal", 9, False)],
)
def test_an_earlier_job_holds_unless_it_was_large_or_primal(tmp_path, solver, train, holds):
    classifier = {"solver": solver, "max_primal_steps": 1000}
    result = {"images": {"train": train}, "config": {"classifier": classifier}}
    assert still_holds(result, 3, tmp_path, {}, Reading(300)) == holds


@pytest.mark.parametrize(
    ("group", "stage", "holds"),
    [
        ("encoding", {"_target_": "gpubof.LLC", "pca": None}, True),
        ("encoding", "from encoder", True),
        ("encoding", {"_target_": "gpubof.Soft", "pca": 32}, False),
        ("encoding", {"_target_": "gpubof.VLAD", "pca": 64}, False),
        ("encoding", {"_target_": "gpubof.Fisher", "pca": None}, False),
        ("encoding", {"_target_": "mine.LikeVLAD"}, False),
        ("features", {"_target_": "gpubof.SURF"}, True),
        ("features", {"_target_": "gpubof.CNN", "precision": "auto"}, False),
    ],
)
def test_an_earlier_job_holds_unless_its_arithmetic_has_changed(tmp_path, group, stage, holds):
    result = {"images": {"train": 9}, "config": {group: stage}}
    assert still_holds(result, 3, tmp_path, {}, Reading(300)) == holds


@pytest.mark.parametrize(
    "changed", ["pictures", pytest.param("computation", marks=pytest.mark.slow)]
)
def test_stale_jobs_are_redone_or_kept_apart(monkeypatch, changed):
    assert sweep("out", "seed=0,1") == (0, ["2"])
    before = results_of(Path("out"))
    if changed == "pictures":
        change_a_picture()
    else:
        for module in ("run", "changes", "receipts"):
            monkeypatch.setattr(f"gpubof.experiment.{module}.COMPUTATION", 99)
    assert sweep("out", "seed=1") == (0, ["1A", "1B"])
    assert sweep("out", "seed=0,1") == (1, ["2"])
    for job, result in before.items():
        assert json.loads(Path("out", job, "earlier/1/result.json").read_text()) == result


@pytest.mark.slow
def test_a_job_stands_when_only_a_picture_that_it_does_not_use_has_changed():
    sweep("out", "split.test=1")
    [split] = Path("out").glob("*/split.csv")
    names = (f"bars/{number}.png" for number in range(4))
    change_a_picture(f"photos/{next(name for name in names if name not in split.read_text())}")
    assert sweep("out", "split.test=1", "seed=0,1") == (1, ["2"])


def test_a_large_data_set_that_is_used_in_part_counts_by_its_sizes(monkeypatch):
    items = [Item(f"bars/{number}.png", "bars") for number in range(4)]
    monkeypatch.setattr("gpubof.experiment.origin._MOST_BYTES_READ", 100)
    monkeypatch.setattr("gpubof.experiment.origin.file_digest", None)
    ids = [pictures_id(Path("photos"), items, {item.path: "digest"}) for item in items[:2]]
    Path("photos/bars/3.png").write_bytes(b"shorter")
    assert ids[0] == ids[1] != pictures_id(Path("photos"), items, {items[0]: "digest"})
