"""What a study of a sweep can add to its report. The report itself knows no study."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpubof.report.formats import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Published(NamedTuple):
    """A rate from the literature, to print beside a row's own."""

    rate: float  # per cent
    source: str


class Section(NamedTuple):
    """A table and a plot that lead the report."""

    name: str  # of the table's files, such as NAME.csv
    link: str  # in the page's list of contents
    title: str
    table: Table
    records: list[dict[str, object]]  # the table as numbers
    plot: str  # the name of the plot's files
    caption: str
    draw: Callable[[], "Figure"]


class Additions(NamedTuple):
    published: Mapping[int, Published] = {}  # by row number
    sections: Sequence[Section] = ()


NO_ADDITIONS = Additions()
