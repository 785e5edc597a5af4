"""One run, from settings to its result."""

import logging
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpubof.cache.fingerprints import fingerprint
from gpubof.core.errors import UserError
from gpubof.data.head_start import with_head_start
from gpubof.engine import Engine
from gpubof.experiment import results
from gpubof.experiment.changes import still_holds
from gpubof.experiment.job import Job
from gpubof.experiment.origin import code_id, pictures_id
from gpubof.experiment.rehearsal import compiling_beside
from gpubof.experiment.results import COMPUTATION, Origin, Result
from gpubof.experiment.run_folder import RunFolder
from gpubof.experiment.run_warnings import collecting_warnings, has_converged, messages_of
from gpubof.ops.dispatch import resolve_backend
from gpubof.runtime import machine
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.progress import Progress, no_progress
from gpubof.runtime.ranks import joined
from gpubof.runtime.timing import Timer

log = logging.getLogger("gpubof")


def run(job: Job, folder: RunFolder, progress: Progress = no_progress) -> Result | None:
    """Train, score and write a job's files.

    Returns the result, except on ranks other than 0, which write nothing. In a sweep, a folder
    that holds this job's result for the same inputs is left as it is.
    """
    for key, given, name in (
        ("split.file", job.protocol.file, results.SPLIT),
        ("encoder", job.config.get("encoder"), results.MODEL),
    ):
        if given and Path(given).expanduser().resolve() == (folder.path / name).resolve():
            raise UserError(
                f"the run would write over its {key}={given}: choose another hydra.run.dir"
            )
    engine = job.engine()
    engine.check_all()
    with folder.held(draws_demo=job.data.is_demo(job.protocol.file)):
        return _run(job, engine, folder, progress)


def _run(job: Job, engine: Engine, folder: RunFolder, progress: Progress) -> Result | None:
    device, protocol = resolve_device(engine.device), job.protocol
    backend = resolve_backend(engine.backend, device)
    root = job.data.locate(protocol.file, folder.path)

    with joined(device) as ranks, engine.working() as threads, collecting_warnings() as caught:
        started = time.perf_counter()
        context = replace(engine.context(), timer=Timer(device), progress=progress, ranks=ranks)
        items, evaluation, split = job.begin(engine, root, context)
        log.info("device %s, backend %s, %d threads", device, backend.name, threads)
        log.info("%s in %s", job.sizes(split), root)

        inputs = evaluation.identify(split)
        paused = time.perf_counter()  # the job's time leaves out this bookkeeping and the warm-up
        paths = (item.path for item in split.images)
        digests = dict(zip(paths, evaluation.contents(split.images), strict=True))
        tuning = split.scored in ("val", "folds")
        origin = Origin(COMPUTATION, pictures_id(root, items, digests, tuning), code_id(engine))
        earlier = folder.finished(job.config)
        repeats = earlier.get("data", {}).get("inputs_id") == inputs and still_holds(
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
        classifier = engine.given_classifier.for_warm_up(len(split.train))
        with compiling_beside(classifier, device, backend.name):
            evaluation.warm_up(split)
        ranks.all_gather(None)  # so that no rank's compiling is counted in another's stages
        resumed = time.perf_counter()
        with machine.watching_memory(device) as peaks, closing(evaluation):
            split = evaluation.run(items, split)
        total = (paused - started) + (time.perf_counter() - resumed)
        seconds = with_head_start({**context.timer.seconds(), "total": total}, threads)
        images_per_rank = ranks.all_gather(len(evaluation.own_items & {*split.images}))
    if ranks.rank:
        return None

    separator = job.data.separator if protocol.classifies else None
    result = {
        "status": "ok",
        "computation": COMPUTATION,
        "converged": has_converged(caught),
        **job.outcome(evaluation, split),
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
            "classes": evaluation.classes,
            **({"separator": separator} if separator else {}),
            "scored": split.scored,
            "copies_not_scored": len(evaluation.copies),
            "split_id": fingerprint(split),
            "inputs_id": inputs,
            "pictures_id": origin.pictures,
            "code_id": origin.code,
        },
        **job.notes,
        "config": job.config,
        "versions": machine.versions(),
        "warnings": messages_of(caught),
    }
    write = partial(job.write, evaluation, split, result)
    folder.publish(write, repeats_earlier=repeats)
    return result
