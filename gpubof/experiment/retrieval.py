"""The job of `task=retrieval`: index a folder of scenes, and let its pictures query each other."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpubof.cache.fingerprints import fingerprint
from gpubof.core.errors import UserError
from gpubof.core.model_file import digest_of, flatten
from gpubof.core.stage import clone
from gpubof.data.sources.folders import Item
from gpubof.data.sources.split import Split
from gpubof.engine import Engine
from gpubof.experiment.evaluation import Evaluation
from gpubof.experiment.job import Job, counted
from gpubof.experiment.rankings import Answer, judge, retrieval_figures
from gpubof.experiment.results import QUERIES, RETRIEVAL, Result
from gpubof.experiment.run_files import write_files
from gpubof.retrieval.index import ImageIndex
from gpubof.runtime.context import Context


class Searching(Evaluation):
    """Indexes the pictures and judges each one's full ranking. Unreadable files are left out."""

    def __init__(self, job: Job, engine: Engine, root: Path, context: Context) -> None:
        super().__init__(engine, root, job.protocol, context, job.cache)
        self.index: ImageIndex = job.model
        self.indexed: list[Item] = []  # by id
        self.answers: list[Answer] = []

    @property
    def classes(self) -> list[str]:
        """The scenes."""
        return sorted({item.label for item in self.indexed})

    def identify(self, split: Split) -> str:
        """With an `encoder`'s words, which no setting shows."""
        words = [digest_of(self.engine.channels_)] if self.index.encoder is not None else []
        return fingerprint(super().identify(split), words)

    def warm_up(self, split: Split) -> None:
        """A tiny run, so that compiling and loading kernels is not counted in any stage."""
        small, paths = clone(self.index), self._paths(split.test[:2])
        with suppress(UserError), warnings.catch_warnings(), small.using():
            warnings.simplefilter("ignore")  # the real run reports whatever matters
            small.fit(paths).search(paths, k=2)
        flatten(small.engine())  # which refuses, before the work, a stage that could not be saved

    def run(self, items: Sequence[Item], split: Split) -> Split:
        """Returns the distractors and the queries that could be read."""
        paths, index = self._paths(items), self.index
        with index.using(self.context, self._cache, self._skip, self.tally):
            index.fit(paths, names=[item.path for item in items])
            by_path = {item.path: item for item in items}
            self.indexed = [by_path[name] for name in index.names.values()]
            split = divided(self.indexed)
            ids, queries = {item: id_ for id_, item in enumerate(self.indexed)}, {*split.test}
            scenes = np.unique([item.label for item in self.indexed], return_inverse=True)[1]
            # The same list is passed again, so that no picture is described twice.
            for places, found, scores in index.search_batches(paths, len(index)):
                for place, ranked, own in zip(places, found, scores, strict=True):
                    if items[place] in queries:
                        self.answers.append(judge(ids[items[place]], ranked, own, scenes))
        for others in self.context.ranks.all_gather(self.skipped):
            self.skipped.update(others)
        spans = self.engine.inputs(paths, self.context).batches.own_chunks()
        self.own_items = {item for span in spans for item in items[span]}
        self._warn()
        return split


def divided(items: Sequence[Item]) -> Split:
    """The pictures that are alone in their scenes, and the others, which are the queries."""
    sizes = Counter(item.label for item in items)
    if not (queries := [item for item in items if sizes[item.label] > 1]):
        raise UserError(
            f"each of the {len(sizes)} scenes has only one readable picture, so no query would "
            "have a right answer. Put the pictures of one scene into one folder"
        )
    if len(sizes) == 1:
        raise UserError(
            f"all {len(items)} pictures are of the one scene {items[0].label}, so every answer "
            "would be right. Give each scene a folder of its own"
        )
    return Split([item for item in items if sizes[item.label] == 1], queries, QUERIES)


@dataclass(frozen=True)
class RetrievalJob(Job):
    """Its `model` is an `ImageIndex`, and the labels of its data are scenes."""

    def engine(self) -> Engine:
        return self.model.engine()

    def begin(
        self, engine: Engine, root: Path, context: Context
    ) -> tuple[list[Item], Evaluation, Split]:
        items = self.data.items(root, None, engine.extractor.suffixes)
        return items, Searching(self, engine, root, context), divided(items)

    def sizes(self, split: Split) -> str:
        return f"{len(split.test)} queries and {len(split.train)} distractors"

    def outcome(self, evaluation: Searching, split: Split) -> Result:
        scenes = [item.label for item in evaluation.indexed]
        return {
            "task": RETRIEVAL,
            **retrieval_figures(evaluation.answers, scenes),
            **counted(evaluation, {"indexed": len(scenes), QUERIES: len(split.test)}),
        }

    def write(self, evaluation: Searching, split: Split, result: Result, folder: Path) -> None:
        answers = evaluation.answers
        items = [*evaluation.indexed, Item("", "")]  # the id -1 stands for no picture
        columns = {
            "predicted": [items[one.best].label for one in answers],
            "score": [f"{one.score:.6g}" for one in answers],
            "average_precision": [f"{one.average_precision:.6f}" for one in answers],
            "first": [items[one.best].path for one in answers],
            "first_right": [items[one.first_right].path for one in answers],
            "first_right_rank": [str(one.rank or "") for one in answers],
        }
        write_files(self.model.engine(), split, columns, result, folder)
