"""Pictures that another process decoded are those that the job would have read itself."""

import json
import sys
import time
import warnings

import numpy as np
import pytest
from support import SMALL, python, run, write_folder

from gpubof.data import head_start as module
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import Reading
from gpubof.data.head_start import HeadStart, head_start, with_head_start
from gpubof.runtime.cgroup import allowed_cores

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
READING = Reading(64)
COUNTING = """
from gpubof.data import head_start
from gpubof.cli.main import console
take, taken = head_start.HeadStart.take, []
def counting(self, path, *how):
    if pixels := take(self, path, *how):
        taken.append(path)
    return pixels
head_start.HeadStart.take = counting
try:
    console()
finally:
    print(__import__("json").dumps(taken))
"""


@pytest.fixture
def paths(folder):
    return sorted(map(str, folder.glob("*/*")))[:6]


def finished():
    HeadStart.current._process.join(60)
    return HeadStart.current


def test_pictures_are_given_once_and_their_time_is_counted(paths):
    with head_start(lambda: paths, READING):
        ahead = finished()
        for path in paths:
            [pixels] = ahead.take(path, READING, ("L",))
            assert np.array_equal(pixels, read_pixels(path, READING))
            assert ahead.take(path, READING, ("L",)) == []
        seconds = with_head_start({"decode": 1, "pool": 2, "total": 3}, threads=2)
        half = ahead.seconds / 2
        assert half > 0 and seconds == {"decode": 1 + half, "pool": 2, "total": 3 + half}
    assert HeadStart.current is None


@pytest.mark.parametrize(("reading", "modes"), [(Reading(65), ["L"]), (READING, ["L", "RGB"])])
def test_another_way_of_reading_gets_nothing(paths, reading, modes):
    with head_start(lambda: paths, READING):
        assert finished().take(paths[0], reading, modes) == []


def test_complaints_and_what_does_not_fit_are_left_to_the_job(paths, monkeypatch):
    def read(path, reading):
        if path == paths[1]:
            warnings.warn("odd metadata", stacklevel=1)
        return read_pixels(path, reading)

    monkeypatch.setattr(module, "read_pixels", read)
    room = sum(read_pixels(paths[at], READING).size for at in (0, 2))
    monkeypatch.setattr(module, "_PIXEL_BYTES", room + 10)
    listed = [__file__, *paths]
    with head_start(lambda: listed, READING):
        taken = [path for path in listed if finished().take(path, READING, ("L",))]
    assert taken == [paths[0], paths[2]]


def test_the_job_does_not_wait_for_the_process(paths):
    with head_start(lambda: time.sleep(600), READING):
        assert HeadStart.current.take(paths[0], READING, ("L",)) == []


@pytest.mark.slow
@pytest.mark.skipif(allowed_cores() < 2, reason="needs a spare core")
def test_a_command_takes_only_training_pictures_and_predicts_the_same(tmp_path):
    root = write_folder(tmp_path / "data", per_class=101)
    settings = f"data.root={root}", "split.train=20", "split.test=5", "cache=false", "device=cpu"
    done = python("-c", COUNTING, *settings, *SMALL, f"hydra.run.dir={tmp_path}/early")
    assert done.returncode == 0, done.stderr
    run(tmp_path / "plain", *settings)
    for name in ("predictions.csv", "split.csv"):
        assert (tmp_path / "early" / name).read_text() == (tmp_path / "plain" / name).read_text()
    rows = [row.split(",") for row in (tmp_path / "plain/split.csv").read_text().splitlines()]
    training = {f"{root}/{path}" for path, _, part in rows if part == "train"}
    assert set() < set(json.loads(done.stdout.splitlines()[-1])) <= training
