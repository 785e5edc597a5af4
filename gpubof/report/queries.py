"""How each query was answered, for the best row of each data set that was searched."""

from typing import NamedTuple

from gpubof.report.classes import best_rows, relative_path
from gpubof.report.predictions import Query, Unreadable, read_queries
from gpubof.report.runs import Run
from gpubof.report.sweep import Group, Row, Sweep
from gpubof.report.table import described


class Queries(NamedTuple):
    """A close look at a retrieval group's best row."""

    group: Group
    row: Row
    title: str
    suffix: str  # of its files' names; empty for the first group
    answered: list[tuple[Run, Query]]  # every query of every run
    problems: list[str]

    def hardest(self) -> list[tuple[Run, Query]]:
        """Each query once, as its worst run answered it, from the lowest average precision up."""
        worst: dict[str, tuple[Run, Query]] = {}
        for run, query in sorted(self.answered, key=lambda pair: pair[1].average_precision):
            worst.setdefault(query.path, (run, query))
        return [*worst.values()]


def queries_of(sweep: Sweep) -> list[Queries]:
    """One for each data set that was searched."""
    found = [Queries(*best, [], []) for best in best_rows(sweep) if best[1].runs[0].is_retrieval]
    for detail in found:
        for run in detail.row.runs:
            try:
                detail.answered.extend((run, query) for query in read_queries(run))
            except Unreadable as error:
                detail.problems.append(f"{error}. That run is left out here.")
    return found


def query_records(detail: Queries) -> list[dict[str, object]]:
    """Every query, the hardest first."""
    return [
        {
            "path": relative_path(query.path),
            "scene": query.scene,
            "average_precision": query.average_precision,
            "first": relative_path(query.first),
            "first_right": relative_path(query.first_right),
            "first_right_rank": query.rank or None,
            **described(detail.row),
        }
        for _, query in detail.hardest()
    ]
