"""The tuned recipe beside `accurate`: accuracy over three splits, time, and what was chosen."""

from statistics import mean, stdev

from harness import Timed, gpubof_run
from inputs import Inputs
from main_job import job
from page import Page

from gpubof.experiment.results import choices_in_words

MOST_TIMES, MOST_MB = 6, 4096


def percent(values: list[float]) -> str:
    spread = f" ± {100 * stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * mean(values):.1f}{spread}"


def accuracies(runs: list[Timed]) -> list[float]:
    return [run.result["mean_class_accuracy"] for run in runs]


def compare(
    page: Page, name: str, accurate: list[Timed], tuned: list[Timed], target: float
) -> None:
    seconds = [mean(run.seconds for run in runs) for runs in (accurate, tuned)]
    factor, peak = seconds[1] / seconds[0], max(run.peak_mb for run in tuned)
    accuracy = accuracies(tuned)
    page.row(
        name,
        percent(accuracies(accurate)),
        page.judged(
            f"tuned, {name}", percent(accuracy), 100 * mean(accuracy) >= target, f"{target}"
        ),
        f"{seconds[0]:.1f}",
        f"{seconds[1]:.1f}",
        page.judged(
            f"tuned's time, {name}", f"{factor:.1f}", factor <= MOST_TIMES, f"{MOST_TIMES}"
        ),
        page.judged(f"tuned's MiB, {name}", f"{peak:,.0f}", peak <= MOST_MB, f"{MOST_MB:,}"),
    )


def contributions(page: Page, tuned: dict[str, list[Timed]]) -> None:
    chosen = {name: [run.result["chosen"] for run in runs] for name, runs in tuned.items()}
    page.text("These are cross-validated on the training images, and averaged over the splits.")
    page.table("channel", *(f"{name}: {key}" for name in chosen for key in ("alone", "without it")))
    for channel in next(iter(chosen.values()))[0]["weights"]:
        cells = (
            f"{100 * mean(one[key][channel] for one in splits):.1f}"
            for splits in chosen.values()
            for key in ("alone", "without")
        )
        page.row(channel, *cells)
    for name, runs in tuned.items():
        for seed, run in enumerate(runs):
            steps = (
                f"{100 * s['score']:.1f} with {s['change']}" for s in run.result["chosen"]["steps"]
            )
            page.text(f"{name}, seed {seed}: {choices_in_words(run.result)}. {'; '.join(steps)}.")


def run(inputs: Inputs, page: Page) -> None:
    sets = {"Caltech-101": ([*job(inputs)[1], *inputs.size([], ["vocabulary.size=8"])], 83.5)}
    if inputs.aerial:
        sets["RSSCN7"] = [f"data.root={inputs.aerial}", "split.train=65"], 91.5
    page.heading("The tuned recipe")
    page.text(
        f"""Mean per-class accuracy in percent, and the seconds of the whole process, over seeds 0
        to 2. `tuned` may take {MOST_TIMES} times as long as `accurate`, and {MOST_MB:,} MiB."""
    )
    columns = "`accurate`, s", "`tuned`, s", "times as long", "peak MiB"
    page.table("data", "`accurate`", "`tuned`", *columns)
    tuned = {}
    for name, (settings, target) in sets.items():
        accurate, tuned[name] = (
            [gpubof_run(*settings, recipe, f"seed={seed}") for seed in range(inputs.size(3, 1))]
            for recipe in ("experiment=accurate", "experiment=tuned")
        )
        compare(page, name, accurate, tuned[name], target)
    contributions(page, tuned)
