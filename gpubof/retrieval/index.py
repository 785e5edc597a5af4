"""`ImageIndex`: a collection of pictures that can be searched by a picture."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpubof.cache.memory import cache_in, folder_of
from gpubof.channel import STAGES, Channel
from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.stage import Stage, check_is_fitted, clone
from gpubof.data.sources.base import Handler, fail
from gpubof.encoding.base import Encoder
from gpubof.engine import Engine
from gpubof.features.base import Extractor
from gpubof.inputs import Inputs, Tally
from gpubof.ops.dispatch import resolve_backend
from gpubof.retrieval import folder as folders
from gpubof.retrieval.coder import Coder
from gpubof.retrieval.contents import Contents, LabelColumn
from gpubof.retrieval.inverted import InvertedEncoder, words_for
from gpubof.retrieval.learning import adopt, learn
from gpubof.retrieval.passes import (
    Found,
    Match,
    added,
    labels_of,
    matches_of,
    neighbours_of,
    room_for,
    searched,
)
from gpubof.retrieval.planning import check_stages, lender_of, own_channel, placed, planned_engine
from gpubof.retrieval.ranking import Ranker
from gpubof.runtime.context import Context
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.progress import no_progress, progress_bar
from gpubof.selection.base import Selection
from gpubof.vectors import NoCache
from gpubof.vocabulary.kmeans import Vocabulary

_SEARCH_SETTINGS = ("verify", "expand")  # which are saved, and may be changed at any time
_OUTGROWN = 4  # times as many words as were learnt


@dataclass
class _Job:
    """What a command hands in. `fitted` has the images that `fit` was given, as it read them."""

    context: Context | None = None
    cache: NoCache | None = None
    on_unreadable: Handler | None = None
    tally: Tally | None = None
    keeps: bool = False
    fitted: tuple[Any, Inputs] | None = None


class ImageIndex(Stage):
    """Find the pictures that show the same scene, object or picture as a query.

    Wherever it takes `images`, they are whatever `BagOfFeatures` takes. Pictures get the ids 0, 1,
    2 and so on in the order added, and an id is never used again. The words stay fixed as the index
    grows, and it gives the same results however its pictures came to be there.

    Parameters
    ----------
    features : Extractor, default DoGSIFT(upright=False, max_points=2000, prefer_large=True)
    selection : Selection, default KeepAll()
    vocabulary : Vocabulary, default Vocabulary(samples_per_word=24, iterations=4)
        Without a size, `ASMK` and `TfIdf` learn about 40 words a picture, and at most 65,536.
    encoding : Encoder, default ASMK()
        `ASMK` and `TfIdf` fill an inverted file. Any other encoder's vectors are centred, and
        compared by their cosine.
    channels : list of Channel, optional
        In place of the four stages above, whose defaults they share. Several channels' scores are
        standardised, and averaged with the channels' weights.
    verify : int, default 50
        This many of a query's best candidates are verified spatially, which raises the scores of
        those that have inliers. It needs a channel with an inverted file, and uses the first.
    expand : int, default 4
        This many of a query's best results are searched for in turn, which raises the scores of
        the pictures that resemble them.
    device, backend, seed, threads, bands, memory, verbose
        As for `BagOfFeatures`.
    max_side : int or None, default 640
        Images with a longer side are shrunk to this many pixels. None leaves them as they are.
    encoder : ImageIndex, BagOfFeatures or path, optional
        A fitted or saved index or model, whose channels and `max_side` are used, so that `fit`
        learns no words. The words of a model's `Histogram` go to `encoding`.

    Attributes
    ----------
    notes : dict
        Anything that JSON can hold, which is saved and loaded with the index.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import ImageIndex
    >>> images = np.random.default_rng(0).integers(0, 256, (6, 80, 80), np.uint8)
    >>> index = ImageIndex().fit(images[:4]).add(images[4:])
    >>> ids, scores = index.search([np.rot90(images[5]), images[1][8:, 8:]], k=1)
    >>> ids.tolist()
    [[5], [1]]
    """

    frozen = ("encoder",)

    contents_: Contents

    def __init__(
        self,
        features: Extractor | None = None,
        selection: Selection | None = None,
        vocabulary: Vocabulary | None = None,
        encoding: Encoder | None = None,
        channels: Sequence[Channel] | None = None,
        verify: int = 50,
        expand: int = 4,
        device: str = "auto",
        backend: str = "auto",
        seed: int = 0,
        max_side: int | None = 640,
        threads: int | None = None,
        bands: Sequence[int] | None = None,
        encoder: Any = None,
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.selection = selection
        self.vocabulary = vocabulary
        self.encoding = encoding
        self.channels = channels
        self.verify = verify
        self.expand = expand
        self.device = device
        self.backend = backend
        self.seed = seed
        self.max_side = max_side
        self.threads = threads
        self.bands = bands
        self.encoder = encoder
        self.memory = memory
        self.verbose = verbose
        self.notes: dict[str, Any] = {}
        self._revisions: dict[Path, str] = {}  # of the folders that it was loaded from or saved to
        self._job = _Job()

    def fit(
        self, images: Any, names: Sequence[str] | None = None, stamps: Sequence[str] | None = None
    ) -> Self:
        """Learn the words from the images, empty the index, and add them.

        Parameters
        ----------
        images : collection of n images
            Of more than 2,048, a random sample teaches the words.
        names, stamps : n strings, optional
            As for `add`.
        """
        self.check_all()
        engine, lender = planned_engine(self), lender_of(self)
        with self._changing(), engine.working(), self._cache(engine) as cache:
            inputs = self._inputs(engine, images)
            if not len(inputs.batches) and lender is None:
                raise UserError("there are no images to fit to")
            labels = labels_of(inputs, names, stamps)
            if lender is None:
                coder = learn(engine, inputs, cache)
            elif isinstance(lender, Coder):
                coder = lender
            else:
                coder = adopt(engine, own_channel(self).stage("encoding"), inputs, cache)
            self.contents_ = added(Contents(coder), inputs, labels, self._job.tally or Tally())
        if self._job.keeps:
            self._job.fitted = images, inputs
        return self

    def add(
        self, images: Any, names: Sequence[str] | None = None, stamps: Sequence[str] | None = None
    ) -> Self:
        """Add images, which get the ids from `next_id` on. If it fails, none is added.

        Parameters
        ----------
        images : collection of n images
        names : n strings, optional
            The default is a file's path, and "" for any other image.
        stamps : n strings, optional
            Anything else to keep with each image, such as a sign of its file's version.
        """
        with self._changing():
            contents = self._contents()
            with (engine := self._engine_of(contents)).working():
                inputs = self._inputs(engine, images)
                labels = labels_of(inputs, names, stamps)
                self.contents_ = added(contents, inputs, labels, self._job.tally or Tally())
        return self

    def remove(self, ids: Any) -> Self:
        """Remove pictures. The others keep their ids.

        Parameters
        ----------
        ids : int or array-like of int
            Each must be in the index.
        """
        with self._changing():
            self.contents_ = self._contents().without(ids)
        return self

    def search(self, queries: Any, k: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Find each query's k most similar pictures, best first. A tie goes to the lowest id.

        Parameters
        ----------
        queries : collection of n images
        k : int, default 10

        Returns
        -------
        ids, scores : (n, k) arrays of int64 and float32
            A list is padded with the id −1 and the score −∞ if the index has under k pictures. A
            query without points gets only padding. Unrelated pictures score about 0.
        """
        contents = self._contents()
        with (engine := self._engine_of(contents)).working():
            inputs = self._inputs(engine, queries)
            ids, scores = room_for(len(inputs.batches), k)
            ranker = self._ranker(contents, inputs.batches.context)
            for indices, some_ids, some_scores in searched(ranker, inputs.batches, int(k)):
                ids[indices], scores[indices] = some_ids, some_scores
        return ids, scores

    def search_batches(self, queries: Any, k: int = 10) -> Iterator[Found]:
        """As `search`, in flat memory: yields some queries' places, their ids and their scores.

        Parameters
        ----------
        queries : collection of n images
        k : int, default 10
        """
        contents = self._contents()
        room_for(1, k)
        with (engine := self._engine_of(contents)).working():
            batches = self._inputs(engine, queries).batches
            yield from searched(self._ranker(contents, batches.context), batches, int(k))

    def neighbours(self, ids: Any = None, k: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """As `search`, with stored pictures as the queries. None finds itself, and no file is read.

        A stored point has only its nearest word, so `search` is a little more accurate.

        Parameters
        ----------
        ids : array-like of n ints, optional
            The default is all of `ids`.
        k : int, default 10
        """
        contents = self._contents()
        places = np.arange(len(contents.ids)) if ids is None else contents.places_of(ids)
        with (engine := self._engine_of(contents)).working():
            ids, scores = neighbours_of(self._ranker(contents, self._context(engine)), places, k)
        return ids, scores

    def match(self, query: Any, ids: Any) -> list[Match]:
        """Verify one image spatially against stored pictures.

        Parameters
        ----------
        query : one image
        ids : array-like of int
            Such as a row of `search`'s, without its padding.

        Returns
        -------
        list of Match
            For each id, the number of `inliers`, the (3, 3) `transform` from the query to the
            picture, the (inliers, 2, 2) matched `points` and the two pictures' (2, 2) `sizes`. All
            are in pixels of the pictures after `max_side`.
        """
        contents = self._contents()
        places = contents.places_of(ids)
        with (engine := self._engine_of(contents)).working():
            batches = engine.inputs(query).batches
            return matches_of(self._ranker(contents, batches.context), batches, places)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Commit the index to a folder, in one step. Only what is not yet there is written.

        Parameters
        ----------
        path : path
            A new or empty folder, or an index, which is replaced.

        Raises
        ------
        UserError
            If something else is there, or if this index came from that folder and another writer
            has changed it since.
        """
        folder = Path(path).expanduser()
        with self._changing():
            contents = self._contents()
            self._check_searching()
            settings = {name: int(getattr(self, name)) for name in _SEARCH_SETTINGS}
            stored = folders.Stored(contents, settings, self.notes, "")
            stored = folders.write(folder, stored, self._revisions.get(folder.resolve()))
            self.contents_, self._revisions[folder.resolve()] = stored.contents, stored.revision

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str = "auto",
        backend: str = "auto",
        trusted: Iterable[type] = (),
        thorough: bool = False,
    ) -> Self:
        """Open a saved index, which is memory-mapped. Later changes to the folder do not reach it.

        Parameters
        ----------
        path : path
            The folder.
        device, backend, trusted
            As for `gpubof.load`.
        thorough : bool, default False
            Whether to compare all of an index of over 256 MiB with its checksums, and not only its
            tables. A smaller one is always compared whole.

        Raises
        ------
        UserError
            If the folder is no index, is damaged, or needs a newer release.
        """
        folder, place = Path(path).expanduser(), resolve_device(device)
        resolve_backend(backend, place)
        stored = folders.read(folder, place, trusted, thorough)
        engine = stored.contents.coder.engine_
        read = {
            name: clone(getattr(engine, name)) for name in ("channels", "seed", "max_side", "bands")
        }
        index = cls(device=device, backend=backend, **read, **stored.settings)
        index.contents_, index.notes = stored.contents, stored.notes
        index._revisions[folder.resolve()] = stored.revision
        return index

    def __len__(self) -> int:
        return len(self.contents_.ids) if "contents_" in vars(self) else 0

    def __bool__(self) -> bool:
        return True

    @property
    def ids(self) -> np.ndarray:
        """The ids of the pictures in the index, ascending."""
        return self._contents().ids

    @property
    def next_id(self) -> int:
        """The id that the next picture will get."""
        return self._contents().next_id

    @property
    def names(self) -> Mapping[int, str]:
        """Each picture's name, by its id."""
        return LabelColumn(self._contents(), 0)

    @property
    def stamps(self) -> Mapping[int, str]:
        """Each picture's stamp, by its id."""
        return LabelColumn(self._contents(), 1)

    @property
    def channels_(self) -> list[Channel]:
        """The fitted channels."""
        return self._contents().coder.channels

    @property
    def words(self) -> int:
        """The size of the first channel's vocabulary."""
        return self._contents().coder.sizes[0]

    @property
    def outgrown(self) -> bool:
        """Whether the collection has grown so far that four times as many words would suit it."""
        wanted = words_for(len(self))
        return any(
            isinstance(encoder := one.encoding_, InvertedEncoder)
            and wanted >= _OUTGROWN * max(words_for(encoder.pictures_), one.vector_length)
            for one in self.channels_
        )

    def engine(self) -> Engine:
        """An engine with this index's channels and settings, which a command gives to its cache."""
        if "contents_" in vars(self):
            return self._engine_of(self.contents_)
        return planned_engine(self)

    @contextmanager
    def using(
        self,
        context: Context | None = None,
        cache: NoCache | None = None,
        on_unreadable: Handler | None = None,
        tally: Tally | None = None,
    ) -> Iterator[Self]:
        """Within the block, work as part of a larger job.

        What `fit` has read and described is kept until the block ends, as far as it fits in memory,
        and serves a search for the same `images` object.

        Parameters
        ----------
        context : Context, optional
            Gives the timer, the progress bars and the ranks.
        cache : optional
            It takes the place of `memory`.
        on_unreadable : callable, optional
            It is given the error of each bad file, perhaps more than once, and raises it or returns
            to skip the file. A skipped file gets no id, and as a query only padding.
        tally : optional
            It counts the pictures that are added, and their points.
        """
        outer, self._job = self._job, _Job(context, cache, on_unreadable, tally, keeps=True)
        try:
            yield self
        finally:
            self._job = outer

    def set_params(self, **params: Any) -> Self:
        """Change settings. `vocabulary__size=4096` reaches into a stage, even one left as None.

        Parameters
        ----------
        **params
            The new values, named as `get_params` names them.
        """
        for name in STAGES.keys() & {key.partition("__")[0] for key in params if "__" in key}:
            setattr(self, name, own_channel(self).stage(name))
        return super().set_params(**params)

    def check(self) -> None:
        """Raise `BadSetting` for a setting that cannot work."""
        self._check_searching()
        folder_of(self.memory)
        check_stages(self)

    def _check_searching(self) -> None:
        checks.integer("verify", self.verify, 0, 10_000)
        checks.integer("expand", self.expand, 0, 100)

    def _engine_of(self, contents: Contents) -> Engine:
        return placed(contents.coder.engine_, self)

    def _contents(self) -> Contents:
        check_is_fitted(self, "contents_")
        return self.contents_

    def _changing(self) -> AbstractContextManager[Any]:
        """Changes take turns. Searches need not wait for them."""
        return self.prepared("lock", threading.RLock)

    def _cache(self, engine: Engine) -> AbstractContextManager[NoCache]:
        return nullcontext(self._job.cache) if self._job.cache else cache_in(self.memory, engine)

    def _context(self, engine: Engine) -> Context:
        own = engine.context()
        if given := self._job.context:
            return replace(given, backend=own.backend, seed=own.seed)
        return replace(own, progress=progress_bar if self.verbose else no_progress)

    def _inputs(self, engine: Engine, images: Any) -> Inputs:
        job = self._job
        if job.fitted and job.fitted[0] is images:
            return job.fitted[1]
        return engine.inputs(images, self._context(engine), job.on_unreadable or fail)

    def _ranker(self, contents: Contents, context: Context) -> Ranker:
        self._check_searching()
        device = resolve_device(self.device)
        return Ranker(contents, device, context, int(self.verify), int(self.expand))
