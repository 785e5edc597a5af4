"""The work of `gpubof index`, once its arguments have been checked."""

import argparse
import os
from collections.abc import Iterable, Iterator, Set
from contextlib import nullcontext
from typing import Any

from gpubof.cache.fingerprints import settings_of
from gpubof.channel import STAGES
from gpubof.cli.messages import print_any_name
from gpubof.cli.placement import placed
from gpubof.cli.searching import progress, warn
from gpubof.cli.trust import trusted_classes
from gpubof.core.errors import UnreadableImage, UserError
from gpubof.core.model_file import digest_of
from gpubof.core.stage import Stage, clone
from gpubof.retrieval.changes import Changes, compare
from gpubof.retrieval.collection import Collection, Picture
from gpubof.retrieval.folder import is_index, writing
from gpubof.retrieval.index import ImageIndex
from gpubof.retrieval.segments import Damaged
from gpubof.runtime.context import Context
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.progress import no_progress
from gpubof.runtime.ranks import joined

_SEARCH = {"search.verify": "verify", "search.expand": "expand"}
_FREE = {*_SEARCH, "search", "device", "backend", "threads"}  # the keys that change nothing stored


def update(options: argparse.Namespace, asked: ImageIndex | None, typed: Set[str]) -> None:
    """`asked` is the index that the overrides describe, and `typed` has their keys.

    Under torchrun, the ranks share the pictures to describe, and rank 0 writes.
    """
    asked, folder = asked or ImageIndex(), os.path.expanduser(options.output)
    if not (options.paths or is_index(folder)):
        raise UserError(f"{options.output} is not an index, so there is nothing to forget")
    with (
        placed(asked, None, None),
        joined(resolve_device(asked.device)) as ranks,
        nullcontext() if ranks.rank else writing(folder),
    ):
        stored = None
        if ranks.broadcast(is_index(folder)):  # which waits until rank 0 has the lock
            stored = _loaded(folder, asked, options, quiet=ranks.rank > 0)
        index = asked if stored is None else _chosen(stored, asked, typed, options)
        engine, afresh = index.engine(), index is not stored
        context = Context(progress=no_progress if ranks.rank else progress, ranks=ranks)

        def plan() -> Iterator[tuple[Collection, Changes]]:
            collection = Collection(folder, stored)
            dropped = collection.forget(options.forget)
            with engine.working():
                suffixes = engine.extractor.suffixes
                changes = compare(collection, options.paths, suffixes, afresh, context.progress)
            yield collection, changes._replace(deleted=[*dropped, *changes.deleted])

        [(collection, changes)] = ranks.merge(() if ranks.rank else plan())
        skipped = _apply(changes, collection, index, afresh, context)
        if ranks.rank:
            return
        notes = collection.notes(changes.unchanged, () if afresh else index.ids.tolist())
        index.notes = {**(stored or index).notes, **notes}
        index.save(folder)
    _report(options.output, index, changes, collection, skipped.keys(), afresh)


def _loaded(
    folder: str, asked: ImageIndex, options: argparse.Namespace, quiet: bool
) -> ImageIndex | None:
    """The stored index, or None if it is damaged and a rebuild is to replace it."""
    try:
        return ImageIndex.load(folder, asked.device, asked.backend, trusted_classes(options.trust))
    except Damaged as damage:
        if not (options.rebuild and options.paths):
            raise
        if not quiet:
            warn(
                f"the index is damaged: {damage.args[0]}. It is made again from only the pictures "
                "and the settings of this command"
            )
        return None


def _chosen(
    stored: ImageIndex, asked: ImageIndex, typed: Set[str], options: argparse.Namespace
) -> ImageIndex:
    """The stored index or, for a rebuild, an empty one. It has the search settings to keep."""
    describes = bool(typed - _FREE)
    index = stored
    if options.rebuild:
        index = asked if describes else clone(stored)
    elif describes and (differences := _differences(stored, asked)):
        raise UserError(
            f"{options.output} was made with {'; '.join(differences[:4])}. Leave out the settings "
            "to update it as it is, add --rebuild to make it again with them, or choose another -o"
        )
    searching = {
        name: getattr(asked if typed & {key, "search", "experiment"} else stored, name)
        for key, name in _SEARCH.items()
    }
    return index.set_params(**searching, threads=asked.threads)


def _differences(stored: ImageIndex, asked: ImageIndex) -> list[str]:
    """What the stored index has in place of the settings that were asked for."""
    if asked.encoder is not None:
        words = [[one.vocabulary_ for one in i.engine().channels_] for i in (stored, asked)]
        same = len({digest_of([one.words_ for one in own]) for own in words}) == 1
        return [] if same else [f"other words than those of {asked.encoder}"]
    had, wanted = _fixed_settings(stored), _fixed_settings(asked)
    differing = [key for key in had if key in wanted and had[key] != wanted[key]]
    # Where a stage or the number of channels differs, what lies within it is not worth listing.
    return [
        f"{key}={had[key]}, not {wanted[key]}"
        for key in differing
        if key.rpartition(".")[0] not in differing
    ]


def _fixed_settings(index: ImageIndex) -> dict[str, Any]:
    """By the command line's keys, where an index has one channel."""
    engine = index.engine()
    found: dict[str, Any] = {"channels": len(engine.channels), "seed": engine.seed}
    found |= {"data.max_side": engine.max_side, "data.bands": settings_of(engine.bands)}
    for number, channel in enumerate(engine.channels, 1):
        prefix = f"channels.{number}." if len(engine.channels) > 1 else ""
        stages = {name: channel.stage(name) for name in STAGES}
        for key, value in (channel.get_params(deep=False) | stages).items():
            if isinstance(value, Stage):
                found[f"{prefix}{key}"] = type(value).__name__
                inner = value.get_params(deep=False).items()
                found |= {f"{prefix}{key}.{name}": settings_of(one) for name, one in inner}
            else:
                found[f"{prefix}{key}"] = settings_of(value)
    return found


def _apply(
    changes: Changes, collection: Collection, index: ImageIndex, afresh: bool, context: Context
) -> dict[str, UnreadableImage]:
    """Change the index in memory, and return the files that had to be skipped."""
    pictures = [*changes.changed.values(), *changes.new]
    if afresh:
        pictures = [*changes.unchanged.values(), *pictures]
    paths, skipped = [*map(collection.path, pictures)], dict[str, UnreadableImage]()
    labels = [one.name for one in pictures], [one.stamp for one in pictures]

    def skip(problem: UnreadableImage) -> None:
        skipped[problem.path] = problem

    try:
        with index.using(context, on_unreadable=skip):
            if afresh:
                index.fit(paths, *labels)
            else:
                index.remove([*changes.deleted, *changes.changed])
                if paths:
                    index.add(paths, *labels)
        for others in context.ranks.all_gather(skipped):
            skipped.update(others)
    finally:  # they may be the reason for a failure
        for path in () if context.ranks.rank else sorted(skipped):
            warn(f"skipped: {skipped[path]}")
    return skipped


def _report(
    name: str,
    index: ImageIndex,
    changes: Changes,
    collection: Collection,
    skipped: Set[str],
    afresh: bool,
) -> None:
    def readable(pictures: Iterable[Picture]) -> int:
        return sum(collection.path(one) not in skipped for one in pictures)

    counts = {
        "described again": readable(changes.unchanged.values()) if afresh else 0,
        "new": readable(changes.new),
        "changed": readable(changes.changed.values()),
        "removed": len(changes.deleted),
        "skipped": len(skipped),
    }
    done = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n) or "no file has changed"
    print_any_name()
    pictures = f"{len(index):,} picture{'s' * (len(index) != 1)}"
    print(f"{name} holds {pictures} and {index.words:,} words: {done}")
    if index.outgrown:
        warn(
            "the collection has outgrown its words, which makes searches slower and less accurate. "
            "Add --rebuild to learn them again, or --rebuild encoder=FILE to take a model's or "
            "another index's"
        )
