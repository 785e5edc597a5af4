"""The default pipeline on few and many images, as a command and through the API."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness import Timed, gpubof_run, once, script_run
from inputs import CLASSIC, SMALL, Inputs
from page import Page, spell
from sklearn.base import clone

from gpubof import load

CLASSES, TESTED, MOST_MB = 20, 50, 6144  # of the large data set


class BothWays(NamedTuple):
    command: Timed
    api: float
    agree: bool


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


def beside_classic(page: Page, name: str, root: Path, train: int, test: int, part: int = 1) -> None:
    """The classic is tested on only one image in `part`."""
    command, api, agree = both_ways(root, f"split.train={train}", f"split.test={test}")
    classic = script_run(CLASSIC, root, f"--train={train}", f"--test={test // part}")
    theirs = classic.seconds + (part - 1) * classic.result["testing_seconds"]
    counts = command.result["images"]
    name = f"{counts['train'] + counts['test']:,} {name}, {counts['train']:,} for training"
    ratio = page.ratio(f"the command on {name}", command.seconds, theirs)
    page.row(
        name,
        spell(command.seconds),
        spell(api) + page.checked(name, agree),
        f"{'≈' * (part > 1)}{spell(theirs)}",
        ratio,
        " / ".join(f"{done.result['accuracy']:.0%}" for done in (command, classic)),
        f"{command.peak_mb:,.0f}",
    )


def run(inputs: Inputs, page: Page) -> None:
    page.heading("From few images to many")
    page.text(
        """The default pipeline on every core. The command and `benchmarks/classic.py` are whole
        processes, and the ratio is theirs. The API is `fit` and `predict` in a warm process, and
        must give the command's predictions. The small images are generated textures, of which the
        classic tests a tenth. The two sides draw their own splits."""
    )
    page.table("images", "command", "API", "classic", "ratio", "accuracy / classic's", "peak MiB")
    beside_classic(page, "of 300 px", inputs.folder(2, 5), 3, 2)
    if not inputs.quick:
        beside_classic(page, "of 300 px", inputs.folder(10, 100), 30, 70)
    each, train = inputs.size((5000, 150), (13, 3))
    root = inputs.texture_folder(CLASSES, each + TESTED)
    beside_classic(page, f"of {SMALL} px", root, train, each - train, part=10)

    large = gpubof_run(f"data.root={root}", f"split.train={each}")
    what = f"{CLASSES * each:,} of the small images"
    peak = f"{large.peak_mb:,.0f}"
    peak = page.judged(f"MiB to train on {what}", peak, large.peak_mb <= MOST_MB, f"{MOST_MB:,}")
    page.text(
        f"""Training on {what} takes the command {spell(large.seconds)}, of which the classifier has
        {spell(large.result["seconds"]["classify"])}, and {peak} MiB. It gets
        {large.result["accuracy"]:.1%} of {CLASSES * TESTED:,} others right. The classic would need
        {8 * (CLASSES * each) ** 2 / 2**30:.3g} GiB for libsvm's matrix."""
    )
