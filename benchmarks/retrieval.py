"""Image search: accuracy and time beside COLMAP, a large index, and the launches on a GPU."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from harness import Timed, gpubof_run, script_run
from inputs import Inputs
from large_index import ADDED, QUERY_SIDE, SIDE
from launches import BACKENDS, FEW, MANY, MOST_GROWTH, count_apart, stage_row
from page import Page, spell

LARGE_INDEX = Path(__file__).with_name("large_index.py")
PLAIN = "task=retrieval", "search.verify=0", "search.expand=0"
# Each row's settings, and its least mean average precision on the scenes of INRIA Holidays.
ROWS = {
    "default": (["task=retrieval"], 91),
    "`experiment=retrieval_accurate`": (["experiment=retrieval_accurate"], 95),
    "without expansion": (["task=retrieval", "search.expand=0"], 0),
    "without expansion or verification": (PLAIN, 0),
    "tf-idf, without either": ([*PLAIN, "encoding=tfidf"], 0),
}
LEAST_SPEEDUP, MOST_SECONDS, MOST_KB, MOST_MEMORY_GROWTH = 8, 0.15, 48, 1.3


def seconds_of(done: Timed) -> tuple[float, float]:
    """The whole process, and the same without learning the words."""
    return done.seconds, done.seconds - done.result["seconds"]["vocabulary"]


def scenes(inputs: Inputs, page: Page) -> None:
    page.text(
        """Every picture queries all the others, and those of its folder are right. A time is that
        of the whole process, which reads the pictures, learns the words, indexes and searches."""
    )
    page.table("method", "mean average precision", "time", "without the vocabulary", "peak MiB")

    def row(name: str, done: Timed, least: float = 0) -> Timed:
        precision = 100 * done.result["mean_average_precision"]
        figure = page.judged(f"search, {name}", f"{precision:.1f}", precision >= least, f"{least}")
        page.row(name, figure, *map(spell, seconds_of(done)), f"{done.peak_mb:,.0f}")
        return done

    default, *_ = [
        row(name, gpubof_run(*settings, f"data.root={inputs.scenes}"), least)
        for name, (settings, least) in ROWS.items()
    ]
    if inputs.colmap:
        peer = row("COLMAP", script_run(inputs.colmap, inputs.scenes))
        (ours, our_rest), (theirs, their_rest) = seconds_of(default), seconds_of(peer)
        page.text(
            f"""The default is {page.ratio("search, beside COLMAP", ours, theirs, LEAST_SPEEDUP)} as
            fast as COLMAP, and {their_rest / our_rest:.1f}× without the vocabularies."""
        )


def scale(inputs: Inputs, page: Page) -> None:
    page.text(
        f"""The default index of random warps of the folder's pictures, {SIDE} px a side. A query is
        another warp, of {QUERY_SIDE} px, and its time is a warm median that includes describing it.
        It is right if its first result, before verification, has the same source. Indexing includes
        making the pictures and saving."""
    )
    sizes = "KB a picture", "MB of words", "peak MiB"
    times = "load", "query", "with verification", "right", f"add {ADDED} and save"
    page.table("pictures", "indexing", *sizes, *times)
    largest, first_peak = inputs.size(inputs.index_size, 40), None
    for count in (largest // 10, largest):
        path, what = inputs.scratch / "large_index", f"an index of {count:,} pictures"
        built = script_run(LARGE_INDEX, "build", inputs.data, count, path)
        took = script_run(LARGE_INDEX, "search", inputs.data, count, path).result
        shutil.rmtree(path)
        size, peak, query = built.result["bytes"] / 1000, built.peak_mb, took["unverified"]
        flat = peak <= MOST_MEMORY_GROWTH * (first_peak := first_peak or peak)
        page.row(
            f"{count:,}",
            spell(built.result["seconds"]),
            page.judged(f"{what}, KB", f"{size:.1f}", size <= MOST_KB, f"{MOST_KB}"),
            f"{built.result['words_bytes'] / 1e6:.1f}",
            page.judged(f"{what}, MiB", f"{peak:,.0f}", flat, f"{MOST_MEMORY_GROWTH}× a tenth's"),
            spell(took["load"]),
            page.judged(f"{what}, query", spell(query), query <= MOST_SECONDS, spell(MOST_SECONDS)),
            spell(took["verified"]),
            f"{took['right']:.0%}",
            spell(took["add"]),
        )


def launches(inputs: Inputs, page: Page) -> None:
    page.text(
        f"""The default index on a pretend GPU, with batches of {FEW} and of {MANY} pictures of
        different sizes. The larger may cost {MOST_GROWTH} times the launches of the smaller."""
    )
    sizes = "MB up", "MB down", "MB of float64 results"
    page.table("step", "backend", "launches", "synchronisations", *sizes)
    files, longest = tuple(inputs.paths(MANY)), inputs.size(300, 72)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        costs = pool.submit(count_apart, "index_steps", files, longest, BACKENDS).result()
    for (name, backend), (few, many) in costs.items():
        stage_row(page, name, backend, few, many)


def run(inputs: Inputs, page: Page) -> None:
    page.heading("Image search")
    for part in (scenes, scale, launches)[0 if inputs.scenes else 1 :]:
        with page.attempt(f"search, {part.__name__}"):
            part(inputs, page)
