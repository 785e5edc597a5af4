"""What a study or an option can add to a report. The report itself knows no study."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpubof.report.formats import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Published(NamedTuple):
    """A rate from the literature, to print beside a row's own."""

    rate: float  # per cent
    source: str


class Plot(NamedTuple):
    name: str  # of its files
    caption: str
    draw: Callable[[], "Figure"]


class Section(NamedTuple):
    """A table, and perhaps a plot, under a heading of their own."""

    name: str  # of the table's files, such as NAME.csv
    link: str  # in the page's list of contents
    title: str
    table: Table
    records: list[dict[str, object]]  # the table as numbers
    plot: Plot | None = None
    leads: bool = True  # it comes before the usual table, and stands in for it on a terminal


class Additions(NamedTuple):
    published: Mapping[int, Published] = {}  # by row number
    sections: Sequence[Section] = ()


NO_ADDITIONS = Additions()
