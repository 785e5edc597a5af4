"""Published rates, for the runs whose classes, counts and method are a paper's."""

from gpubof.report.additions import Published
from gpubof.report.runs import Run
from gpubof.report.sweep import Sweep

_RANATHUNGA = (
    "Ranathunga and Ramanan, who give no vocabulary size, grid or metric. "
    "Their rate with IKS stands beside each of their three thresholds."
)
_LAZEBNIK = "Lazebnik, Schmid and Ponce (2006), mean per class."

# By data set, then selection and pyramid levels.
_IKS_SPM = {
    "caltech101": {"KeepAll": {"0": 36.32, "2": 36.90}, "IKS": {"0": 18.19, "2": 23.12}},
    "xerox7": {"KeepAll": {"0": 84.99, "2": 86.49}, "IKS": {"0": 58.72, "2": 81.61}},
}
# By data set and words, then pyramid levels.
_SPATIAL_PYRAMID = {
    ("caltech101", "200"): {"0": 41.2, "1": 57.0, "2": 64.6},
    ("caltech101, 50 a class", "200"): {"0": 41.2, "1": 57.0, "2": 64.6},
    ("scene15", "400"): {"0": 74.8, "1": 80.1, "2": 81.4},
}
_SOME_CALTECH_CLASSES = {"accordion", "Faces_easy", "Leopards", "yin_yang"}
_CALTECH_IMAGES = {102: 9144, 101: 8677}  # with and without the background class
_CALTECH_CAPPED = {102: 6055, 101: 5975}  # with at most 50 test images a class


def published_rates(sweep: Sweep) -> dict[int, Published]:
    """By row number, for the rows whose runs all follow one paper's protocol."""
    found = {row.number: {_published(run) for run in row.runs} for row in sweep.rows}
    return {
        number: rate for number, rates in found.items() if len(rates) == 1 and (rate := rates.pop())
    }


def _published(run: Run) -> Published | None:
    get, protocol = run.settings.get, _protocol(run)
    if run.scored != "test" or run.separator or get("encoder", "null") != "null":
        return None
    if (get("features"), get("encoding"), get("classifier")) != ("DenseSIFT", "Histogram", "SVM"):
        return None
    kernel, rule = get("classifier.kernel"), get("selection", "")
    if kernel == "linear" and get("selection.threshold") in (None, "0.5", "0.6", "0.7"):
        rates, source = _IKS_SPM.get(protocol, {}).get(rule, {}), _RANATHUNGA
    elif kernel == "intersection" and rule == "KeepAll":
        rates, source = _SPATIAL_PYRAMID.get((protocol, get("vocabulary.size", "")), {}), _LAZEBNIK
    else:
        return None
    rate = rates.get(get("encoding.levels", ""))
    return Published(rate, source) if rate else None


def _protocol(run: Run) -> str:
    """The data set's name alone proves nothing: data.root may be any folder."""
    name, classes = run.settings.get("data.name"), len(run.classes)
    images = run.train + run.test + run.copies
    caltech = classes in _CALTECH_IMAGES and set(run.classes) >= _SOME_CALTECH_CLASSES
    if caltech and run.train == 30 * classes:
        if images == _CALTECH_IMAGES[classes]:
            return "caltech101"
        if run.settings.get("split.test") == "50" and images == _CALTECH_CAPPED[classes]:
            return "caltech101, 50 a class"
    if (name, classes, images) == ("xerox7", 7, 1776) and abs(run.train - 0.7 * images) < classes:
        return "xerox7"
    if (name, classes, images, run.train) == ("scene15", 15, 4485, 1500):
        return "scene15"
    return ""
