"""The how-to on deploying a model, run as printed."""

import csv
import re
import shlex
import shutil

import pytest
from support import REPOSITORY, command, rows_of, write_folder


@pytest.mark.slow
def test_the_page_runs_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = write_folder(tmp_path / "photos", per_class=12)
    (tmp_path / "new").mkdir()
    for kind in ("bars", "checks"):
        shutil.move(photos / kind / "11.png", f"new/{kind}.png")
    rows = [f"{path.relative_to(photos)},{path.parent.name}" for path in photos.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))

    page, names, printed = (REPOSITORY / "docs/your-own-pictures.md").read_text(), {}, {}
    for language, text in re.findall(r"^```(sh|python)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(text, names)
            continue
        _, *arguments = shlex.split(text)
        done = command(*arguments)
        assert done.returncode == 0, done.stderr
        printed[arguments[0]] = done.stdout

    assert len(rows_of("trial/predictions.csv")) == 6
    assert [row["part"] for row in rows_of("final/split.csv")] == ["train"] * 34
    best = [*csv.DictReader(printed["predict"].splitlines())][::2]
    assert [row["label"] for row in best] == ["bars", "checks"]
    assert float(best[0]["probability"]) == pytest.approx(names["chances"].max(), abs=1e-5)
    assert (names["vectors"] == names["model"].transform(names["paths"])).all()
