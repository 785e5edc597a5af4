"""`result.json`. Nothing here imports torch, so that reports start quickly."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpubof.core.errors import UserError
from gpubof.experiment.settings import settings_id
from gpubof.runtime.files import write_text

FORMAT = 1
RESULT, FAILURE = "result.json", "failure.json"
MODEL, PREDICTIONS, SPLIT = "model.safetensors", "predictions.csv", "split.csv"

Result = dict[str, Any]


def as_json(result: Result) -> str:
    return json.dumps({"format": FORMAT, **result}, indent=1, default=str) + "\n"


def read_result(folder: Path, name: str = RESULT) -> Result:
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


def finished(folder: Path, config: dict[str, Any], inputs: str) -> Result | None:
    """The folder's result, if it is whole and comes from these settings and inputs."""
    with suppress(OSError, UserError):
        result = read_result(folder)
        same = settings_id(result["config"]) == settings_id(config)
        same = same and result.get("data", {}).get("inputs_id") == inputs
        if same and all((folder / name).exists() for name in (MODEL, PREDICTIONS, SPLIT)):
            return result
    return None


def write_failure(folder: Path, config: dict[str, Any], reason: str) -> None:
    """A failed job of a sweep. Where an earlier run finished, its files stay beside the failure."""
    name = RESULT
    with suppress(OSError, UserError):
        name = FAILURE if read_result(folder)["status"] == "ok" else RESULT
    with suppress(OSError):
        write_text(folder / name, as_json({"status": "failed", "error": reason, "config": config}))


def summary(result: Result, folder: Path) -> str:
    images, points, seconds = result["images"], result["descriptors_per_image"], result["seconds"]
    stages = ", ".join(f"{name} {value:.2f}" for name, value in seconds.items() if name != "total")
    skipped = f", {images['skipped']} skipped" if images["skipped"] else ""
    overall, per_class = result["accuracy"], result["mean_class_accuracy"]
    lines = {
        "accuracy": f"{overall:.2%} overall, {per_class:.2%} mean per class",
        "images": f"{images['train']} train, {images['test']} {result['data']['scored']}{skipped}",
        "points": f"{points['found']:.0f} found and {points['kept']:.0f} kept an image",
        "seconds": f"{seconds['total']:.2f} on {result['device']} ({result['backend']}): {stages}",
        "cached": ", ".join(result["cached"]),
        "files": str(folder),
    }
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items() if text)
