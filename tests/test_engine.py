"""The engine that the estimator and the commands share."""

from support import SMALL, python

WITHOUT_SCIKIT_LEARN = """
import sys
sys.modules["sklearn"] = None  # any import of it now raises
from gpubof.cli.main import main
main()
"""


def test_the_commands_need_no_scikit_learn(folder, tmp_path):
    for arguments in (
        [f"data.root={folder}", f"hydra.run.dir={tmp_path}", *SMALL],
        ["predict", tmp_path / "model.safetensors", folder / "bars/0.png"],
    ):
        done = python("-c", WITHOUT_SCIKIT_LEARN, *arguments)
        assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1].split(",")[1] == "bars"
