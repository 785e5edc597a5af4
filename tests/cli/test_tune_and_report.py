"""The how-to on tuning, run as printed."""

import re
import shlex
from pathlib import Path

import pytest
from support import REPOSITORY, command, results_of, rows_of, write_folder


@pytest.mark.slow
def test_the_page_runs_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "photos", per_class=10)
    page = (REPOSITORY / "docs/tune-and-report.md").read_text().replace("\\\n", "")
    for arguments in re.findall(r"^gpubof (.*)", page, re.MULTILINE):
        done = command(*shlex.split(arguments))
        assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 1 + 2 * 30

    assert [len(results_of(Path(name))) for name in ("tuning", "search", "final")] == [6, 8, 6]
    tuned, tested = (
        {row["path"] for file in Path().glob(pattern) for row in rows_of(file)}
        for pattern in ("[ts]*/*/split.csv", "final/*/predictions.csv")
    )
    assert (len(tuned), len(tested), len(tuned | tested)) == (21, 9, 30)
    named = re.findall(r"^\| `([\w./]+)`", page, re.MULTILINE)
    assert named
    assert all(Path("paper", name).exists() for name in named)
    assert Path("search/optimization_results.yaml").exists()
