"""The default pipeline on few and many images, as a command and through the API."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness import Timed, gpubof_run, once, script_run
from inputs import CLASSIC, SMALL, Inputs
from page import TARGET, Page, spell
from sklearn.base import clone

from gpubof import load

CLASSES, MOST_MB = 20, 6144  # of the large data set
TRAINING_TARGET = 4  # times as fast as the classic, when most of the images are for training


class BothWays(NamedTuple):
    command: Timed
    api: float | None = None
    agree: bool = True


def both_ways(root: Path, *settings: str) -> BothWays:
    """A command, and then `fit` and `predict` here, with its model's settings and its split."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = gpubof_run(f"data.root={root}", *settings, into=folder)
        saved = load(folder / "model.safetensors", device="cpu")
        split, tested = (
            list(csv.DictReader((folder / name).read_text().splitlines()))
            for name in ("split.csv", "predictions.csv")
        )
    training = [row for row in split if row["part"] == "train"]
    paths, tests = ([root / row["path"] for row in rows] for rows in (training, tested))
    saved.predict(tests[:1])  # loads the kernels
    api = once(lambda: clone(saved).fit(paths, [row["label"] for row in training]).predict(tests))
    return BothWays(command, api.seconds, list(api.result) == [row["predicted"] for row in tested])


def classic_run(root: Path, train: int, test: int, tenth: str | None) -> Timed:
    """Of the part that `tenth` names, it does only so much, and that time is scaled up."""
    counts = {"train": train, "test": test}
    options = [f"--{part}={n // 10 if part == tenth else n}" for part, n in counts.items()]
    done = script_run(CLASSIC, root, *options, *["--large"] * (tenth == "train"))
    return done._replace(seconds=done.seconds + 9 * done.result["seconds"].get(tenth, 0))


def run(inputs: Inputs, page: Page) -> None:
    def row(side: int, root: Path, train: int, test: int, tenth: str | None = None) -> None:
        settings = f"split.train={train}", f"split.test={test}"
        if tenth == "train":  # too long to do twice
            command, api, agree = BothWays(gpubof_run(f"data.root={root}", *settings))
        else:
            command, api, agree = both_ways(root, *settings)
        classic = classic_run(root, train, test, tenth)
        name = "{train:,} + {test:,} of {side} px".format(side=side, **command.result["images"])
        what, peak = f"the command on {name}", command.peak_mb
        target = TRAINING_TARGET if tenth == "train" else TARGET
        page.row(
            name,
            spell(command.seconds),
            (spell(api) if api else "") + page.checked(name, agree),
            f"{'≈' * bool(tenth)}{spell(classic.seconds)}",
            page.ratio(what, command.seconds, classic.seconds, target),
            " / ".join(f"{done.result['accuracy']:.0%}" for done in (command, classic)),
            page.judged(f"MiB of {what}", f"{peak:,.0f}", peak <= MOST_MB, f"{MOST_MB:,}"),
        )

    page.heading("From few images to many")
    page.text(
        """The default pipeline on every core. The command and `benchmarks/classic.py` are whole
        processes, each with its own split, and the ratio is theirs. The API is `fit` and `predict`
        in a warm process, and must give the command's predictions. The small images are generated
        textures, and the classic gets a tenth of their larger part. In the last row it uses
        liblinear, as libsvm's matrix would not fit. There neither side reads every image for its
        vocabulary, and the target is 4×."""
    )
    page.table("training + test", "command", "API", "classic", "ratio", "accuracies", "peak MiB")
    row(300, inputs.folder(2, 5), 3, 2)
    if not inputs.quick:
        row(300, inputs.folder(10, 100), 30, 70)
    each, few, tested = inputs.size((5000, 150, 50), (20, 10, 1))
    root = inputs.texture_folder(CLASSES, each + tested)
    row(SMALL, root, few, each - few, tenth="test")
    row(SMALL, root, each, tested, tenth="train")
