"""A job's settings, and the steps of a run that depend on its task. This one classifies."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gpubof.data.sources.dataset import DataSet
from gpubof.data.sources.folders import Item
from gpubof.data.sources.split import Protocol, Split
from gpubof.engine import Engine
from gpubof.estimator import engine_of
from gpubof.experiment.evaluation import Evaluation
from gpubof.experiment.metrics import figures
from gpubof.experiment.results import Result
from gpubof.experiment.run_files import write_files
from gpubof.runtime.context import Context


@dataclass(frozen=True)
class Job:
    """What to train, on what, and how to split it."""

    model: Any  # a BagOfFeatures, or a retrieval job's ImageIndex
    data: DataSet
    protocol: Protocol
    cache: bool
    config: dict[str, Any]  # the settings as the user spelt them, for the record
    notes: dict[str, Any] = field(default_factory=dict)  # further entries of the result

    def engine(self) -> Engine:
        """The unfitted stages, with the device and the threads that they use."""
        return engine_of(self.model)

    def begin(
        self, engine: Engine, root: Path, context: Context
    ) -> tuple[list[Item], Evaluation, Split]:
        """List and divide the pictures, and refuse a problem that cannot be solved."""
        protocol = self.protocol
        items = self.data.items(root, protocol.file, engine.extractor.suffixes, protocol.classifies)
        evaluation = Evaluation(engine, root, protocol, context, self.cache)
        split = protocol.apply(items, evaluation.contents)
        if context.ranks.rank == 0 and protocol.classifies:
            engine.check_problem(len(split.train))
        return items, evaluation, split

    def sizes(self, split: Split) -> str:
        """The numbers of images, in words."""
        return split.sizes()

    def outcome(self, evaluation: Any, split: Split) -> Result:
        """The scores, and the counts of images and points."""
        multi_label = self.protocol.classifies and self.data.separator is not None
        score = partial(
            figures,
            predictions=evaluation.predictions,
            classes=evaluation.classes,
            multi_label=multi_label,
        )
        folds = [{**score(fold.test), "images": fold.counts} for fold in split.folds()]
        return {
            **({"multi_label": True} if multi_label else {}),
            **score(split.test),
            **({"folds": folds} if folds else {}),
            **counted(evaluation, split.counts),
            **self._chosen(evaluation.engine),
        }

    def write(self, evaluation: Any, split: Split, result: Result, folder: Path) -> None:
        """Put the run's four files into a folder."""
        join = result["data"].get("separator", "").join
        predictions = [evaluation.predictions[item] for item in split.test]
        columns = {
            "predicted": [join(one.labels) for one in predictions],
            "score": [f"{one.score:.6f}" for one in predictions],
        }
        write_files(evaluation.engine, split, columns, result, folder)

    def _chosen(self, engine: Engine) -> Result:
        """What a tuner chose, if there was one, with the channels under their names."""
        if not (chosen := vars(engine).get("chosen_")):
            return {}
        names = self.config.get("channels") or ["channel"]
        keys = "weights", "alone", "without"
        return {
            "chosen": chosen | {key: dict(zip(names, chosen[key], strict=True)) for key in keys}
        }


def counted(evaluation: Evaluation, images: dict[str, int]) -> Result:
    """A result's counts of images and points."""
    tally = evaluation.tally
    return {
        "images": {**images, "skipped": len(evaluation.skipped)},
        "descriptors_per_image": {
            "found": tally.found / tally.images,
            "kept": tally.kept / tally.images,
        },
    }
