"""`gpubof search INDEX PATH... [-o page.html]`"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from gpubof.cli.given import Given
from gpubof.cli.messages import print_any_name
from gpubof.cli.searching import (
    add_index_options,
    open_index,
    plain_warnings,
    progress,
    require_one_process,
    warn,
)
from gpubof.core.errors import UserError
from gpubof.runtime.files import write_rows
from gpubof.runtime.outputs import in_the_way

_MOST_ON_A_PAGE = 5000  # results
_TITLE = "gpubof search"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof search",
        description="Find the indexed pictures that show the same scene or object as each query, "
        "as CSV on standard output: query,rank,path,score.",
    )
    add_index_options(parser, top=10)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a query, or a folder of them")
    parser.add_argument(
        "-o", "--output", metavar="PAGE.html",
        help="also write a page of each query beside its results, with their matched points",
    )  # fmt: skip
    options = parser.parse_intermixed_args(arguments)
    require_one_process("search")
    page = None if options.output is None else _free_page(options.output)

    index, collection = open_index(options)
    engine, top = index.engine(), max(1, min(options.top, len(index)))
    given = Given(options.paths, engine.extractor.suffixes)
    if page and len(given.paths) * top > _MOST_ON_A_PAGE:
        raise UserError(
            f"a page holds at most {_MOST_ON_A_PAGE:,} results, not {top} for each of "
            f"{len(given.paths):,} queries: lower --top, give fewer queries or leave out -o"
        )
    print_any_name("surrogateescape")  # as its own bytes, so that the path can be opened
    write_rows(sys.stdout, [("query", "rank", "path", "score")])
    answers = []
    context = replace(engine.context(), progress=progress)
    with plain_warnings(), index.using(context, on_unreadable=given.skip):
        for places, ids, scores in index.search_batches(given.paths, top) if given.paths else ():
            for place, own_ids, own_scores in zip(places, ids, scores, strict=True):
                query, found = given.paths[place], own_ids >= 0
                ranked = dict(zip(own_ids[found].tolist(), own_scores[found].tolist(), strict=True))
                rows = (
                    (query, rank, collection.printed(id_), f"{score:.6g}")
                    for rank, (id_, score) in enumerate(ranked.items(), 1)
                )
                write_rows(sys.stdout, rows)
                if not ranked:
                    warn(f"nothing was found for {query}")
                if page:
                    answers.append((query, ranked))
    if page and answers:
        from gpubof.report.matches import write_matches

        write_matches(page, _TITLE, index, collection, answers, progress)
        print(f"wrote {page}", file=sys.stderr)
    return given.report()


def _free_page(name: str) -> Path:
    """Only an earlier page of results is written over."""
    page = Path(name).expanduser()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UserError(f"-o {name} must name a file that ends in .html. The CSV is always printed")
    if page.exists():
        with page.open("rb") as file:
            if (start := file.read(1024)) and f"<title>{_TITLE}</title>".encode() not in start:
                raise in_the_way(page)
    return page
