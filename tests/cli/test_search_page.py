"""The how-to on searching, run as printed."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest
from scenes import view, write_scenes
from support import REPOSITORY, command, results_of

from gpubof import ImageIndex


@pytest.mark.slow
def test_the_page_runs_as_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "photos", scenes=10)
    write_scenes(tmp_path / "more", scenes=1, views=1, first=10)
    shutil.copy("photos/scene4/0.png", "more/copy.png")
    view(2, 2).convert("RGB").save("query.jpg")

    page, printed = (REPOSITORY / "docs/search.md").read_text(), {}
    for language, text in re.findall(r"^```(sh|python)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(text, {})
        for line in text.splitlines() if language == "sh" else ():
            _, *arguments = shlex.split(line.partition(" > ")[0])
            done = command(*arguments)
            assert done.returncode == 0, done.stderr
            printed[arguments[0]] = done.stdout.splitlines()

    assert re.match(r"\['scene2/[01].png', 'scene2/", capsys.readouterr().out)
    best = [row["path"] for row in csv.DictReader(printed["search"])][:2]
    assert sorted(best) == ["photos/scene2/0.png", "photos/scene2/1.png"]
    assert "query.jpg" in Path("results.html").read_text()
    assert [len(ImageIndex.load(name)) for name in ("photos.index", "more.index")] == [20, 2]
    assert "scene7/0.png scene7/1.png" in printed["pairs"]
    groups = {row["path"]: row["group"] for row in csv.DictReader(printed["duplicates"])}
    assert groups["more/copy.png"] == groups["photos/scene4/0.png"]
    assert "more/scene10/0.png" not in groups
    precisions = [one["mean_average_precision"] for one in results_of(tmp_path / "sweep").values()]
    assert precisions == [1, 1]
