"""Caltech-101 on the CPU, from process start to exit, beside the classic pipeline."""

from functools import cache
from pathlib import Path

from harness import Timed, gpubof_run, script_run
from inputs import Inputs
from page import Page, times

from gpubof.ops.common.cpu_products import has_byte_product
from gpubof.runtime.threads import allowed_cores

TARGET, TARGET_WITHOUT_VNNI, ACCURATE_TARGET, MOST_MB = 8, 5, 3, 2048
# Numba then compiles as for a processor with neither VNNI nor AVX-512.
ONLY_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}
OTHERS = ("backend=library", "selection=iks", "experiment=fast", "experiment=accurate")


def job(inputs: Inputs) -> tuple[Path, list[str]]:
    """The folder, and the settings that choose it."""
    root = inputs.folder(2, 32) if inputs.quick else inputs.data
    return root, ["data=caltech101", f"data.root={root}"]


@cache
def default_run(inputs: Inputs) -> Timed:
    """The median of three, since a run so short can fall wholly within a machine's slow spell."""
    runs = [gpubof_run(*job(inputs)[1]) for _ in range(inputs.size(3, 1))]
    return sorted(runs, key=lambda done: done.seconds)[len(runs) // 2]


def plot(runs: dict[str, Timed], file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(7, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        point = run.seconds, 100 * run.result["mean_class_accuracy"]
        axes.plot(*point, "o", color="grey" if name in ("classic", "library") else "tab:blue")
        below = name in ("default", "classic")  # `fast` and `library` are close by
        axes.annotate(
            name, point, (0, -14 if below else 7), textcoords="offset points", ha="center"
        )
    axes.set(xscale="log", xlabel="seconds, whole process", ylabel="mean per-class accuracy, %")
    axes.set_title(f"Caltech-101 on {allowed_cores()} CPU cores", loc="left")
    axes.minorticks_off()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.12)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file)


def run(inputs: Inputs, page: Page) -> None:
    def row(name: str, done: Timed, target: float | None = None) -> Timed:
        ratio, peak = times(classic.seconds / done.seconds), f"{done.peak_mb:,.0f}"
        if target:
            ratio = page.ratio(f"the main job, {name}", done.seconds, classic.seconds, target)
        if target and "default" in name:
            peak = page.judged(f"MiB of {name}", peak, done.peak_mb <= MOST_MB, f"{MOST_MB:,}")
        accuracy = f"{done.result['mean_class_accuracy']:.1%}"
        page.row(name, f"{done.seconds:.1f}", ratio, accuracy, peak)
        return done

    root, settings = job(inputs)
    page.heading("The main job")
    page.text(
        f"""Caltech-101, from process start to exit, with nothing cached but compiled kernels. The
        default is the median of three runs, and the others run once. Its targets are
        {MOST_MB:,} MiB, and {TARGET}× on a processor with VNNI or {TARGET_WITHOUT_VNNI}× on one
        without. The target of `experiment=accurate` is {ACCURATE_TARGET}×."""
    )
    page.table("run", "seconds", "against the classic", "mean per class, seed 0", "peak MiB")
    others = [*inputs.size(OTHERS, ["experiment=fast"]), *["experiment=cnn"] * inputs.cnn]
    for setting in inputs.size(OTHERS[1:], []):
        gpubof_run(setting, "vocabulary.size=64")  # compiles on the demo, to spare a repeat
    classic = script_run(inputs.baseline, root)
    runs = {"classic": row("classic: VLFeat, FAISS, libsvm", classic)}
    target: int | None = TARGET if has_byte_product() else TARGET_WITHOUT_VNNI
    runs["default"] = default = row("gpubof's default", default_run(inputs), target)
    if has_byte_product() and not inputs.quick:  # it compiles every kernel again
        without_vnni = gpubof_run(*settings, **ONLY_AVX2)
        row("the default, compiled for AVX2 without VNNI", without_vnni, TARGET_WITHOUT_VNNI)
    for setting in others:
        done = gpubof_run(*settings, setting)
        target = ACCURATE_TARGET if setting == "experiment=accurate" else None
        runs[setting.partition("=")[2]] = row(f"`{setting}`", done, target)
    stages = dict(default.result["seconds"])
    outside = default.seconds - stages.pop("total")
    page.text(
        f"The default's seconds are: start-up, warm-up and writing {outside:.1f}, "
        + ", ".join(
            f"{stage} {seconds:.1f}" for stage, seconds in stages.items() if seconds >= 0.05
        )
        + "."
    )
    if inputs.plot:
        plot(runs, inputs.plot)
