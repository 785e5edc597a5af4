"""Results written out by hand, whose figures are known."""

import json

from matplotlib.text import Text
from PIL import Image

from gpubof.cli.settings import compose
from gpubof.runtime.files import write_csv

IKS = {"_target_": "gpubof.IKS", "threshold": 0.6}
DEFAULTS = compose([])


def write_result(folder, settings=(), base=DEFAULTS, **changes):
    """A job's folder. `settings` has dotted keys, and `changes` replaces parts of the result."""
    config = json.loads(json.dumps(base))
    for key, value in dict(settings).items():
        group, _, name = key.rpartition(".")
        (config[group] if group else config)[name] = value
    result = {
        "format": 1,
        "status": "ok",
        "accuracy": 0.5,
        "mean_class_accuracy": 0.4,
        "per_class": {"a": 0.6, "b": 0.2},
        "images": {"train": 100, "test": 300, "skipped": 0},
        "descriptors_per_image": {"found": 1000.0, "kept": 100.0},
        "seconds": {"select": 1.0, "assign": 2.0, "pool": 0.5, "total": 5.0},
        "cached": [],
        "device": "cpu",
        "backend": "fused",
        "threads": 2,
        "hardware": {"cpu": "one"},
        "data": {"root": "nowhere", "classes": ["a", "b"], "split_id": "first"},
        "config": config,
        "warnings": [],
    }
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result | changes))
    return result | changes


def about(**changes):
    """A result's `data`."""
    return {"root": "nowhere", "classes": ["a", "b"], "split_id": "first"} | changes


def write_scored(folder, predictions, settings=(), **changes):
    """A job whose predictions.csv has these rows of path, label, predicted and score."""
    write_result(folder, settings, images={"train": 100, "test": len(predictions)}, **changes)
    write_csv(folder / "predictions.csv", ("path", "label", "predicted", "score"), predictions)


def contents(folder):
    """The bytes of every file under a folder, by relative path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def without_plots(monkeypatch):
    """Reports then take no time to draw. Returns the figures that they made, by name."""
    figures = {}

    def keep(figure, *paths):
        figures[paths[0].stem] = figure
        for path in paths:
            Image.new("L", (1, 1)).save(path)

    monkeypatch.setattr("gpubof.report.write.save", keep)
    return figures


def words_in(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))
