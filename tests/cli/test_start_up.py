"""What a command loads, compiles and leaves behind as it starts and ends."""

import json
import subprocess

import pytest
import torch
from support import SMALL, python

from gpubof import SVM
from gpubof.cli import shortcuts
from gpubof.experiment import rehearsal
from gpubof.experiment.settings import CONFIG_FOLDER
from gpubof.ops.common.simd import inlined
from gpubof.runtime.threads import using_threads

LISTING_MODULES = """
import atexit, json, sys
atexit.register(lambda: print(json.dumps([*sys.modules])))
from gpubof.cli.main import console
console()
"""
# Numba itself imports SciPy's bare package, to check its version.
UNUSED = """sklearn scipy.linalg scipy.sparse scipy.special matplotlib pandas kornia faiss triton
transformers joblib submitit optuna tabulate jinja2 pooch imagecodecs tifffile pillow_heif sympy
torch._dynamo numba.np.arraymath numba.np.arrayobj numba.cpython.unicode gpubof.report
hydra_plugins.hydra_joblib_launcher._core"""
RULE = """
from gpubof import KeepAll
notes = open("notes.txt", "w")
notes.write("never flushed")
class Rule(KeepAll): pass
"""


@pytest.mark.slow
def test_a_default_run_and_a_prediction_import_nothing_that_they_do_not_use(folder, tmp_path):
    def modules(*arguments):
        done = python("-c", LISTING_MODULES, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return set(json.loads(done.stdout.splitlines()[-1]))

    job = f"data.root={folder}", "device=cpu", "hydra.run.dir=run", *SMALL
    predict = "predict", "run/model.safetensors", folder / "bars", "--device=cpu"
    modules(*job, "seed=1")  # which may have to compile
    assert modules(*job) & set(UNUSED.split()) == set()
    assert modules(*predict) & {*UNUSED.split(), "hydra", "omegaconf"} == set()


@pytest.mark.slow
def test_a_file_that_a_stage_left_open_is_still_flushed(folder, tmp_path):
    (tmp_path / "mine.py").write_text(RULE)
    settings = f"data.root={folder}", "selection._target_=mine.Rule", *SMALL
    assert python("-m", "gpubof", *settings, cwd=tmp_path).returncode == 0
    assert (tmp_path / "notes.txt").read_text() == "never flushed"


@pytest.mark.slow
def test_another_process_fits_the_classifier_only_if_this_one_compiles(monkeypatch):
    started, start = [], rehearsal.start_module

    def watched(*arguments, **streams):
        started.append(start(*arguments, **streams | {"stderr": subprocess.PIPE}))
        return started[-1]

    monkeypatch.setattr(rehearsal, "start_module", watched)
    with using_threads(2), rehearsal.compiling_beside(SVM(), torch.device("cpu"), "fused"):
        assert started == []
        for signature in ("int64(int64)", "float64(float64)"):
            inlined(lambda number: number).compile(signature)
        [child] = started
        assert (child.communicate()[1], child.returncode) == (b"", 0)


def test_hydras_mode_is_looked_up_wherever_it_could_be_set():
    setting = [file for file in CONFIG_FOLDER.rglob("*.yaml") if " mode:" in file.read_text()]
    assert {file.parent.name for file in setting} <= {"experiment"}
    may_set = "hydra.mode=MULTIRUN +hydra.mode=MULTIRUN experiment=a +experiment=a -cd=x -cn"
    assert not any(map(shortcuts._LEAVES_THE_MODE.match, may_set.split()))
