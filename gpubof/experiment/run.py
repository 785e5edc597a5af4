"""One run, from settings to its four files."""

import logging
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.sources.dataset import DataSet
from gpubof.data.sources.manifest import COLUMNS
from gpubof.data.sources.split import Protocol, Split
from gpubof.engine import Engine
from gpubof.estimator import BagOfFeatures, engine_of
from gpubof.experiment import machine, results
from gpubof.experiment.changes import still_holds
from gpubof.experiment.evaluation import Evaluation
from gpubof.experiment.fingerprints import fingerprint
from gpubof.experiment.origin import code_id, pictures_id
from gpubof.experiment.results import COMPUTATION, Origin
from gpubof.experiment.run_folder import RunFolder
from gpubof.ops.dispatch import resolve_backend
from gpubof.runtime.context import Progress, no_progress
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.files import write_csv, write_text
from gpubof.runtime.ranks import joined
from gpubof.runtime.timing import Timer

log = logging.getLogger("gpubof")
_WARNINGS_LOGGED = 20


@dataclass(frozen=True)
class Job:
    """What to train, on what, and how to split it."""

    model: BagOfFeatures
    data: DataSet
    protocol: Protocol
    cache: bool
    config: dict[str, Any]  # the settings as the user spelt them, for the record


def run(job: Job, folder: RunFolder, progress: Progress = no_progress) -> results.Result | None:
    """Train, score and write a job's files.

    Returns the result, except on ranks other than 0, which write nothing. In a sweep, a folder
    that holds this job's result for the same inputs is left as it is.
    """
    engine = engine_of(job.model)
    engine.check_all()
    given = Path(job.protocol.file or "").expanduser()
    if given.resolve() == (folder.path / results.SPLIT).resolve():
        raise UserError(
            f"the run would write over its split.file={given}: choose another hydra.run.dir"
        )
    demo = job.data.root is None and job.data.name == "folder" and not job.protocol.file
    with folder.held(draws_demo=demo):
        return _run(job, engine, folder, progress)


def _run(job: Job, engine: Engine, folder: RunFolder, progress: Progress) -> results.Result | None:
    device = resolve_device(engine.device)
    backend = resolve_backend(engine.backend, device)
    root = job.data.locate(job.protocol.file, folder.path)

    with joined(device) as ranks, engine.working() as threads, _collecting_warnings() as caught:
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
        inputs, used = evaluation.identify(split), [*split.train, *split.test]
        paused = time.perf_counter()  # the job's time leaves out this bookkeeping and the warm-up
        digests = dict(zip(used, evaluation._contents(used), strict=True))
        origin = Origin(COMPUTATION, pictures_id(root, items, digests), code_id(engine))
        earlier = folder.finished(job.config)
        unchanged = earlier.get("data", {}).get("inputs_id") == inputs
        repeats = unchanged and still_holds(
            earlier,
            results.origin_of(folder.path, earlier).computation,
            root,
            digests,
            engine.reading,
        )
        if earlier and folder.in_sweep:
            if repeats:
                folder.keep(earlier, origin)
                log.info("finished earlier, and left as it is")
                return earlier
            log.info("finished earlier, but its pictures or code have changed: running it again")
        folder.require_free()

        warming = time.perf_counter()
        evaluation.warm_up(split)
        ranks.all_gather(None)  # so that no rank's compiling is counted in another's stages
        resumed = time.perf_counter()
        with machine.watching_memory(device) as peaks, closing(evaluation):
            split = evaluation.run(items, split)
        total = (paused - started) + (time.perf_counter() - resumed)
        seconds = {**context.timer.seconds(), "total": total}
        images_per_rank = ranks.all_gather(len(evaluation.own_items & {*split.train, *split.test}))
    if ranks.rank:
        return None

    tally, skipped = evaluation.tally, len(evaluation.skipped)
    result = {
        "status": "ok",
        "computation": COMPUTATION,
        "converged": not any(map(_says_not_converged, caught)),
        **_accuracies(evaluation, split),
        "images": {"train": len(split.train), "test": len(split.test), "skipped": skipped},
        "descriptors_per_image": {
            "found": tally.found / tally.images,
            "kept": tally.kept / tally.images,
        },
        "seconds": {stage: round(value, 4) for stage, value in seconds.items()},
        "warm_up_seconds": round(resumed - warming, 4),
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
            "pictures_id": origin.pictures,
            "code_id": origin.code,
        },
        "config": job.config,
        "versions": machine.versions(),
        "warnings": _messages(caught),
    }
    folder.publish(partial(_write, evaluation, split, result), repeats_earlier=repeats)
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


def _write(evaluation: Evaluation, split: Split, result: results.Result, folder: Path) -> None:
    evaluation.engine.save(folder / results.MODEL)
    scored = ((item, evaluation.predictions[item]) for item in split.test)
    write_csv(
        folder / results.PREDICTIONS,
        ("path", "label", "predicted", "score"),
        ((item.path, item.label, label, f"{score:.6f}") for item, (label, score) in scored),
    )
    rows = [(item.path, item.label, "train") for item in split.train]
    rows += [(item.path, item.label, "test") for item in split.test]
    write_csv(folder / results.SPLIT, COLUMNS, rows)
    write_text(folder / results.RESULT, results.as_json(result))


def _says_not_converged(warning: warnings.WarningMessage) -> bool:
    """Our SVM's warning, or scikit-learn's from within a user's own stage."""
    ours = str(warning.message).startswith(results.NOT_CONVERGED)
    return ours or warning.category.__name__ == "ConvergenceWarning"


@contextmanager
def _collecting_warnings() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResultWarning)
        try:
            yield caught
        finally:
            messages = _messages(caught)
            for message in messages[:_WARNINGS_LOGGED]:
                log.warning("warning: %s", message)
            if len(messages) > _WARNINGS_LOGGED:
                log.warning(
                    "%d more warnings are in %s", len(messages) - _WARNINGS_LOGGED, results.RESULT
                )


def _messages(caught: list[warnings.WarningMessage]) -> list[str]:
    return [*dict.fromkeys(str(warning.message) for warning in caught)]
