"""A prediction, and the share that each of the image's points has in a class's score."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.records import Features
from gpubof.core.stage import check_is_fitted, is_own
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.engine import Engine
from gpubof.estimator import BagOfFeatures, engine_of
from gpubof.runtime.context import Context
from gpubof.runtime.threads import slices
from gpubof.vectors import View, sides_of, views_of

_LEAST_SPREAD = 0.02  # of the longer side; a sharper map shows single points' noise
_POINTS_AT_ONCE = 4096
_MOST_SUGGESTED = 8


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `explain` gives: an image's score for one class, as `shares.sum() + bias`.

    Attributes
    ----------
    predicted
        The model's label for the image, or for a multi-label model a tuple of its labels.
    label
        The class that the rest is about.
    score : float
        The classifier's score for `label`.
    size : (int, int)
        The image's height and width as the model sees it, after any shrinking to `max_side`.
    positions : ndarray of shape (N, 2)
        x, y of the points that selection kept, in pixels of that size.
    scales : ndarray of shape (N,)
        The radius, in those pixels, of the region that each point describes.
    shares : ndarray of shape (N,) or None
        Each point's part of the score. A positive share speaks for `label`.
    bias : float or None
        The part of the score that belongs to no point.
    probability : float or None
        The probability of `label`, or None if the model has no calibration.
    why_no_shares : str or None
        Why `shares` and `bias` are None, if they are.
    channels : ndarray of shape (N,)
        The place in the model's `channels_` of each point's channel.
    mirrored : ndarray of shape (N,)
        Whether each point was found in the mirror image. Its position is flipped back.

    Examples
    --------
    >>> import numpy as np
    >>> points = np.array([[4.0, 9.0], [30.0, 9.0]]), np.ones(2)
    >>> heat = Explanation("cat", "cat", 1.0, (20, 40), *points, np.array([3, -1]), -1).heat_map()
    >>> heat.shape, round(float(heat[:, :20].sum()), 3)
    ((20, 40), 3.0)
    """

    predicted: Any
    label: Any
    score: float
    size: tuple[int, int]
    positions: np.ndarray
    scales: np.ndarray
    shares: np.ndarray | None = None
    bias: float | None = None
    probability: float | None = None
    why_no_shares: str | None = None
    channels: np.ndarray | None = None
    mirrored: np.ndarray | None = None

    def heat_map(self, max_side: int = 300) -> np.ndarray:
        """Spread each share over its point's region, as a Gaussian.

        Parameters
        ----------
        max_side : int, default 300
            A larger image gets a coarser map, with this many cells along its longer side.

        Returns
        -------
        ndarray of shape (rows, columns)
            It covers the whole image, and has the same sum as the shares.
        """
        checks.integer("max_side", max_side, 1)
        if self.shares is None:
            raise UserError(f"there is no heat map, since {self.why_no_shares}")
        height, width = self.size
        shrink = min(1.0, max_side / max(self.size))
        heat = np.zeros([max(1, round(side * shrink)) for side in self.size])
        spreads = np.maximum(self.scales / 2, _LEAST_SPREAD * max(self.size))
        for part in slices(len(spreads), _POINTS_AT_ONCE):
            x, y = self.positions[part].T
            down = _gaussians(y, spreads[part], height, heat.shape[0])
            across = _gaussians(x, spreads[part], width, heat.shape[1])
            heat += down.T @ (across * self.shares[part, None])
        return heat


def _gaussians(centres: np.ndarray, spreads: np.ndarray, pixels: int, cells: int) -> np.ndarray:
    """(N, cells) weights along one side of an image. Each row sums to 1."""
    places = (np.arange(cells) + 0.5) * pixels / cells - 0.5
    squares = ((places - centres[:, None]) / spreads[:, None]) ** 2
    weights = np.exp((squares.min(1, keepdims=True) - squares) / 2)
    return weights / weights.sum(1, keepdims=True)


def explain(model: BagOfFeatures, image: Any, label: Any = None) -> Explanation:
    """Predict an image's label, and divide a class's score among the image's points.

    A linear classifier's score is a bias plus one term for each entry of the vector. Each term is
    divided among the points in proportion to what they added to that entry, and under max pooling
    it all goes to the winner. So the shares and the bias add up to the score. The points are those
    of every channel, and with `mirror` also those of the mirror image.

    Parameters
    ----------
    model : BagOfFeatures
        A fitted model, on whose device the work is done. With a kernel SVM, or an encoder or
        classifier of your own, the result has the prediction and the score, but no shares.
    image : path, PIL image, array, tensor or Features
        One image.
    label : optional
        The class whose evidence is wanted. The default is the one with the highest score.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> upright = [np.tile(np.arange(48, dtype=np.uint8) % n * 20, (48, 1)) for n in (7, 9, 11)]
    >>> images = upright + [image.T for image in upright]
    >>> model = BagOfFeatures(vocabulary=Vocabulary(4)).fit(images, ["upright"] * 3 + ["level"] * 3)
    >>> why = explain(model, images[0])
    >>> why.label, bool(np.isclose(why.shares.sum() + why.bias, why.score, atol=1e-4))
    ('upright', True)
    """
    if not isinstance(model, BagOfFeatures):
        raise UserError(f"explain takes a BagOfFeatures, as gpubof.load gives, not {model!r}")
    check_is_fitted(model, "classifier_", "fit(images, labels)")
    engine = engine_of(model)
    index = None if label is None else index_of_class(engine, label)
    with engine.working(), torch.no_grad():
        batches = engine.inputs(image).batches
        if len(batches) != 1:
            raise UserError(f"explain takes one image, not {len(batches)}")
        [batch] = batches
        return explain_batch(engine, batch, batches, index)


def index_of_class(engine: Engine, label: Any) -> int:
    """A class may also be given by its text, which is all that a command line has."""
    if engine.classifier_ is None:
        raise UserError(f"the model was fitted without labels, and so has no class {label!r}")
    names = [str(one) for one in engine.classes.tolist()]
    for index, one in enumerate(engine.classes.tolist()):
        if np.ndim(label) == 0 and label in (one, names[index]):
            return index
    nearest = get_close_matches(str(label), names, _MOST_SUGGESTED, cutoff=0)
    some = "Its classes are" if len(nearest) == len(names) else "The most alike are"
    raise UserError(f"the model has no class {label!r}. {some}: {', '.join(nearest)}")


def explain_batch(
    engine: Engine, batch: Batch, batches: Batches, label_index: int | None
) -> Explanation:
    """From the one image of `batches`, as it was read. Call it within `engine.working`."""
    classifier, context, channels = engine.classifier_, batches.context, engine.channels_
    assert classifier is not None, "this engine was fitted without labels"
    views = [_Seen.of(view, batch, batches) for view in views_of(channels, engine.mirror_)]
    sums = [sum(one.vector for one in views if one.view.channel is own) for own in channels]
    vectors = classifier.to_device(torch.cat(sums, 1))  # type: ignore[arg-type]
    scores = classifier.apply(vectors, context).numpy(force=True)
    index = int(scores.argmax()) if label_index is None else label_index
    height, width = (batch.images or batch.points).sizes[0].tolist()
    [predicted] = classifier.predict_from(scores).tolist()
    classes, calibrated = engine.classes.tolist(), classifier.calibrated_temperature_ is not None
    places = [channels.index(one.view.channel) for one in views]
    counts = [len(one.kept.descriptors) for one in views]
    positions, scales = zip(*(one.regions(height, width) for one in views), strict=True)
    plain = Explanation(
        predicted=tuple(compress(classes, predicted)) if classifier.multi_label_ else predicted,
        label=classes[index],
        score=float(scores[0, index]),
        size=(height, width),
        positions=np.concatenate(positions),
        scales=np.concatenate(scales),
        probability=float(classifier.probabilities(scores)[0, index]) if calibrated else None,
        channels=np.repeat(places, counts),
        mirrored=np.repeat([one.view.mirrored for one in views], counts),
    )
    for stage in *(channel.encoding_ for channel in channels), classifier:
        if not is_own(type(stage)):  # even a subclass of ours may work in another way
            reason = f"gpubof cannot tell what a point adds in your own {type(stage).__name__}"
            return replace(plain, why_no_shares=reason)
    if (linear := classifier.terms(vectors, index)) is None:
        reason = f"{classifier!r} does not score by a sum over points, as a linear SVM does"
        return replace(plain, why_no_shares=reason)
    terms = linear[0].to(batches.device).split([one.vector_length for one in channels], 1)
    shares = [
        one.shares(terms[place], sums[place], context)
        for one, place in zip(views, places, strict=True)
    ]
    return replace(plain, shares=torch.cat(shares).numpy(force=True), bias=float(linear[1][0]))


class _Seen(NamedTuple):
    """The points that a channel keeps of one image or its mirror image, and their vector."""

    view: View
    kept: Features
    vector: torch.Tensor

    @classmethod
    def of(cls, view: View, batch: Batch, batches: Batches) -> "_Seen":
        channel, context = view.channel, batches.context
        described = channel.describe(*sides_of(batch, batches, view.mirrored))
        kept = channel.select(described, context).points
        if len(kept.descriptors):
            return cls(view, kept, channel.encoding_.encode(kept, context))
        return cls(view, kept, kept.strengths.new_zeros((1, channel.vector_length)))

    def regions(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The points' positions and radii in the unflipped picture, which has this size."""
        positions, scales = (
            self.kept.positions.numpy(force=True),
            self.kept.scales.numpy(force=True),
        )
        stretch = (np.array([width, height]) / self.kept.sizes[0, ::-1]).astype(np.float32)
        if (stretch != 1).any():
            positions, scales = (positions + 0.5) * stretch - 0.5, scales * stretch.mean()
        if self.view.mirrored:
            positions = np.stack([width - 1 - positions[:, 0], positions[:, 1]], 1)
        return positions, scales

    def shares(self, terms: torch.Tensor, total: Any, context: Context) -> torch.Tensor:
        """Each point's part of its channel's terms, given the channel's whole vector."""
        if not len(self.kept.descriptors):
            return self.kept.strengths
        own = torch.where(total != 0, terms * (self.vector / total), 0)
        return self.view.channel.encoding_.shares(self.kept, own, context)
