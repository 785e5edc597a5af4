"""What the stages make of one image. Unlike a report, this runs them, and so needs torch."""

from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpubof.channel import Channel
from gpubof.core.errors import UserError
from gpubof.core.learnt import leaves_of
from gpubof.core.records import Features
from gpubof.core.stage import Stage, clone, learnt_of
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import read_pixels
from gpubof.data.sources.inputs import Batch
from gpubof.engine import Engine
from gpubof.explanation import explain_batch, index_of_class
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.report.panels import Points, View
from gpubof.saliency.base import SaliencyModel
from gpubof.selection.base import KeepAll, Selection


def inspect_image(engine: Engine, path: Path, label: Any = None) -> list[View]:
    """A view for each channel. An extractor or rule that is not fitted learns from this image.

    The first view also explains a model's prediction, and the class `label`.
    """
    index = None if label is None else index_of_class(engine, label)
    with engine.working(), torch.no_grad():
        batches, engine = engine.inputs([path]).batches, copy(engine)
        engine.channels_ = [_ready(one, batches) for one in engine.used_channels]
        [batch] = batches
        if batch.images is None:  # ready-made features come without their picture
            picture = np.full((*batch.points.sizes[0], 3), 160, np.uint8)
        else:
            picture = read_pixels(path, engine.reading, "RGB")
        named = zip(engine.channels_, _names_of(engine.channels_), strict=True)
        views = [_view(channel, name, picture, batch, batches) for channel, name in named]
        if learnt_of(engine).get("classifier_") is not None:
            views[0].explanations.append(best := explain_batch(engine, batch, batches, None))
            if index not in (None, index_of_class(engine, best.label)):
                views[0].explanations.append(explain_batch(engine, batch, batches, index))
        return views


def _names_of(channels: list[Channel]) -> list[str]:
    """Each extractor's class and variant, with a number if that does not tell it from another."""
    names = []
    for extractor in (channel.features_ for channel in channels):
        variants = (getattr(extractor, key, None) for key in ("colour", "invariance"))
        words = type(extractor).__name__, *(one for one in variants if isinstance(one, str))
        names.append(", ".join(words))
    return [
        f"{name} {names[: at + 1].count(name)}" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]


def _view(channel: Channel, name: str, picture: np.ndarray, batch: Batch, batches: Batches) -> View:
    batch, context = channel.describe(batch, batches), batches.context
    kept = channel.select(batch, context).points
    if channel.max_side and batch.images is not None:
        height, width = batch.images.sizes[0].tolist()
        picture = np.asarray(Image.fromarray(picture).resize((width, height)))
    saliency, encoder = _saliency_model(channel.selection_), learnt_of(channel).get("encoding_")
    pyramid = Pyramid(getattr(channel.stage("encoding"), "levels", 0))
    cells = pyramid.finest_cells(kept).bincount(minlength=pyramid.side**2)
    view = View(
        picture,
        name,
        type(channel.stage("selection")).__name__,
        _points(batch.points),
        _points(kept),
        cells.view(pyramid.side, pyramid.side).numpy(force=True),
    )
    if saliency is not None and batch.images is not None:
        view.saliency = saliency.maps(batch.images, context)[0].numpy(force=True)
    if encoder is not None and hasattr(encoder, "words"):
        view.words = encoder.words(kept, context).numpy(force=True)
        view.vocabulary = encoder.vocabulary_.words_.numpy(force=True)
    return view


def _ready(channel: Channel, batches: Batches) -> Channel:
    """A copy of the channel that can describe and select."""
    channel = copy(channel)
    if "features_" not in vars(channel):
        channel.features_ = clone(channel.stage("features")).fit(batches, batches.context)
    if "selection_" not in vars(channel):
        described = batches.then(partial(channel.describe, batches=batches))
        channel.selection_ = _fit_rule(channel.stage("selection"), described)
    return channel


def _fit_rule(rule: Selection, described: Batches) -> Selection:
    try:
        return clone(rule).fit(described, described.context)
    except UserError as error:
        [batch] = described
        if not len(batch.points.descriptors):  # too small to learn from, and nothing to select
            return KeepAll()
        raise UserError(
            f"the selection rule cannot learn from this one unlabelled image ({error}). "
            "Train it in a run, and pass that run's model with --model."
        ) from None


def _saliency_model(value: object) -> SaliencyModel | None:
    """The first fitted one within a rule. Only learnt attributes hold fitted stages."""
    if isinstance(value, SaliencyModel):
        return value
    inner = leaves_of(learnt_of(value)) if isinstance(value, Stage) else ()
    return next(filter(None, map(_saliency_model, inner)), None)


def _points(features: Features) -> Points:
    return Points(features.positions.numpy(force=True), features.scales.numpy(force=True))
