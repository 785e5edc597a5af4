"""Every stage and whole jobs beside their fastest peers, as the Markdown of docs/speed.md.

    python benchmarks/everything.py CALTECH101 [--only SECTION ...] [--quick]

It needs the `bench` extra and Debian's libvlfeat1, and about 45 minutes of two idle cores. A missed
target is marked and listed. The status is 1 only if something fails, two answers differ or a count
is over its budget. `--only gpu` needs neither the extra nor VLFeat, and takes under eight minutes.
`--only launches` needs no GPU, but the `test` extra and 12 GiB of memory.
"""

import argparse
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from harness import describe_machine, once, use_best_blas
from inputs import CLASSIC, Inputs
from page import Page

# Modules with a `run(inputs, page)`, imported only if wanted, since each needs its own peers.
ON_CPU = (
    *("main_job", "extractors", "saliency", "selection", "words", "encoders", "classifiers"),
    *("pipelines", "commands", "latency", "growth", "retrieval", "duplicates", "launches"),
)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sections = (*ON_CPU, "gpu", "tuned")
    parser.add_argument("data", type=Path, help="Caltech-101's folder of classes")
    parser.add_argument(
        "--only", nargs="+", choices=sections, metavar="SECTION", help=", ".join(sections),
        default=(*ON_CPU, *["gpu"] * torch.cuda.is_available()),
    )  # fmt: skip
    parser.add_argument("--quick", action="store_true", help="a smoke run on tiny inputs")
    parser.add_argument("--cnn", action="store_true", help="add the slow CNN recipe to main_job")
    parser.add_argument(
        "--aerial", type=Path, help="RSSCN7's folder of classes, for `--only tuned`"
    )
    parser.add_argument("--plot", type=Path, help="a PNG of main_job's accuracy against time")
    parser.add_argument(
        "--baseline", type=Path, default=CLASSIC,
        help="main_job's classic: a script that takes the folder and prints its accuracies as JSON",
    )  # fmt: skip
    parser.add_argument("--scenes", type=Path, help="retrieval's pictures, in one folder a scene")
    parser.add_argument(
        "--colmap", type=Path,
        help="retrieval's peer: a script that takes --scenes and prints its figures as JSON",
    )  # fmt: skip
    parser.add_argument(
        "--index-size", type=int, default=Inputs.index_size, help="retrieval's largest index"
    )
    options = parser.parse_args(arguments)
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    return options


def main(arguments: list[str] | None = None) -> int:
    options, page = vars(parse(arguments)), Page()
    sections = options.pop("only")
    use_best_blas()
    page.text(f"{describe_machine()}.{' A smoke run: its figures mean little.' * options['quick']}")
    if set(sections) - {"launches", "gpu"}:
        page.text(
            """A cell such as `1 ms / 3 ms = 3×` is gpubof's time for the whole input, the fastest
            peer's at equal settings and threads, and their ratio, whose target is 2× unless stated.
            ≈ marks a time scaled up from a part. Calls are warm, and short ones are medians.
            A cell is empty where it does not apply, or where both sides take under 5 ms."""
        )
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(scratch=Path(scratch), **options)
        for name in sections:
            with page.attempt(name):
                took = once(partial(import_module(name).run, inputs, page)).seconds
                print(f"[{name}: {took:.0f} s]", file=sys.stderr)
    page.close()
    return 1 if page.faults else 0


if __name__ == "__main__":
    sys.exit(main())
