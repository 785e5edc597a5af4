"""Several channels' vectors end to end, in one pass and through a cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch

from gpubof.channel import Channel, Encoded
from gpubof.classify.channels import ChannelPart
from gpubof.combining import NO_PIXELS_TO_MIRROR
from gpubof.core.errors import UserError
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.inputs import Inputs
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import thread_imap

_BATCH_ENTRIES = PerDevice(1 << 23, 1 << 27)  # the most entries in one batch's vectors

Keep = Callable[[Encoded], None]


class View(NamedTuple):
    """A fitted channel, applied to the images or to their mirror images. A cache keeps each."""

    channel: Channel
    mirrored: bool = False


class NoCache:
    """The steps that a cache can take over. This one keeps nothing, and does each step afresh."""

    def fit_channel(self, channel: Channel, training: Inputs) -> None:
        """Fit the channel in place, or give it what an equal one has learnt."""
        channel.fit(training.batches)

    def replay(self, view: View, inputs: Inputs) -> Iterator[Encoded] | None:
        """The vectors of these inputs, batch by batch, if they were recorded."""
        return None

    def recording(self, view: View, inputs: Inputs) -> AbstractContextManager[Keep | None]:
        """Gives a function that keeps each batch for a later `replay`, if they are to be kept."""
        return nullcontext()

    def remember(
        self,
        views: Sequence[View],
        training: Inputs,
        name: str,
        settings: object,
        compute: Callable[[], torch.Tensor],
    ) -> torch.Tensor:
        """A tensor that is derived from these training vectors, such as a Gram matrix."""
        return compute()


NO_CACHE = NoCache()


def views_of(channels: Sequence[Channel], mirror: bool) -> list[View]:
    """Each channel in turn, followed with `mirror` by its view of the mirror images."""
    sides = (False, True) if mirror else (False,)
    return [View(channel, mirrored) for channel in channels for mirrored in sides]


def parts_of(channels: Sequence[Channel]) -> list[ChannelPart]:
    """What a classifier needs to know of each channel. An unfitted one has its least length."""
    return [
        ChannelPart(
            one.vector_length if "encoding_" in vars(one) else one.planned_length,
            one.current("encoding").kind,
            float(one.weight),
        )
        for one in channels
    ]


def vectors_of(
    channels: Sequence[Channel],
    inputs: Inputs,
    mirror: bool = False,
    cache: NoCache = NO_CACHE,
    classify: Callable[[Encoded], Encoded] | None = None,
) -> Iterator[Encoded]:
    """The fitted channels' unnormalised vectors end to end, batch by batch. Weights do not count.

    One pass over the pictures serves all that the cache lacks. Among several ranks only rank 0
    gets the vectors, unless `classify` is given to turn each batch into scores.
    """
    views = views_of(channels, mirror)
    recorded = {view: _Rows(parts) for view in views if (parts := cache.replay(view, inputs))}
    fresh = [view for view in views if view not in recorded]
    most = max(
        1, _BATCH_ENTRIES.on(inputs.batches.device) // sum(c.vector_length for c in channels)
    )
    batches = replace(inputs.batches, most_images=min(most, inputs.batches.most_images))

    def afresh(finish: Callable[[dict[View, Encoded]], Encoded] | None) -> Iterator[_Done]:
        with ExitStack() as stack:
            keeps = {view: stack.enter_context(cache.recording(view, inputs)) for view in fresh}
            kept = [view for view in fresh if keeps[view] or finish is None]

            def work(batch: Batch) -> _Done:
                parts = _encode(fresh, batch, batches)
                return _Done([parts[view] for view in kept], finish(parts) if finish else None)

            title = "classifying" if classify else "encoding"
            for done in batches.map(work, title, leader_only=classify is None):
                for view, part in zip(kept, done.parts, strict=True):
                    if keep := keeps[view]:
                        keep(part)
                yield done

    def whole(parts: dict[View, Encoded]) -> Encoded:
        joined = _join({view: parts[view] for view in views})
        return classify(joined) if classify else joined

    if not recorded:
        return (done.whole for done in afresh(whole) if done.whole)
    if fresh:
        leading = (dict(zip(fresh, done.parts, strict=True)) for done in afresh(None))
    else:
        rows = recorded.pop(views[0])
        leading = ({views[0]: part} for part in rows.parts)
    complete = (parts | _alongside(recorded, parts) for parts in leading)
    if classify and batches.device.type == "cpu":
        return thread_imap(whole, complete, timer=batches.context.timer)
    return map(whole, complete)


class _Done(NamedTuple):
    parts: list[Encoded]  # those still needed, without their channels, which ranks would copy
    whole: Encoded | None


class _Rows:
    """Recorded batches, which may have been cut elsewhere than those that they are to join."""

    def __init__(self, parts: Iterator[Encoded]) -> None:
        self.parts = parts
        self._rest: list[Encoded] = []

    def take(self, count: int) -> Encoded:
        """The next images. A recorded batch's counts of points go with its first image."""
        held = self._rest
        while sum(len(part.indices) for part in held) < count:
            held.append(next(self.parts))
        rows = held[0]
        if len(held) > 1:
            rows = Encoded(
                np.concatenate([part.indices for part in held]),
                torch.cat([part.vectors for part in held]),
                sum(part.found for part in held),
                sum(part.kept for part in held),
                torch.cat([part.empty for part in held]),
            )
        indices, vectors, found, kept, empty, _ = rows
        rest = Encoded(indices[count:], vectors[count:], 0, 0, empty[count:])
        self._rest = [rest] if len(rest.indices) else []
        return Encoded(indices[:count], vectors[:count], found, kept, empty[:count])


def _alongside(recorded: dict[View, _Rows], parts: dict[View, Encoded]) -> dict[View, Encoded]:
    """The recorded vectors of the images that `parts` are of."""
    indices = next(iter(parts.values())).indices
    taken = {view: rows.take(len(indices)) for view, rows in recorded.items()}
    if not all(np.array_equal(part.indices, indices) for part in taken.values()):
        raise UserError("a picture changed while it was being read: run this again")
    return taken


def sides_of(batch: Batch, batches: Batches, mirrored: bool) -> tuple[Batch, Batches]:
    """A batch and its stream as they are, or as their mirror images."""
    if not mirrored:
        return batch, batches
    if batch.images is None:
        raise UserError(NO_PIXELS_TO_MIRROR)
    with batches.context.timer.stage("describe"):
        return replace(batch, images=batch.images.mirrored()), batches.unretained()


def _encode(views: Sequence[View], batch: Batch, batches: Batches) -> dict[View, Encoded]:
    sides = {side: sides_of(batch, batches, side) for side in {view.mirrored for view in views}}
    return {view: view.channel.encode(*sides[view.mirrored]) for view in views}


def _join(parts: dict[View, Encoded]) -> Encoded:
    """Each channel's sum over its views, end to end. Mirror images' points are not counted."""
    plain = [part for view, part in parts.items() if not view.mirrored]
    if len(parts) == 1:
        return plain[0]
    sums: dict[Channel, torch.Tensor] = {}
    for (channel, _), part in parts.items():
        sums[channel] = sums[channel] + part.vectors if channel in sums else part.vectors
    return Encoded(
        plain[0].indices,
        torch.cat([*sums.values()], 1),
        sum(part.found for part in plain),
        sum(part.kept for part in plain),
        reduce(torch.logical_and, (part.empty for part in parts.values())),
    )
