"""One run, from settings to its four files."""

import logging
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.sources.dataset import DataSet
from gpubof.data.sources.manifest import COLUMNS
from gpubof.data.sources.split import Protocol, Split
from gpubof.estimator import BagOfFeatures, engine_of
from gpubof.experiment import machine, results
from gpubof.experiment.evaluation import Evaluation
from gpubof.experiment.fingerprints import fingerprint
from gpubof.ops.dispatch import resolve_backend
from gpubof.runtime.context import Progress, no_progress
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.files import replacing, write_csv
from gpubof.runtime.ranks import joined
from gpubof.runtime.timing import Timer

log = logging.getLogger("gpubof")
_WARNINGS_LOGGED = 20


@dataclass(frozen=True)
class Job:
    model: BagOfFeatures
    data: DataSet
    protocol: Protocol
    cache: bool
    config: dict[str, Any]  # the settings as the user spelt them, for the record


def run(
    job: Job, folder: Path, progress: Progress = no_progress, resume: bool = False
) -> results.Result | None:
    """Returns the result, except on ranks other than 0, which write nothing.

    With `resume`, a folder that holds this job's result for the same inputs is left as it is.
    """
    engine = engine_of(job.model)
    engine.check_all()
    device = resolve_device(engine.device)
    backend = resolve_backend(engine.backend, device)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / results.FAILURE).unlink(missing_ok=True)
    given, written = Path(job.protocol.file or "").expanduser(), folder / results.SPLIT
    if given.resolve() == written.resolve():
        raise UserError(
            f"the run would write over its split.file={given}: choose another hydra.run.dir"
        )
    root = job.data.locate(job.protocol.file, folder)

    with joined(device) as ranks, engine.working() as threads, _collecting_warnings() as messages:
        started = time.perf_counter()
        context = replace(engine.context(), timer=Timer(device), progress=progress, ranks=ranks)
        items = job.data.items(root, job.protocol.file, engine.extractor.suffixes)
        split = job.protocol.apply(items)
        if ranks.rank == 0:
            engine.check_problem(len(split.train))
        log.info("device %s, backend %s, %d threads", device, backend.name, threads)
        sizes = len(split.train), len(split.test)
        log.info("%d training and %d %s images in %s", *sizes, split.scored, root)

        evaluation = Evaluation(engine, root, job.protocol, context, job.cache)
        inputs = evaluation.identify(split)
        if resume and (finished := results.finished(folder, job.config, inputs)):
            log.info("finished earlier, and left as it is")
            return finished
        warming = time.perf_counter()
        evaluation.warm_up(split)
        ranks.all_gather(None)  # so that no rank's compiling is counted in another's stages
        warm_up = time.perf_counter() - warming
        with machine.watching_memory(device) as peaks, closing(evaluation):
            split = evaluation.run(items, split)
        seconds = {**context.timer.seconds(), "total": time.perf_counter() - started - warm_up}
        images_per_rank = ranks.all_gather(len(evaluation.own_items & {*split.train, *split.test}))
    if ranks.rank:
        return None

    tally, skipped = evaluation.tally, len(evaluation.skipped)
    result = {
        "status": "ok",
        **_accuracies(evaluation, split),
        "images": {"train": len(split.train), "test": len(split.test), "skipped": skipped},
        "descriptors_per_image": {
            "found": tally.found / tally.images,
            "kept": tally.kept / tally.images,
        },
        "seconds": {stage: round(value, 4) for stage, value in seconds.items()},
        "warm_up_seconds": round(warm_up, 4),
        "cached": evaluation.cached,
        "peak_memory_mb": peaks,
        "device": device.type if job.config["device"] in ("auto", "cuda") else str(device),
        "backend": backend.name,
        "fallbacks": sorted(backend.fallbacks),
        "threads": threads,
        "hardware": machine.hardware(device),
        "images_per_rank": images_per_rank,
        "data": {
            "root": str(root),
            "classes": engine.classes.tolist(),
            "scored": split.scored,
            "copies_not_scored": len(evaluation.copies),
            "split_id": fingerprint(split),
            "inputs_id": inputs,
        },
        "config": job.config,
        "versions": machine.versions(),
        "warnings": messages,
    }
    _write(folder, evaluation, split, result)
    return result


def _accuracies(evaluation: Evaluation, split: Split) -> dict[str, Any]:
    sizes = Counter(item.label for item in split.test)
    right = Counter(
        item.label for item in split.test if evaluation.predictions[item].label == item.label
    )
    per_class = {label: right[label] / size for label, size in sizes.items()}
    return {
        "accuracy": right.total() / sizes.total(),
        "mean_class_accuracy": sum(per_class.values()) / len(per_class),
        "per_class": per_class,
    }


def _write(folder: Path, evaluation: Evaluation, split: Split, result: results.Result) -> None:
    """All four files are drafted before any is replaced, and the result is replaced last."""
    for leftover in folder.glob(".*.part"):  # of a run that was killed here
        leftover.unlink(missing_ok=True)
    with ExitStack() as drafts:
        record, model, predictions, parts = (
            drafts.enter_context(replacing(folder / name))
            for name in (results.RESULT, results.MODEL, results.PREDICTIONS, results.SPLIT)
        )
        evaluation.engine.save(model)
        scored = ((item, evaluation.predictions[item]) for item in split.test)
        write_csv(
            predictions,
            ("path", "label", "predicted", "score"),
            ((item.path, item.label, label, f"{score:.6f}") for item, (label, score) in scored),
        )
        rows = [(item.path, item.label, "train") for item in split.train]
        write_csv(parts, COLUMNS, rows + [(item.path, item.label, "test") for item in split.test])
        record.write_text(results.as_json(result), encoding="utf-8")
        (folder / results.RESULT).unlink(missing_ok=True)  # it must never describe other files


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResultWarning)
        try:
            yield messages
        finally:
            messages += dict.fromkeys(str(warning.message) for warning in caught)
            for message in messages[:_WARNINGS_LOGGED]:
                log.warning("warning: %s", message)
            if len(messages) > _WARNINGS_LOGGED:
                log.warning(
                    "%d more warnings are in %s", len(messages) - _WARNINGS_LOGGED, results.RESULT
                )
