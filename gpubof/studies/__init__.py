"""Clients of the library: the papers' published rates, and the IKS timing study."""

from gpubof.report.additions import Additions
from gpubof.report.sweep import Sweep
from gpubof.studies.published import published_rates
from gpubof.studies.speedup import timing_sections


def additions_to(sweep: Sweep) -> Additions:
    """What the studies add to the report of a sweep."""
    return Additions(published_rates(sweep), timing_sections(sweep))
