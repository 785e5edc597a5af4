"""`BagOfFeatures`: the stages, joined into one scikit-learn estimator."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from gpubof.classify.base import Classifier, as_decisions, number_classes
from gpubof.classify.svm import SVM
from gpubof.core import checks
from gpubof.core.errors import BadSetting, ResultWarning, UserError
from gpubof.core.model_file import read_stage, write_stage
from gpubof.core.stage import Stage, clone, is_learnt
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch, Handler, fail
from gpubof.encoding.base import MAX_LENGTH, Encoder, require_length
from gpubof.encoding.histogram import Histogram
from gpubof.features.base import Extractor
from gpubof.features.dense_sift import DenseSIFT
from gpubof.ops.dispatch import BACKENDS, resolve_backend
from gpubof.runtime.context import Context
from gpubof.runtime.devices import PerDevice, gather, resolve_device
from gpubof.runtime.threads import allowed_cores, using_threads
from gpubof.selection.base import KeepAll, Selection
from gpubof.vocabulary.kmeans import Vocabulary

# For each stage: the class that it must belong to, and the default.
_STAGES: dict[str, tuple[type[Stage], type[Stage]]] = {
    "features": (Extractor, DenseSIFT),
    "selection": (Selection, KeepAll),
    "vocabulary": (Vocabulary, Vocabulary),
    "encoding": (Encoder, Histogram),
    "classifier": (Classifier, SVM),
}
_HOST = torch.device("cpu")
_BATCH_ENTRIES = PerDevice(1 << 23, 1 << 27)  # of one batch's vectors


class Encoded(NamedTuple):
    """One batch's vectors, how many points made them and, once classified, their scores."""

    indices: np.ndarray
    vectors: torch.Tensor
    found: int
    kept: int
    empty: torch.Tensor | int  # images without points
    scores: torch.Tensor = torch.empty(0)  # (n, classes), on the host


@dataclass
class Tally:
    images: int = 0
    found: int = 0
    kept: int = 0
    empty: torch.Tensor | int = 0

    def count(self, parts: Iterable[Encoded]) -> Iterator[Encoded]:
        for part in parts:
            self.images += len(part.indices)
            self.found += part.found
            self.kept += part.kept
            self.empty = self.empty + part.empty
            yield part

    def warn(self) -> None:
        if empty := int(self.empty):
            message = f"{empty} of {self.images} images have no points, and so a vector of zeros"
            warnings.warn(message, ResultWarning, stacklevel=4)


class BagOfFeatures(ClassifierMixin, Stage):
    """Describe, select, encode and classify images.

    A stage left as None is the default: `DenseSIFT()`, no selection, `Vocabulary()`, `Histogram()`
    and `SVM()`. Images are paths, PIL images, arrays or tensors of any sizes, or one `Images` or
    `Features`; those longer than `max_side` are shrunk. `threads=None` uses every allowed core.
    """

    def __init__(
        self,
        features: Extractor | None = None,
        selection: Selection | None = None,
        vocabulary: Vocabulary | None = None,
        encoding: Encoder | None = None,
        classifier: Classifier | None = None,
        device: str = "auto",
        backend: str = "auto",
        seed: int = 0,
        max_side: int | None = 300,
        threads: int | None = None,
    ) -> None:
        self.features = features
        self.selection = selection
        self.vocabulary = vocabulary
        self.encoding = encoding
        self.classifier = classifier
        self.device = device
        self.backend = backend
        self.seed = seed
        self.max_side = max_side
        self.threads = threads

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learn every stage; without labels, all but the classifier."""
        self.check_all()
        # A copy learns, so that a fit that fails leaves this model as it was.
        fresh, tally = clone(self), Tally()
        training = replace(fresh.batches(images), retain=True)
        if not len(training):
            raise UserError("there are no images to fit to")
        if labels is not None:
            classes, numbers = number_classes(labels, len(training))
            training = replace(training, labels=numbers)
            self.check_problem(len(training))
        with self.working():
            fresh.fit_encoder(training)
            if labels is not None:
                parts = tally.count(fresh.vectors_of(training))
                fresh.fit_classifier(parts, classes[numbers], training.context)
        tally.warn()
        self.forget()
        self.__dict__.update({key: value for key, value in vars(fresh).items() if is_learnt(key)})
        return self

    def fit_transform(self, images: Any, labels: Any = None) -> np.ndarray:
        images = list(images) if isinstance(images, Iterator) else images
        return self.fit(images, labels).transform(images)

    def transform(self, images: Any) -> np.ndarray:
        """(n, D) unnormalised float32 vectors."""
        return self._collect(images, self.vector_length, _HOST, scored=False).numpy()

    def encode(self, images: Any) -> torch.Tensor:
        """As `transform`, but the vectors stay on the model's device."""
        return self._collect(images, self.vector_length, resolve_device(self.device), scored=False)

    def predict(self, images: Any) -> np.ndarray:
        winners = self._scores(images).argmax(1)
        return self.classes_[winners]

    def decision_function(self, images: Any) -> np.ndarray:
        """(n, classes) scores in the order of `classes_`; (n,) for two, as in scikit-learn."""
        return as_decisions(self._scores(images))

    def save(self, path: str | os.PathLike[str]) -> None:
        self._require("encoding_")
        write_stage(self, Path(path).expanduser())

    @property
    def classes_(self) -> np.ndarray:
        self._require("classifier_")
        return self.classifier_.classes_

    @property
    def vocabulary_(self) -> Vocabulary:
        self._require("encoding_")
        return self.encoding_.vocabulary_

    @property
    def vector_length(self) -> int:
        words = self.vocabulary_.words_
        return self.encoding_.length(*words.shape)

    def set_params(self, **params: Any) -> Self:
        for name in {key.partition("__")[0] for key in params if "__" in key} & set(_STAGES):
            setattr(self, name, self.stage(name))  # a default must exist before it can be changed
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        tags.target_tags.required = False
        return tags

    def stage(self, name: str) -> Any:
        """The unfitted stage of that name, or its default."""
        return _STAGES[name][1]() if getattr(self, name) is None else getattr(self, name)

    def check(self) -> None:
        for name, (kind, _) in _STAGES.items():
            if not isinstance(self.stage(name), kind):
                raise BadSetting(name, self.stage(name), f"an instance of gpubof.{kind.__name__}")
        checks.choice("backend", self.backend, BACKENDS)
        checks.seed("seed", self.seed)
        checks.integer("max_side", self.max_side, 1, optional=True)
        checks.integer("threads", self.threads, 1, 4096, optional=True)
        require_length(self._planned_length())

    def check_fitted(self) -> None:
        """That the learnt stages fit together, as they may not in a file from elsewhere."""
        self.check_all()
        for name in ("features", "selection", "encoding"):
            if not isinstance(stage := getattr(self, f"{name}_"), _STAGES[name][0]):
                raise BadSetting(name, stage, "a fitted stage of that kind")
            stage.check_all()
        if "classifier_" in vars(self):
            self.classifier_.check_all()
        length = self.vector_length
        if length > MAX_LENGTH or (
            "classifier_" in vars(self) and self.classifier_.n_features_in_ != length
        ):
            raise UserError(f"its vectors of {length:,} entries do not suit its classifier")

    # The steps of fitting and predicting, for callers that time, cache or stream them.

    def working(self) -> AbstractContextManager[int]:
        return using_threads(int(self.threads or allowed_cores()))

    def context(self) -> Context:
        backend = resolve_backend(self.backend, resolve_device(self.device))
        return Context(backend.setting, int(self.seed))

    def batches(
        self, images: Any, context: Context | None = None, on_unreadable: Handler = fail
    ) -> Batches:
        # Once fitted, an extractor can refuse a file unlike those in training.
        extractor = vars(self).get("features_") or self.stage("features")
        source = extractor.source(images, self.max_side, self.needs_colour, on_unreadable)
        return Batches(source, resolve_device(self.device), context or self.context())

    def check_problem(self, count: int) -> None:
        """Refuse, before any image is read, a classifier that cannot learn from `count` images."""
        device, kind = resolve_device(self.device), self.stage("encoding").kind
        self.stage("classifier").check_problem(kind, count, self._planned_length(), device)

    def fit_encoder(self, training: Batches) -> None:
        """Learn the stages from pixels to vectors."""
        context, timer = training.context, training.context.timer
        with timer.stage("describe"):
            self.features_ = clone(self.stage("features")).fit(training, context)
        described = training.then(lambda batch: self._describe(batch, training))
        with timer.stage("select"):
            self.selection_ = clone(self.stage("selection")).fit(described, context)
        selected = described.then(lambda batch: self._select(batch, context))
        with timer.stage("vocabulary"):
            vocabulary = clone(self.stage("vocabulary"))
            self.encoding_ = clone(self.stage("encoding")).fit(selected, vocabulary, context)

    def fit_classifier(self, parts: Iterable[Encoded], labels: Any, context: Context) -> None:
        with context.timer.stage("classify"):
            self.classifier_ = clone(self.stage("classifier")).fit_batches(
                (part.vectors for part in parts),
                labels,
                self.vector_length,
                resolve_device(self.device),
                context,
                self.encoding_.kind,
            )

    def vectors_of(self, batches: Batches) -> Iterator[Encoded]:
        """Among several ranks, only rank 0 gets them."""
        encode = partial(self._encode, batches=batches)
        return self._sized(batches).map(encode, "encoding", leader_only=True)

    def scores_of(self, batches: Batches) -> Iterator[Encoded]:
        def classify(batch: Batch) -> Encoded:
            part = self.classify(self._encode(batch, batches), batches.context)
            alone = batches.context.ranks.count == 1  # vectors are too large to send for nothing
            return part if alone else part._replace(vectors=part.vectors.new_empty(0))

        return self._sized(batches).map(classify, "classifying")

    def classify(self, part: Encoded, context: Context) -> Encoded:
        with context.timer.stage("classify"):
            scores = self.classifier_.scores(self.classifier_.at_home(part.vectors), context).cpu()
        if scores.shape != (len(part.indices), len(self.classes_)) or scores.isnan().any():
            raise UserError(f"{self.classifier_!r} gave NaN, or not one score for each class")
        return part._replace(scores=scores)

    def _planned_length(self) -> int:
        encoder = self.stage("encoding")
        return encoder.length(self.stage("vocabulary").size or encoder.default_words)

    def _sized(self, batches: Batches) -> Batches:
        most = max(1, _BATCH_ENTRIES.on(batches.device) // self.vector_length)
        return replace(batches, most_images=min(most, batches.most_images))

    def _describe(self, batch: Batch, batches: Batches) -> Batch:
        if batch.images is None:
            return batch
        extract = partial(self.features_.extract, batch.images, batches.context)
        with batches.context.timer.stage("describe"):
            features = batches.features_once(batch, extract) if self.features_.costly else extract()
        return replace(batch, features=features)

    def _select(self, batch: Batch, context: Context) -> Batch:
        if not len(batch.points.descriptors):
            return batch
        with context.timer.stage("select"):
            return replace(
                batch, features=self.selection_.select(batch.points, batch.images, context)
            )

    def _encode(self, batch: Batch, batches: Batches) -> Encoded:
        batch, context = self._describe(batch, batches), batches.context
        found, kept = len(batch.points.descriptors), self._select(batch, context).points
        with context.timer.stage("pool"):
            if found:
                vectors = self.encoding_.encode(kept, context)
            else:
                vectors = kept.strengths.new_zeros((len(batch), self.vector_length))
            empty = (kept.counts == 0).sum()
        return Encoded(batch.indices, vectors, found, len(kept.descriptors), empty)

    def _scores(self, images: Any) -> np.ndarray:
        return self._collect(images, len(self.classes_), _HOST, scored=True).numpy()

    def _collect(self, images: Any, width: int, device: torch.device, scored: bool) -> torch.Tensor:
        batches, tally = self.batches(images), Tally()
        with self.working():
            parts = tally.count(self.scores_of(batches) if scored else self.vectors_of(batches))
            rows = (part.scores if scored else part.vectors for part in parts)
            values = gather(rows, len(batches), width, device)
        tally.warn()
        return values

    def _require(self, stage: str) -> None:
        if stage not in vars(self):
            call = "fit(images, labels)" if stage == "classifier_" else "fit"
            raise NotFittedError(f"this model is not fitted yet: call {call} first")


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    backend: str = "auto",
    trusted: Iterable[type] = (),
) -> BagOfFeatures:
    """A saved model, on any device. It may use only gpubof's stages and the `trusted` classes."""
    place = resolve_device(device)
    resolve_backend(backend, place)
    model = read_stage(Path(path).expanduser(), place, trusted)
    try:
        model.set_params(device=device, backend=backend, threads=None).check_fitted()
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{path} holds no whole, valid model: {error}") from None
    return model
