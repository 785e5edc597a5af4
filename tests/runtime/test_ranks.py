"""One run over two gloo ranks on loopback."""

import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from functools import partial

import pytest
from support import SMALL, python, run, start, wait_for, write_folder

from gpubof.runtime.ranks import Ranks

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def on_two_ranks(tmp_path, port, settings):
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    done = python(
        *torchrun, f"--master-port={port}", "-m", "gpubof", *settings, cwd=tmp_path, **LOOPBACK
    )
    assert done.returncode == 0, done.stderr
    (output,) = tmp_path.glob("outputs/*/*")
    return json.loads((output / "result.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "channels",
    [
        [],
        ["features=[dense_sift,dense_sift]", "channels.dense_sift.features.cell=4", "mirror=true"],
    ],
    ids=["one", "mirrored channels"],
)
def test_two_ranks_give_one_processs_predictions(folder, tmp_path, port, channels):
    root = shutil.copytree(folder, tmp_path / "data")
    for name in ("bars/a.png", "bars/b.png", "checks/c.png", "checks/d.png"):
        (root / name).write_text(name)
    settings = f"data.root={root}", "selection=iks", "selection.threshold=0.4", *SMALL, *channels
    shared, alone = on_two_ranks(tmp_path, port, settings), run(tmp_path / "one", *settings)
    (output,) = tmp_path.glob("outputs/*/*")
    assert (output / "predictions.csv").read_text() == (
        tmp_path / "one/predictions.csv"
    ).read_text()
    for key in ("images", "warnings", "descriptors_per_image"):
        assert shared[key] == alone[key]
    assert len(shared["images_per_rank"]) == 2
    assert sum(shared["images_per_rank"]) == 24
    assert min(shared["images_per_rank"]) >= 10


@pytest.mark.slow
def test_two_ranks_make_one_processs_choices(tmp_path, port):
    settings = f"data.root={write_folder(tmp_path / 'data', 16)}", "experiment=tuned", *SMALL
    shared = on_two_ranks(tmp_path, port, settings)
    assert shared["chosen"] == run(tmp_path / "one", *settings)["chosen"]
    assert shared["chosen"]["images"] > 30 and shared["accuracy"] == 1


@pytest.mark.slow
def test_a_killed_rank_ends_the_other(folder, tmp_path, port):
    """Started as on two nodes, where no common launcher is there to stop the survivor."""
    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), **LOOPBACK}
    stuck = "selection._target_=own_stages.Stuck", f"+selection.marker={tmp_path}/stuck"
    settings = f"data.root={folder}", f"hydra.run.dir={tmp_path}/out", *stuck, *SMALL
    ranks = [start("-m", "gpubof", *settings, RANK=rank, **world) for rank in "01"]
    try:
        for number, rank in enumerate(ranks):
            wait_for((tmp_path / f"stuck{number}").exists, rank)
        os.killpg(ranks[1].pid, signal.SIGKILL)
        output = ranks[0].communicate(timeout=60)[0]  # its own stage would take ten minutes
    finally:
        for rank in ranks:
            rank.kill()
    assert ranks[0].returncode == 1
    assert "another rank has stopped" in output
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["gpubof.log"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_named_to_every_rank(monkeypatch):
    told = []

    def gather(reports, own):
        told.append(own[1])
        reports[:] = [own, ([], None)]

    monkeypatch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "w+b"))
    monkeypatch.setattr("torch.distributed.all_gather_object", gather)
    with pytest.raises(OSError, match="No space left") as raised:
        Ranks(0, 2).all_gather(1)
    assert raised.value.filename == told[0].filename == tempfile.gettempdir()
