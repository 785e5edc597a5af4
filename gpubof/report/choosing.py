"""The keys and values by which a report's options name rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches

from gpubof.core.errors import UserError
from gpubof.report.runs import Failure, Run
from gpubof.report.sweep import NAMING, Sweep

Terms = list[tuple[str, str]]  # keys and values


def key_named(sweep: Sweep, option: str, name: str) -> str:
    """The key that `name` spells in full or ends, as `size` ends `vocabulary.size`."""
    known = dict.fromkeys(key for names in sweep.names.values() for key in names)
    varied = list(dict.fromkeys([*sweep.shown, *sweep.within, *sweep.keys]))
    ended = [key for key in known if key.endswith(f".{name}")]
    meant = [name] if name in known else [key for key in ended if key in varied] or ended
    if len(meant) == 1:
        return meant[0]
    near = meant or get_close_matches(name, known, n=1)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise UserError(
        f"{option} {name}: the runs have {'several' if meant else 'no'} such settings.{hint} "
        f"Those that vary are: {', '.join(varied) or 'none'}"
    )


def terms_of(sweep: Sweep, option: str, texts: Sequence[str]) -> Terms:
    """`KEY=VALUE`, several with commas, or a value alone. Some job must have each of them."""
    jobs, terms = sweep.jobs, []
    for text in re.split(r",\s*(?=[\w.]+=)|\n", "\n".join(texts)):
        name, equals, value = text.partition("=")
        if equals:
            keys = [key_named(sweep, option, name)]
        else:
            keys, value = list(dict.fromkeys([*sweep.shown, *NAMING])), text
        found = [key for key in keys if any(has(sweep, job, [(key, value)]) for job in jobs)]
        if len(found) > 1:
            choices = " or ".join(f"{key}={value}" for key in found)
            raise UserError(f"{option} {text} could be {choices}: say which")
        if not found:
            names = [*(row.names for row in sweep.rows), *sweep.names.values()]
            pairs = (f"{key}={own[key]}" for key in keys for own in names if own.get(key))
            there = ", ".join(list(dict.fromkeys(pairs))[:30]) or "no such values"
            raise UserError(f"{option} {text}: no run has that. The runs have {there}")
        terms.append((found[0], value))
    return terms


def has(sweep: Sweep, job: Run | Failure, terms: Terms) -> bool:
    """A value may be spelt as the report prints it, or as it was typed for the job."""
    typed = {"scored": job.scored} if isinstance(job, Run) else {}
    spellings = sweep.names[job.folder], job.settings, job.choices, typed
    return all(
        any(own.get(key) and _plain(key, own[key]) == _plain(key, value) for own in spellings)
        for key, value in terms
    )


def _plain(key: str, value: str) -> object:
    if not key.startswith("split."):  # where 1.0 is all and 1 is one image
        with suppress(ValueError):
            return float(value)
    return value if key.startswith("data") else re.sub(r"[ _]", "", value).casefold()


def narrowed(sweep: Sweep, texts: Sequence[str], metric: str) -> Sweep:
    """Only the jobs that `--where` names. Several values of one key are alternatives."""
    terms = terms_of(sweep, "--where", texts)
    jobs = [
        job
        for job in sweep.jobs
        if all(any(has(sweep, job, [t]) for t in terms if t[0] == key) for key, _ in terms)
    ]
    if not jobs:
        raise UserError(f"--where {' '.join(texts)}: no run has all of these at once")
    return Sweep.of(sweep.folder, jobs, metric)
