"""`ImageIndex`: a collection of pictures that can be searched by a picture."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gpubof.cache.memory import cache_in, folder_of
from gpubof.channel import STAGES, Channel
from gpubof.core import checks
from gpubof.core.errors import BadSetting, ResultWarning, UserError
from gpubof.core.stage import Stage, check_is_fitted, clone, defaults_of
from gpubof.data.decoders.read import is_path
from gpubof.data.sources.base import Batch, Handler, fail
from gpubof.encoding.base import Encoder
from gpubof.engine import Engine
from gpubof.features.base import Extractor
from gpubof.features.dog_sift import DoGSIFT
from gpubof.inputs import Inputs, Tally
from gpubof.ops.dispatch import resolve_backend
from gpubof.retrieval import folder as folders
from gpubof.retrieval.asmk import ASMK
from gpubof.retrieval.coder import Coder
from gpubof.retrieval.contents import Contents
from gpubof.retrieval.inverted import InvertedEncoder, words_for
from gpubof.retrieval.learning import adopt, learn
from gpubof.retrieval.ranking import Ranked, Ranker
from gpubof.retrieval.segments import Entries, Label
from gpubof.runtime.context import Context
from gpubof.runtime.devices import require_memory, resolve_device
from gpubof.runtime.progress import no_progress, progress_bar
from gpubof.runtime.threads import slices, thread_imap
from gpubof.selection.base import Selection
from gpubof.vectors import NoCache
from gpubof.vocabulary.kmeans import Vocabulary

_SEARCH_SETTINGS = ("verify", "expand")  # which are saved, and may be changed at any time
_OUTGROWN = 4  # times as many words as were learnt
_STORED_AT_ONCE = {"cpu": 128, "cuda": 4096}  # queries
_MOST_NAMED = 10  # the most images that one warning names


class Match(NamedTuple):
    """How a query's points match a stored picture's, in the pixels of both after `max_side`."""

    inliers: int
    transform: np.ndarray  # (3, 3) homography from the query to the picture; NaN without inliers
    points: np.ndarray  # (inliers, 2, 2): x, y in the query at [:, 0], in the picture at [:, 1]
    sizes: np.ndarray  # (2, 2): the height and width of the query, and then of the picture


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
        In place of the four stages above. Several channels' scores are standardised, and averaged
        with the channels' weights.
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
        engine, lender = self._planned_engine(), self._lender()
        with self._changing(), engine.working(), self._cache(engine) as cache:
            inputs = self._inputs(engine, images)
            if not len(inputs.batches) and lender is None:
                raise UserError("there are no images to fit to")
            labels = _labels(inputs, names, stamps)
            if lender is None:
                coder = learn(engine, inputs, cache)
            elif isinstance(lender, Coder):
                coder = lender
            else:
                coder = adopt(engine, self._stage("encoding"), inputs, cache)
            self.contents_ = _added(Contents(coder), inputs, labels, self._job.tally)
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
                labels = _labels(inputs, names, stamps)
                self.contents_ = _added(contents, inputs, labels, self._job.tally)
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
            ids, scores = _room_for(len(inputs.batches), k)
            for indices, some_ids, some_scores in self._search(contents, inputs, k):
                ids[indices], scores[indices] = some_ids, some_scores
        return ids, scores

    def search_batches(
        self, queries: Any, k: int = 10
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """As `search`, in flat memory: yields some queries' places, their ids and their scores.

        Parameters
        ----------
        queries : collection of n images
        k : int, default 10
        """
        contents = self._contents()
        _room_for(1, k)
        with (engine := self._engine_of(contents)).working():
            yield from self._search(contents, self._inputs(engine, queries), k)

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
        asked = np.arange(len(contents.ids)) if ids is None else contents.places_of(ids)
        places, rows = np.unique(asked, return_inverse=True)
        found = _room_for(len(asked), k)
        with (engine := self._engine_of(contents)).working():
            ranker = self._ranker(contents, self._context(engine))
            context, kind = ranker.context, ranker.device.type

            def rank(part: slice) -> tuple[slice, Ranked]:
                return part, ranker.rank_stored(places[part], int(k))

            def own() -> Iterator[tuple[slice, Ranked]]:
                size = min(ranker.most_queries, _STORED_AT_ONCE[kind])
                parts = context.ranks.share(slices(len(places), size))
                on_cpu = thread_imap(rank, parts, timer=context.timer)
                return on_cpu if kind == "cpu" else map(rank, parts)

            with context.progress("searching", len(places)) as advance:
                for part, ranked in context.ranks.merge(own()):
                    found.ids[part], found.scores[part] = ranked
                    advance(len(ranked.ids))
        return found.ids[rows], found.scores[rows]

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
        if contents.coder.geometric is None:
            raise UserError("this index keeps no points: one channel needs ASMK or TfIdf")
        places = contents.places_of(ids)
        with (engine := self._engine_of(contents)).working():
            batches = engine.inputs(query).batches
            if len(batches) != 1:
                raise UserError(f"match takes one query, not {len(batches)}")
            [coded] = batches.map(lambda one: contents.coder.code(one, batches, as_queries=True))
            assert coded.points is not None
            found = self._ranker(contents, batches.context).verified(coded.points, places[None])
        sizes = [np.stack([coded.points.sizes[0], contents.size_of(at)]) for at in places]
        return [
            Match(int(found.inliers[at]), found.transforms[at], found.points(at), sizes[at])
            for at in range(len(places))
        ]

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
    def names(self) -> dict[int, str]:
        """Each picture's name, by its id. Every access reads them all."""
        return self._label_column(0)

    @property
    def stamps(self) -> dict[int, str]:
        """Each picture's stamp, by its id. Every access reads them all."""
        return self._label_column(1)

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
        """Whether the collection has grown so far that `fit` would learn four times the words."""
        wanted = words_for(len(self))
        return any(
            isinstance(encoder := one.encoding_, InvertedEncoder)
            and one.stage("vocabulary").size is None
            and wanted >= _OUTGROWN * max(words_for(encoder.pictures_), one.vector_length)
            for one in self.channels_
        )

    def engine(self) -> Engine:
        """An engine with this index's channels and settings, which a command gives to its cache."""
        if "contents_" in vars(self):
            return self._engine_of(self.contents_)
        return self._planned_engine()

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
            setattr(self, name, self._stage(name))
        return super().set_params(**params)

    def check(self) -> None:
        """Raise `BadSetting` for a setting that cannot work."""
        self._check_searching()
        folder_of(self.memory)
        given = [name for name in STAGES if getattr(self, name) is not None]
        if self.channels is not None and given:
            raise UserError(f"{given[0]} cannot be set beside channels: give it to a Channel")
        if self.encoder is not None:
            self._check_beside_encoder()
        self._planned_engine().check_all()

    def _check_searching(self) -> None:
        checks.integer("verify", self.verify, 0, 10_000)
        checks.integer("expand", self.expand, 0, 100)

    def _check_beside_encoder(self) -> None:
        lender, used = self._lender(), self._planned_engine()
        names = ["features", "selection", "vocabulary", "channels"]
        names += ["encoding"] if isinstance(lender, Coder) else []
        given = [name for name in names if getattr(self, name) is not None]
        for name in ("max_side", "bands"):
            if getattr(self, name) not in (defaults_of(ImageIndex)[name], getattr(used, name)):
                given.append(name)
        if given:
            raise UserError(f"{' and '.join(given)} cannot be set beside this encoder")
        if not isinstance(self._stage("encoding"), InvertedEncoder):
            raise BadSetting("encoding", self.encoding, "ASMK or TfIdf, beside an encoder")

    def _stage(self, name: str) -> Any:
        """The unfitted stage of that name, or its default."""
        defaults = {
            "features": DoGSIFT(upright=False, max_points=2000, prefer_large=True),
            "vocabulary": Vocabulary(samples_per_word=24, iterations=4),
            "encoding": ASMK(),
        }
        given = getattr(self, name)
        return (defaults.get(name) or STAGES[name][1]()) if given is None else given

    def _lender(self) -> Coder | Engine | None:
        """What `encoder` gives: all that an index has learnt, or a model's channels."""

        def open_it(given: Any = self.encoder) -> Coder | Engine:
            if is_path(given) and os.path.isdir(os.path.expanduser(given)):
                given = ImageIndex.load(given, self.device, self.backend)
            if isinstance(given, ImageIndex):
                return given._contents().coder
            return Engine(
                [Channel()], device=self.device, backend=self.backend, encoder=given
            ).origin

        if self.encoder is None:
            return None
        return self.prepared((id(self.encoder), self.device), open_it)

    def _planned_engine(self) -> Engine:
        """The engine that `fit` starts from."""
        if lender := self._lender():
            return self._placed(lender.engine_ if isinstance(lender, Coder) else lender)
        channels: Any = self.channels
        if channels is None:
            channels = [Channel(**{name: self._stage(name) for name in STAGES})]
        reading = {"seed": self.seed, "max_side": self.max_side, "bands": self.bands}
        return self._placed(Engine(clone(channels), **reading))

    def _engine_of(self, contents: Contents) -> Engine:
        return self._placed(contents.coder.engine_)

    def _placed(self, engine: Engine) -> Engine:
        return copy(engine).set_params(
            device=self.device, backend=self.backend, threads=self.threads
        )

    def _contents(self) -> Contents:
        check_is_fitted(self, "contents_")
        return self.contents_

    def _label_column(self, column: int) -> dict[int, str]:
        contents = self._contents()
        labels = zip(contents.ids.tolist(), contents.labels(), strict=True)
        return {id: label[column] for id, label in labels}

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

    def _search(
        self, contents: Contents, inputs: Inputs, k: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        ranker, batches = self._ranker(contents, inputs.batches.context), inputs.batches
        most = min(batches.most_images, ranker.most_queries)
        batches = contents.coder.limit(replace(batches, most_images=most))

        def search(batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            queries = contents.coder.code(batch, batches, as_queries=True)
            return batch.indices, *ranker.rank(queries, int(k))

        return batches.map(search, "searching")


def _room_for(queries: int, k: int) -> Ranked:
    checks.integer("k", k, 1)
    if (size := 12 * queries * int(k)) > 1 << 26:
        what = f"{k:,} results for each of {queries:,} queries"
        require_memory(what, size, resolve_device("cpu"), "Lower k.")
    return Ranked.padding(queries, int(k))


def _labels(inputs: Inputs, names: Any, stamps: Any) -> list[Label]:
    count, images = len(inputs.batches), inputs.images
    if names is None and isinstance(images, list | tuple):
        names = [os.fspath(image) if is_path(image) else "" for image in images]

    def column(key: str, given: Any) -> list[str]:
        texts = [""] * count if given is None else [given] if is_path(given) else [*given]
        if len(texts) != count or not all(map(is_path, texts)):
            raise UserError(f"{key} must have one string for each of the {count} images")
        return [*map(os.fspath, texts)]

    return [*zip(column("names", names), column("stamps", stamps), strict=True)]


def _added(
    contents: Contents, inputs: Inputs, labels: list[Label], tally: Tally | None
) -> Contents:
    coder, batches = contents.coder, contents.coder.limit(inputs.batches)
    timer, blank = batches.context.timer, list[int]()

    def code(batch: Batch) -> tuple[np.ndarray, np.ndarray, Entries, int, int]:
        coded = coder.code(batch, batches, as_queries=False)
        with timer.stage("index"):
            empty = coded.empty.numpy(force=True)
            return batch.indices, empty, coder.entries(coded), coded.found, coded.kept

    def parts() -> Iterator[tuple[list[Label], Entries]]:
        for indices, empty, entries, found, kept in batches.map(code, "indexing"):
            if tally:
                tally.images += len(indices)
                tally.found, tally.kept = tally.found + found, tally.kept + kept
            blank.extend(indices[empty].tolist())
            yield [labels[at] for at in indices.tolist()], entries

    with timer.stage("index"):
        contents = contents.added(parts())
    if blank:
        named = ", ".join(map(inputs.name, blank[:_MOST_NAMED]))
        more = f" and {len(blank) - _MOST_NAMED} more" if len(blank) > _MOST_NAMED else ""
        message = (
            f"{len(blank)} of {len(labels)} images have no points, so no search will find them"
        )
        warnings.warn(f"{message}: {named}{more}", ResultWarning, stacklevel=3)
    return contents
