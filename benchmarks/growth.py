"""How time and memory grow with the job, and what a sweep shares."""

from functools import cache
from pathlib import Path

from harness import gpubof_run, process, script_run
from inputs import Inputs
from main_job import default_run, job
from page import Page, spell

from gpubof.experiment.results import read_result

COSTS = (0.1, 0.3, 1, 3, 10, 30)
MOST_GROWTH, MOST_STREAMED = 11, 1.3  # the second is of memory, with the test images
STREAMING = Path(__file__).with_name("streaming.py")
STREAMED = {"fit": "a `Dataset` to fit", "score": "a `Dataset` to score", "stream": "a generator"}


def sweep(inputs: Inputs, page: Page) -> None:
    alone, folder = default_run(inputs), inputs.scratch / "sweep"
    settings = *job(inputs)[1], "device=cpu", f"classifier.C={','.join(map(str, COSTS))}"
    together = process(
        "-m", "gpubof", "-m", *settings, f"hydra.sweep.dir={folder}",
        GPUBOF_CACHE=str(inputs.scratch / "cache"),
    )  # fmt: skip
    jobs = [read_result(file.parent) for file in folder.glob("*/result.json")]
    swept = {done["config"]["classifier"]["C"]: done["per_class"] for done in jobs}
    agree = swept[alone.result["config"]["classifier"]["C"]] == alone.result["per_class"]
    share = together.seconds / (len(COSTS) * alone.seconds)
    page.text(
        f"""A sweep of the main job over {len(COSTS)} values of C takes {spell(together.seconds)}
        from an empty cache: {page.judged("the sweep", f"{share:.0%}", share < 1 / 3, "33%")} of
        {len(COSTS)} times the uncached default run, whose result it must
        repeat.{page.checked("the sweep", agree)}"""
    )


def run(inputs: Inputs, page: Page) -> None:
    @cache
    def figures(*settings: str) -> tuple[float, float]:
        done = (
            script_run(STREAMING, *settings) if settings[0] in STREAMED else gpubof_run(*settings)
        )
        return done.result["seconds"]["total"], done.peak_mb

    def row(name: str, small: list[str], large: list[str], memory: float = MOST_GROWTH) -> None:
        cells = []
        for a, b, digits, most in zip(
            figures(*small), figures(*large), (1, 0), (MOST_GROWTH, memory), strict=True
        ):
            ratio = page.judged(name, f"{b / a:.2f}×", b <= most * a, f"at most {most}×")
            cells.append(f"{a:,.{digits}f} → {b:,.{digits}f} ({ratio})")
        page.row(name, *cells)

    def data(classes: int, each: int, side: int | None = None) -> str:
        return f"data.root={inputs.folder(classes, each, side)}"

    page.heading("Growth")
    page.text(
        f"""`seconds.total` and the process's peak, fixed costs included. The targets are at most
        {MOST_GROWTH}× for both, and {MOST_STREAMED}× the memory for more test images. Both
        vocabularies learn from a sample of one size."""
    )
    page.table("ten times the", "seconds", "peak MiB")
    train, test = inputs.size((30, 100), (1, 1))
    many = [data(10, train + 10 * test), f"split.train={train}"]
    few = [*many, f"split.test={test}"]
    row(f"test images: {10 * test:,} → {100 * test:,}", few, many, MOST_STREAMED)
    if not inputs.quick:
        more = "vocabulary.size=10240", "vocabulary.samples_per_word=10"
        row("words: 1,024 → 10,240", [*few, "split.test=30"], [*few, "split.test=30", *more])
        row("classes of 5 images: 100 → 1,000", [data(100, 5)], [data(1000, 5)])
        row("pixels: 300² → 949²", *([data(5, 20, n), "data.max_side=null"] for n in (300, 949)))
        for task, name in STREAMED.items():
            sizes = [task, "10000"], [task, "100000"]
            row(f"48² images of {name}: 10,000 → 100,000", *sizes, MOST_STREAMED)
    sweep(inputs, page)
