"""Generated pictures, the records made of them, and ways to call the command line."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import gpubof

REPOSITORY = Path(__file__).resolve().parents[1]
RUN_FILES = ["result.json", "model.safetensors", "predictions.csv", "split.csv"]
SMALL = ["vocabulary.size=16", "vocabulary.iterations=3"]


def texture(height, width, seed=0):
    """(H, W) uint8 with detail at several scales, like a photograph."""
    rng = np.random.default_rng(seed)
    noise = sum(s * gaussian_filter(rng.normal(size=(height, width)), s) for s in (1, 3, 6))
    return (128 + 90 * noise).clip(0, 255).astype(np.uint8)


def picture(kind, seed):
    """(H, W, 3) uint8 of one of three easily told kinds, 80 to 111 pixels a side."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers(80, 112, 2)
    y, x = (np.mgrid[:height, :width] + rng.uniform(0, 50, (2, 1, 1))) / rng.uniform(2.2, 2.8)
    pattern = {
        "bars": np.sin(x) * (0.7 + 0.3 * np.sin(y / 2)),
        "blobs": 25 * gaussian_filter(rng.normal(size=(height, width)), 4.5),
        "checks": np.sign(np.sin((x + y) / 2) * np.sin((x - y) / 2)),
    }[kind]
    grey = 50 * pattern + 0.3 * texture(height, width, seed) + 90
    return (grey[..., None] * rng.uniform(0.8, 1.1, 3)).clip(0, 255).astype(np.uint8)


def images_of(colours, device="cpu"):
    """(H, W, 3) arrays as `Images`, whose grey is the mean of the channels."""
    return gpubof.Images.of([one.mean(2).astype(np.uint8) for one in colours], colours).to(device)


def batches_of(inputs, labels=None, device="cpu"):
    """What a stage's `fit` is given: images with their colours, or `Features` on their device."""
    from gpubof.estimator import engine_of

    model = gpubof.BagOfFeatures(selection=gpubof.Saliency())  # which asks for colour
    model.device = str(getattr(inputs, "device", device))
    return replace(engine_of(model).inputs(inputs).batches, labels=labels)


def write_folder(root, per_class=8):
    for number, kind in enumerate(["bars", "blobs", "checks"]):
        (root / kind).mkdir(parents=True)
        for index in range(per_class):
            Image.fromarray(picture(kind, 1000 * number + index)).save(root / kind / f"{index}.png")
    return root


def command(*arguments):
    """The command line in this process, which saves importing torch again."""
    from gpubof.cli.main import main

    out, err = (TextIOWrapper(BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["gpubof", *map(str, arguments)]),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.dict(os.environ),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    stdout, stderr = (stream.buffer.getvalue().decode(errors="replace") for stream in (out, err))
    return SimpleNamespace(returncode=status, stdout=stdout, stderr=stderr)


def run(output, *overrides):
    """One successful run with a small vocabulary, and its result."""
    done = command(f"hydra.run.dir={output}", *SMALL, *overrides)
    assert done.returncode == 0, done.stderr
    return json.loads((output / "result.json").read_text())


def environment(**extra):
    paths = [str(REPOSITORY), str(REPOSITORY / "tests"), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **extra}


def python(*arguments, cwd=None, **variables):
    """A new interpreter, for what needs a process of its own."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=300,
    )


def results_of(sweep):
    """The result of each job, by the name of its folder."""
    return {path.parent.name: json.loads(path.read_text()) for path in sweep.glob("*/result.json")}


def rows_of(path):
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def refusal(output, *overrides):
    """The one short message of a run that must fail."""
    done = command(f"hydra.run.dir={output}", *SMALL, *overrides)
    assert done.returncode == 1, done.stdout
    assert done.stderr.startswith("gpubof: error: "), done.stderr
    assert len(done.stderr) < 700, done.stderr
    return done.stderr


def start(*arguments, cwd=None, **variables):
    """A new interpreter in a process group of its own, left running."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(PYTHONUNBUFFERED="1", **variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # Background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition, process):
    """Until something has happened in a process that must stay alive for it."""
    for _ in range(20000):
        if condition():
            return
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)
    raise TimeoutError
