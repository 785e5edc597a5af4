"""Paired tests of each row against a baseline, on the splits or the images that they share."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from statistics import fmean, stdev
from typing import NamedTuple

from gpubof.core.errors import UserError
from gpubof.report.additions import Section
from gpubof.report.choosing import has, terms_of
from gpubof.report.formats import Table
from gpubof.report.predictions import Unreadable, read_predictions, read_queries
from gpubof.report.runs import PARTS, RATES, Run
from gpubof.report.settings import FOLDED
from gpubof.report.sweep import GROUPING, Row, Sweep
from gpubof.report.table import described

T_TEST, MCNEMAR, SIGN = "paired t-test", "McNemar's exact test", "sign test"
SCENES = "sign test of scenes"
_UNITS = {T_TEST: "splits", SCENES: "scenes"}
_NOTES = {
    T_TEST: "The paired t-test is over the splits that both rows have. Splits of one data set "
    "overlap, which makes its p too small.",
    MCNEMAR: "McNemar's exact test is over the images of the one split that both rows have.",
    SIGN: "The sign test is over the images that both rows scored, and asks which row's runs "
    "were right more often on each.",
    SCENES: "The sign test of scenes asks which row has the higher mean average precision in "
    "each. The queries of one scene are not independent, so they count once.",
}


class Comparison(NamedTuple):
    row: Row
    baseline: Row | None
    test: str  # its name, or why there is none
    rate: str = ""  # the key in RATES that was tested
    pairs: int = 0  # splits, images or scenes
    difference: float | None = None  # as a fraction, over those pairs
    p: float | None = None  # two-sided


def paired_t_test(differences: Sequence[float]) -> float | None:
    """The two-sided p of Student's t, which is undefined if the differences are all equal."""
    from scipy.special import stdtr

    if (spread := stdev(differences)) < 1e-12:
        return None
    t = fmean(differences) / spread * math.sqrt(len(differences))
    return float(2 * stdtr(len(differences) - 1, -abs(t)))


def sign_test(differences: Sequence[float]) -> float:
    """The exact two-sided p. On differences between right and wrong, this is McNemar's test."""
    from scipy.special import bdtr

    wins, losses = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return min(1.0, float(2 * bdtr(min(wins, losses), wins + losses, 0.5)))


def compare(sweep: Sweep, texts: Sequence[str]) -> list[Comparison]:
    """Each row that is no baseline against its own, which is one of the same group."""
    keys, baselines = _baselines(sweep, texts)
    outcomes, comparisons = cache(lambda folder: _outcomes(runs[folder])), []
    runs = {run.folder: run for run in sweep.runs}
    for group in sweep.scored_groups:
        candidates = [row for row in group.rows if row.number in baselines]
        for row in (row for row in group.rows if row.number not in baselines):
            if baseline := _nearest(sweep, row, candidates, keys):
                comparisons.append(_test(row, baseline, lambda run: outcomes(run.folder)))
            else:
                comparisons.append(Comparison(row, None, "no baseline"))
    if not any(comparison.baseline for comparison in comparisons):
        raise UserError(
            f"--baseline {' '.join(texts)} leaves nothing to compare: no other row has the "
            "baseline's data set, scored part and other settings"
        )
    return comparisons


def _baselines(sweep: Sweep, texts: Sequence[str]) -> tuple[list[str], set[int]]:
    """The keys that name the baselines, and their rows' numbers."""
    if all(text.isdecimal() for text in texts):
        if wrong := [text for text in texts if not 1 <= int(text) <= len(sweep.rows)]:
            raise UserError(
                f"--baseline {wrong[0]}: the rows are numbered 1 to {len(sweep.rows)}. "
                "For a setting's value, give KEY=VALUE"
            )
        return [], {*map(int, texts)}
    terms = terms_of(sweep, "--baseline", texts)
    if folded := {key for key, _ in terms} & {*FOLDED}:
        raise UserError(f"--baseline {min(folded)}: a baseline is a row, with all its seeds")
    rows = (row for row in sweep.rows if any(has(sweep, run, terms) for run in row.runs))
    return [key for key, _ in terms], {row.number for row in rows}


def _nearest(sweep: Sweep, row: Row, candidates: list[Row], keys: list[str]) -> Row | None:
    """Of several baselines, the one that has the row's other settings."""
    if len(candidates) > 1:
        others = [key for key in sweep.within if key not in keys]
        others = [key for key in others if len({one.names.get(key) for one in candidates}) > 1]
        candidates = [
            one
            for one in candidates
            if all(
                one.names.get(k) == row.names[k]
                for k in others
                if k in one.names.keys() & row.names
            )
        ]
    if len(candidates) > 1:
        first, second = (f"{one.number} ({sweep.label(one)})" for one in candidates[:2])
        raise UserError(
            f"--baseline fits both row {first} and row {second}: add a KEY=VALUE that tells them "
            "apart, or give a row's number"
        )
    return candidates[0] if candidates else None


# Whether each labelled image was right or, for a query, its average precision.
_Outcomes = dict[tuple[str, frozenset[str]], float]


def _outcomes(run: Run) -> _Outcomes:
    if run.is_retrieval:
        return {(q.path, frozenset([q.scene])): q.average_precision for q in read_queries(run)}
    return {(one.path, one.labels): one.labels == one.predicted for one in read_predictions(run)}


def _test(row: Row, baseline: Row, outcomes: Callable[[Run], _Outcomes]) -> Comparison:
    """Runs on one split are averaged first, since they are not independent pairs."""

    def paired(key: Callable[[Run], Hashable]) -> list[tuple[list[Run], list[Run]]]:
        sides: dict[Hashable, tuple[list[Run], list[Run]]] = defaultdict(lambda: ([], []))
        for side, runs in enumerate((row.runs, baseline.runs)):
            for run in runs:
                sides[key(run)][side].append(run)
        return [pair for pair in sides.values() if all(pair)]

    if len({one.runs[0].origin.pictures for one in (row, baseline)} - {""}) > 1:
        return Comparison(row, baseline, "not paired: other pictures")
    try:
        if len(pairs := paired(lambda run: run.split_id)) < 2:
            pairs = paired(lambda run: frozenset(outcomes(run)))
    except Unreadable as error:
        return Comparison(row, baseline, f"not paired: {error}")
    if not pairs:
        return Comparison(row, baseline, "not paired: other images")
    if len(pairs) > 1:
        test, rate = T_TEST, row.metric
        means = [[fmean(run.rates[rate] for run in side) for side in pair] for pair in pairs]
    else:
        test, rate = MCNEMAR if len(pairs[0][0]) == len(pairs[0][1]) == 1 else SIGN, "accuracy"
        sides = [[*map(outcomes, side)] for side in pairs[0]]
        means = [[fmean(own[image] for own in side) for side in sides] for image in sides[0][0]]
    differences = [ours - theirs for ours, theirs in means]
    if test != T_TEST and row.runs[0].is_retrieval:
        scenes: dict[object, float] = defaultdict(float)
        for (_, scene), difference in zip(sides[0][0], differences, strict=True):
            scenes[scene] += difference
        p_scenes = sign_test([round(total, 9) for total in scenes.values()])
        rate = "mean_average_precision"
        return Comparison(row, baseline, SCENES, rate, len(scenes), fmean(differences), p_scenes)
    p = paired_t_test(differences) if test == T_TEST else sign_test(differences)
    return Comparison(row, baseline, test, rate, len(differences), fmean(differences), p)


def significance_section(sweep: Sweep, comparisons: Sequence[Comparison]) -> Section:
    """The comparisons as they are printed, and as numbers."""
    leading = [key for key in sweep.shown if key in GROUPING]
    rows, records = [], []
    for row, baseline, test, rate, pairs, difference, p in comparisons:
        caution = "; ".join(
            f"{name}{one.caution}"
            for name, one in (("", row), ("baseline: ", baseline))
            if one and one.caution
        )
        rows.append(
            [
                str(row.number),
                *(row.names[key] for key in leading),
                sweep.label(row),
                sweep.label(baseline) if baseline else "",
                "" if difference is None else "! " * bool(caution) + f"{100 * difference:+.2f}",
                "n/a" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
                f"{test}, {pairs} {_UNITS.get(test, 'images')}" if pairs else test,
            ]
        )
        records.append(
            {
                **row.settings,
                "baseline": sweep.label(baseline) if baseline else "",
                "test": test,
                "metric": rate,
                "pairs": pairs,
                "difference": difference,
                "p": None if p is None else f"{p:.6g}",  # six decimals would lose a small one
                "caution": caution,
                **described(row),
            }
        )
    tested = [one for one in comparisons if one.pairs]
    rates = dict.fromkeys((one.rate, one.test) for one in tested)
    if len({rate for rate, _ in rates}) > 1:
        what = " or ".join(f"{RATES[rate]} ({test})" for rate, test in rates)
    else:
        what = RATES[tested[0].rate if tested else comparisons[0].row.metric]
    parts = dict.fromkeys(PARTS[one.row.runs[0].scored].images for one in comparisons)
    notes = [*dict.fromkeys(_NOTES[one.test] for one in tested)]
    notes.append("p is two-sided, and not corrected for the number of comparisons.")
    notes += ["A t-test has no p if all its differences are equal."] * any(
        one.p is None for one in tested
    )
    groups = [[one.row.names[key] for key in GROUPING] for one in comparisons]
    table = Table(
        ["#", *leading, "method", "baseline", "difference", "p", "by"],
        rows,
        range(3 + len(leading), 5 + len(leading)),
        [*notes, *sweep.notes],
        rules={at for at in range(1, len(groups)) if groups[at] != groups[at - 1]},
        caption=f"Differences in {what} on the {' or '.join(parts)}, in percentage points",
    )
    title = "Against the baseline"
    return Section("significance", "Significance", title, table, records, leads=False)
