"""`result.json`. Nothing here imports torch, so that reports start quickly."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpubof.core.errors import UserError
from gpubof.runtime.files import file_digest, write_text
from gpubof.runtime.outputs import MARK

FORMAT = 3  # the newest. A result is written in the oldest format whose readers read it rightly
# Raise this whenever the same settings and pictures give other figures. Sweeps then redo their
# finished jobs, but for those that changes.py spares, and reports keep old and new figures apart.
COMPUTATION = 4
RESULT, FAILURE = "result.json", "failure.json"
MODEL, PREDICTIONS, SPLIT = "model.safetensors", "predictions.csv", "split.csv"
NOT_CONVERGED = "the SVM has not converged"  # how its warning begins
RETRIEVAL, QUERIES = "retrieval", "queries"  # that task, and what it scores
RECALLS = {f"recall_at_{k}": k for k in (1, 5, 10)}
_CONFIRMED = f"{MARK}/confirmed.json"

Result = dict[str, Any]


class Origin(NamedTuple):
    """What a job's figures come from, besides its settings. Only equal origins are averaged."""

    computation: int
    pictures: str  # a digest of the whole data set; empty in results from before 0.3.0
    code: str  # a digest of the user's own stages, and of the files that stages read


def as_json(result: Result) -> str:
    """The text of `result.json`."""
    scored = result.get("data", {}).get("scored")
    number = 2 if result.get("multi_label") or scored in ("folds", "none") else 1
    number = 3 if is_retrieval(result) else number
    return json.dumps({"format": number, **result}, indent=1, default=str) + "\n"


def is_retrieval(result: Result) -> bool:
    """Whether a finished job searched its pictures, and did not classify them."""
    return result.get("task") == RETRIEVAL


def read_result(folder: Path, name: str = RESULT) -> Result:
    """A folder's result. One that is damaged, or in a newer format, is a `UserError`."""
    path = folder / name
    try:
        result = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = result["format"] > FORMAT
        result["status"], result["config"]
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is not a gpubof result, or is damaged: {error}") from None
    if newer:
        raise UserError(f"{path} is in result format {result['format']}: upgrade gpubof")
    return result


def find_result(folder: Path, name: str = RESULT) -> Result:
    """As `read_result`, but empty if there is no readable result."""
    with suppress(OSError, UserError):
        return read_result(folder, name)
    return {}


def computation_of(result: Result) -> int:
    """The version of the computation. Releases before 0.3.0 recorded only their own."""
    release = result.get("versions", {}).get("gpubof")
    return int(result.get("computation", 1 if release == "0.1.0" else 2))


def origin_of(folder: Path, result: Result) -> Origin:
    """The origin that a finished job recorded, or a later one for which it was confirmed."""
    data = result["data"]
    with suppress(OSError, ValueError, LookupError, TypeError):
        confirmed = json.loads((folder / _CONFIRMED).read_text(encoding="utf-8"))
        if confirmed.pop("result") == file_digest(folder / RESULT):
            return Origin(**confirmed)
    pictures, code = (str(data.get(key, "")) for key in ("pictures_id", "code_id"))
    return Origin(computation_of(result), pictures, code)


def confirm(folder: Path, result: Result, origin: Origin) -> None:
    """Note that a finished job would give the same figures under a later origin."""
    if origin_of(folder, result) != origin:
        confirmed = {"result": file_digest(folder / RESULT), **origin._asdict()}
        write_text(folder / _CONFIRMED, json.dumps(confirmed))


def cautions_of(result: Result) -> list[str]:
    """What must be said wherever the job's accuracy is shown."""
    # Before 0.3.0, only the warning was recorded.
    warned = any(str(text).startswith(NOT_CONVERGED) for text in result["warnings"])
    cautions = [] if result.get("converged", not warned) else ["not converged"]
    if skipped := result["images"].get("skipped"):
        cautions.append(f"{skipped} picture{'s' * (skipped > 1)} skipped")
    return cautions


def headline_of(result: Result) -> str:
    """The key of the figure by which a job is ranked."""
    ranks = result.get("multi_label") or is_retrieval(result)
    return "mean_average_precision" if ranks else "mean_class_accuracy"


def score_of(result: Result) -> float | None:
    """What a job gives its sweeper: the mean accuracy of the classes, or mean average precision."""
    return result[headline_of(result)]


def _scores_in_words(result: Result, caution: str) -> str:
    if (score := score_of(result)) is None:
        return f"none: no image was scored{caution}"
    if is_retrieval(result):
        recalls = ", ".join(f"{result[name]:.2%} at {k}" for name, k in RECALLS.items())
        return f"{score:.2%} mean average precision{caution}; recall {recalls}"
    part = result["data"]["scored"]
    where = f"over {len(result['folds'])} folds" if part == "folds" else f"on the {part} images"
    if result.get("multi_label"):
        return (
            f"{result['accuracy']:.2%} exact, {score:.2%} mean average precision{caution}, {where}"
        )
    return f"{result['accuracy']:.2%} overall, {score:.2%} mean per class{caution}, {where}"


def choices_in_words(result: Result) -> str:
    """What a tuner chose, or nothing if the run had none."""
    if not (chosen := result.get("chosen")):
        return ""
    weights = chosen["weights"]
    kept = ", ".join(f"{name} {weight:g}" for name, weight in weights.items() if weight)
    left_out = ", ".join(name for name, weight in weights.items() if not weight)
    parts = [
        f"weights {kept}" if len(weights) > 1 else "",
        f"left out {left_out}" if left_out else "",
        f"positions × {chosen['positions']:g}" if chosen.get("positions") else "",
        "no positions" if chosen.get("positions") == 0 else "",
        "mirroring" if chosen["mirror"] else "no mirroring",
        f"C = {chosen['C']:g}" if "C" in chosen else "",
        "" if chosen["images"] else "all as given, since there are too few images to tell",
    ]
    return "; ".join(filter(None, parts))


def summary(result: Result, folder: Path) -> str:
    """The lines that end a run on the terminal."""
    images, points, seconds = result["images"], result["descriptors_per_image"], result["seconds"]
    stages = ", ".join(f"{name} {value:.2f}" for name, value in seconds.items() if name != "total")
    skipped = f", {images['skipped']} skipped" if images["skipped"] else ""
    part = result["data"]["scored"]
    scored = f", {images['test']} {part}" if part in ("test", "val") else ""
    counts = f"{images.get('train')} train{scored}"
    if is_retrieval(result):
        counts = f"{images['indexed']} indexed, {images['queries']} of them queries"
    caution = f" (! {'; '.join(cautions)})" if (cautions := cautions_of(result)) else ""
    lines = {
        RETRIEVAL if is_retrieval(result) else "accuracy": _scores_in_words(result, caution),
        "images": f"{counts}{skipped}",
        "chosen": choices_in_words(result),
        "points": f"{points['found']:.0f} found and {points['kept']:.0f} kept an image",
        "seconds": f"{seconds['total']:.2f} on {result['device']} ({result['backend']}): {stages}",
        "cached": ", ".join(result["cached"]),
        "files": str(folder),
    }
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items() if text)
