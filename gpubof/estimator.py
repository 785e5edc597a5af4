"""`BagOfFeatures`: the engine as a scikit-learn estimator."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from gpubof.cache.memory import cache_in, folder_of
from gpubof.channel import STAGES, Channel
from gpubof.classify.base import Classifier
from gpubof.classify.labels import as_labels, label_matrix, require_order
from gpubof.core.errors import UserError
from gpubof.core.learnt import declared
from gpubof.core.stage import Stage, check_is_fitted, defaults_of, learnt_of
from gpubof.encoding.base import Encoder
from gpubof.engine import Engine
from gpubof.features.base import Extractor
from gpubof.frames import FramedOutput
from gpubof.inputs import Tally
from gpubof.runtime.context import Context
from gpubof.runtime.devices import gather, resolve_device
from gpubof.runtime.progress import no_progress, progress_bar
from gpubof.selection.base import Selection
from gpubof.tuning.tuner import Tuner
from gpubof.vectors import NoCache
from gpubof.vocabulary.kmeans import Vocabulary

_HOST = torch.device("cpu")


class BagOfFeatures(FramedOutput, Stage):
    """Describe, select, encode and classify images, as one scikit-learn estimator.

    Wherever it takes `images`, they are paths, encoded bytes, PIL images, arrays or tensors of any
    mix of sizes. They come as a list, a batch array, a pandas column, a folder's path, a torch or
    Hugging Face data set, a `DataLoader`, any iterable, or one `Images` or `Features`.

    Parameters
    ----------
    features : Extractor, default DenseSIFT()
        Finds and describes each image's points.
    selection : Selection, default KeepAll()
        Keeps some of the points.
    vocabulary : Vocabulary, default Vocabulary()
        How the visual words are learnt.
    encoding : Encoder, default Histogram()
        Pools an image's points into one vector.
    classifier : Classifier, default SVM()
        Labels the vectors.
    device : str, default "auto"
        "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
    backend : {"auto", "fused", "library"}, default "auto"
        Whether gpubof's own kernels or the libraries' operations run.
    seed : int, default 0
        Decides every random choice.
    max_side : int or None, default 300
        Images with a longer side are shrunk to this many pixels, unless that would leave them too
        thin to describe. None leaves them as they are.
    threads : int or None, default None
        None uses every core that the process may use.
    bands : sequence of int, optional
        One band of each picture to read as grey, or three to read as red, green and blue, counted
        from 0. The default is the colours that the file declares.
    encoder : BagOfFeatures or path, optional
        A fitted or saved model, from which everything before the classifier is taken, so that `fit`
        learns only the classifier. Its channels, `mirror`, `max_side` and `bands` then apply.
    memory : path or joblib.Memory, optional
        A folder that keeps words, vectors and Gram matrices by the contents of the images, so that
        a search over the classifier's settings describes and encodes each fold only once.
    verbose : bool, default False
        Whether to show progress bars, on standard error or in a notebook.
    channels : list of Channel, optional
        Several kinds of feature, each with its own first four stages and its weight, in place of
        those four arguments. An image's vector is the channels' vectors end to end.
    mirror : bool, default False
        Whether an image's vector is summed with that of its left-to-right mirror image.
    tuner : Tuner, optional
        Makes `fit` choose the channels' weights and positions, `mirror` and C by cross-validation
        on the training images. It does nothing in a fit without labels.

    Attributes
    ----------
    features_, selection_, vocabulary_, encoding_, classifier_ : Stage
        The fitted stages. Those that were passed in stay unfitted.
    channels_ : list of Channel
        The fitted channels that are in use. If there are several, each has the first four stages.
    mirror_ : bool
        Whether the fitted model adds the mirror image's vector.
    chosen_ : dict
        With a `tuner`: the chosen `weights` of all the given channels, the factor of their
        `positions` if they have any, `mirror` and a linear SVM's `C`; the number of `images` that
        decided; the `steps` taken; and the cross-validated score of each channel `alone`, and of
        the others `without` it.
    classes_ : ndarray of shape (classes,)
        The sorted labels.

    References
    ----------
    Csurka, Dance, Fan, Willamowski and Bray, "Visual categorization with bags of keypoints", 2004.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> upright = [np.tile(np.arange(48, dtype=np.uint8) % n * 20, (48, 1)) for n in (7, 9, 11)]
    >>> images = upright + [image.T for image in upright]
    >>> model = BagOfFeatures(vocabulary=Vocabulary(size=4))
    >>> model.fit(images, ["upright"] * 3 + ["level"] * 3).predict(images[2:4]).tolist()
    ['upright', 'level']
    """

    frozen = ("encoder",)

    channels_: list[Channel]
    chosen_: dict[str, Any]
    classifier_: Classifier
    encoder_: Engine
    mirror_: bool
    reading_rule_: int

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
        bands: Sequence[int] | None = None,
        encoder: "BagOfFeatures | str | os.PathLike[str] | None" = None,
        memory: Any = None,
        verbose: bool = False,
        channels: Sequence[Channel] | None = None,
        mirror: bool = False,
        tuner: Tuner | None = None,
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
        self.bands = bands
        self.encoder = encoder
        self.memory = memory
        self.verbose = verbose
        self.channels = channels
        self.mirror = mirror
        self.tuner = tuner

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learn every stage. A fit that fails leaves the model as it was.

        Parameters
        ----------
        images : collection of n images
        labels : array-like of shape (n,), optional
            All text or all numbers. For a multi-label problem, an (n, classes) matrix of 0 and 1,
            or a set of labels for each image. The default is those that class folders or a data
            set give. With False, or if there are none, all but the classifier is learnt.
        """
        self._fit(images, labels)
        return self

    def fit_transform(self, images: Any, labels: Any = None) -> Any:
        """`fit`, and then `transform` of the same images.

        Parameters
        ----------
        images : collection of n images
        labels : array-like of shape (n,), optional
        """
        listed = self._fit(images, labels)  # since a stream can be read only once
        return self._framed(self._collect(listed, self.vector_length, _HOST, scored=False), images)

    def transform(self, images: Any) -> Any:
        """The (n, D) unnormalised float32 vectors, as a NumPy array or as `set_output` asks.

        Parameters
        ----------
        images : collection of n images
        """
        return self._framed(self._collect(images, self.vector_length, _HOST, scored=False), images)

    def encode(self, images: Any) -> torch.Tensor:
        """The (n, D) unnormalised float32 vectors, as a tensor that stays on the model's device.

        Parameters
        ----------
        images : collection of n images
        """
        return self._collect(images, self.vector_length, resolve_device(self.device), scored=False)

    def predict(self, images: Any) -> np.ndarray:
        """The (n,) labels, of the type that `fit` was given; if multi-label, (n, classes) 0 and 1.

        Parameters
        ----------
        images : collection of n images
        """
        scores = self._collect(images, len(self.classes_), _HOST, scored=True)
        return self.classifier_.predict_from(scores)

    def predict_proba(self, images: Any) -> np.ndarray:
        """(n, classes) calibrated probabilities, in the order of `classes_`.

        A row adds up to 1, unless the model is multi-label.

        Parameters
        ----------
        images : collection of n images
        """
        width = len(self.classes_)
        self.classifier_.require_calibration()
        return self.classifier_.probabilities(self._collect(images, width, _HOST, scored=True))

    def decision_function(self, images: Any) -> np.ndarray:
        """(n, classes) scores in the order of `classes_`; (n,) for two, as in scikit-learn.

        Parameters
        ----------
        images : collection of n images
        """
        scores = self._collect(images, len(self.classes_), _HOST, scored=True)
        return self.classifier_.decisions_from(scores)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, or for a multi-label model the mean average precision, from 0 to 1.

        Parameters
        ----------
        X : collection of n images
        y : array-like of shape (n,), optional
            The true labels, as for `fit`. The default is those that class folders or a data set
            give.
        sample_weight : array-like of shape (n,), optional
            By default all images count alike.
        """
        width, engine = len(self.classes_), engine_of(self)
        with engine.working():
            inputs = engine.inputs(X, labelled="test" if y is None else None)
        labels = self._true_labels(inputs.labels if y is None else y, len(inputs.batches))
        scores = self._collect(inputs.images, width, _HOST, scored=True)
        return self.classifier_.score_from(scores.numpy(), labels, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as one safetensors file, which `gpubof.load` opens.

        Parameters
        ----------
        path : path
            A file that is already there is replaced.
        """
        check_is_fitted(self)
        engine_of(self).save(path)

    @property
    def features_(self) -> Extractor:
        """The fitted extractor."""
        return self._channel().features_

    @property
    def selection_(self) -> Selection:
        """The fitted selection rule."""
        return self._channel().selection_

    @property
    def vocabulary_(self) -> Vocabulary:
        """The fitted vocabulary, whose words lie in the encoder's space."""
        return self.encoding_.vocabulary_

    @property
    def encoding_(self) -> Encoder:
        """The fitted encoder."""
        return self._channel().encoding_

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        check_is_fitted(self, "classifier_", "fit(images, labels)")
        return self.classifier_.classes_

    @property
    def vector_length(self) -> int:
        """D, the number of entries in an image's vector."""
        check_is_fitted(self, "channels_")
        return sum(channel.vector_length for channel in self.channels_)

    def set_params(self, **params: Any) -> Self:
        """Change settings. `vocabulary__size=64` reaches into a stage, even one left as None.

        Parameters
        ----------
        **params
            The new values, named as `get_params` names them.
        """
        for name in {key.partition("__")[0] for key in params if "__" in key}:
            if name in STAGES and getattr(self, name) is None:
                setattr(self, name, Channel().stage(name))
            elif name == "classifier":
                self.classifier = Engine([], self.classifier).given_classifier
        return super().set_params(**params)

    def check(self) -> None:
        """Raise `BadSetting` for a setting that cannot work."""
        engine_of(self).check_all()
        folder_of(self.memory)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, TransformerTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _channel(self) -> Channel:
        check_is_fitted(self, "channels_")
        if (count := len(self.channels_)) > 1:
            raise AttributeError(f"this model has {count} channels: see the stages of channels_[i]")
        return self.channels_[0]

    def _take_learnt(self, engine: Engine) -> Self:
        self.forget()
        vars(self).update({key: one for key, one in learnt_of(engine).items() if one is not None})
        return self

    def _fit(self, images: Any, labels: Any) -> Any:
        """Returns the images as they were listed."""
        if self.encoder is self:
            raise UserError("a model cannot be its own encoder: use BagOfFeatures(encoder=model)")
        engine = engine_of(self)
        engine.forget()
        engine.check_all()
        require_order(labels)
        with self._working(engine) as (context, cache):
            wanted = "train" if labels is None else "unlabelled" if labels is False else None
            inputs = engine.inputs(images, context, labelled=wanted)
            labels = inputs.labels if labels is None or labels is False else labels
            tally = engine.fit(inputs, labels, cache)
        tally.warn(stacklevel=3)
        self._take_learnt(engine)
        return inputs.images

    def _true_labels(self, labels: Any, count: int) -> np.ndarray:
        """Labels to score against, checked before any image is read."""
        if labels is None:
            raise UserError("these images come without labels: call score(images, labels)")
        require_order(labels)
        if self.classifier_.multi_label_:
            return label_matrix(labels, self.classes_, count)
        truth = as_labels(labels, count)
        [own], given = self.classes_[:1].tolist(), truth[:1].tolist()
        if given and isinstance(own, str) != isinstance(given[0], str):
            raise UserError(f"the model's labels are such as {own!r}, so none is {given[0]!r}")
        return truth

    @contextmanager
    def _working(self, engine: Engine) -> Iterator[tuple[Context, NoCache]]:
        with engine.working(), cache_in(self.memory, engine) as cache:
            progress = progress_bar if self.verbose else no_progress
            yield replace(engine.context(), progress=progress), cache

    def _collect(self, images: Any, width: int, device: torch.device, scored: bool) -> torch.Tensor:
        engine, tally = engine_of(self), Tally()
        with self._working(engine) as (context, cache):
            inputs = engine.inputs(images, context)
            parts = tally.count(
                inputs, (engine.scores if scored else engine.vectors)(inputs, cache)
            )
            rows = (part.scores if scored else part.vectors for part in parts)
            values = gather(rows, len(inputs.batches), width, device)
        tally.warn(stacklevel=3)
        return values


def engine_of(model: BagOfFeatures) -> Engine:
    """An engine with the model's present settings, which shares all that the model has learnt."""
    short = {name: getattr(model, name) for name in STAGES if getattr(model, name) is not None}
    if short and model.channels is not None:
        raise UserError(
            f"{' and '.join(short)} cannot be set beside channels. Give each Channel its own, "
            "or reach one by its place, as in channels__0__features__step"
        )
    settings = {name: getattr(model, name) for name in defaults_of(Engine)}
    if model.channels is None:
        settings["channels"] = [Channel(**short)]
    engine = Engine(**settings)
    if "channels_" in vars(model):
        vars(engine).update({name: vars(model).get(name) for name in declared(Engine)})
    return engine


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    backend: str = "auto",
    trusted: Iterable[type] = (),
) -> BagOfFeatures:
    """Open a saved model, on any device. Nothing that the file names is imported.

    Parameters
    ----------
    path : path
        A file written by `BagOfFeatures.save` or by a run, in this release or an earlier one.
    device, backend : str, default "auto"
        As for `BagOfFeatures`, whatever the model was trained with.
    trusted : iterable of classes
        The stages of your own that the model may use.

    Raises
    ------
    UserError
        If the file is damaged, needs a newer release, or uses a class that is not trusted.

    Examples
    --------
    >>> import numpy as np, pathlib, tempfile
    >>> from gpubof import BagOfFeatures, Vocabulary, load
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 40, 40), np.uint8)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.safetensors")
    ...     BagOfFeatures(vocabulary=Vocabulary(size=4)).fit(images).save(path)
    ...     load(path, device="cpu").transform(images).shape
    (2, 84)
    """
    return _model_of(Engine.load(path, device, backend, trusted))


def _model_of(engine: Engine) -> BagOfFeatures:
    settings = engine.get_params(deep=False)
    settings["encoder"] = engine.encoder and _model_of(engine.encoder)
    first, *others = engine.channels
    if not others and (first.weight, first.max_side) == (1, None):
        settings |= {name: getattr(first, name) for name in STAGES} | {"channels": None}
    return BagOfFeatures(**settings)._take_learnt(engine)
