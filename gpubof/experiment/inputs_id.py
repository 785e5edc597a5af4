"""A result's `inputs_id`: a digest of what its settings do not show, which is files and code.

A sweep resumes a job only if this is unchanged, so it is a stored format. It must not move when a
stage moves or gains a setting.
"""

from collections.abc import Sequence
from typing import Any

import gpubof
from gpubof.cache.fingerprints import fingerprint, names_a_file, settings_of, users_code
from gpubof.core.model_file import digest_of
from gpubof.core.stage import Stage, defaults_of, is_own
from gpubof.data.sources.split import Split
from gpubof.engine import Engine

# Result format 1 put these modules and settings into the digest. Nothing is ever added here.
_FORMAT_1 = {
    "DenseSIFT": ("features.dense_sift", "cell overlap root scales step"),
    "DoGSIFT": ("features.dog_sift", "max_points upright"),
    "HessianSIFT": ("features.hessian_sift", "max_points upright"),
    "SURF": ("features.surf", "dimensions max_points upright"),
    "CNN": ("features.cnn", "model side"),
    "Precomputed": ("features.precomputed", "unit"),
    "TwoStepPCA": ("saliency.pca", "components image_components patch smoothing stride"),
    "IttiKoch": ("saliency.itti_koch", ""),
    "KeepAll": ("selection.base", ""),
    "IKS": ("selection.iks", "threshold"),
    "Random": ("selection.random", "keep like"),
    "Saliency": ("selection.saliency", "keep model"),
    "Chain": ("selection.chain", "rules"),
    "Strongest": ("selection.strongest", "keep"),
    "Supervised": ("selection.supervised", "keep words"),
    "FlatRandom": ("selection.flat_control", "like"),
    "Vocabulary": ("vocabulary", "iterations samples_per_word size"),
    "Histogram": ("encoding.histogram", "levels weights"),
    "Soft": ("encoding.soft", "beta levels neighbours pca positions radii weights whiten"),
    "LLC": ("encoding.llc", "levels neighbours pca positions radii ridge weights whiten"),
    "VLAD": ("encoding.vlad", "levels neighbours pca positions radii weights whiten"),
    "Fisher": ("encoding.fisher", "iterations levels pca positions radii weights whiten"),
    "SVM": ("classify.svm", "C a b kernel max_primal_steps max_steps normalise rho sigma solver"),
    "NaiveBayes": ("classify.naive_bayes", "smoothing"),
}
_IN_RELEASE_3 = {name: settings for name, (_, settings) in _FORMAT_1.items()} | {
    "CNN": "model precision side",
    "Channel": "encoding features selection vocabulary",
}


def inputs_id(engine: Engine, split: Split, contents: Sequence[str]) -> str:
    """`contents` are the digests of the split's files, the training images' first."""
    parts = [part for channel in engine.channels for _, part in channel.parts()]
    stages = [settings_of(stage, _as_identified) for stage in (engine.classifier, *parts)]
    if (origin := engine.origin) is not engine:
        stages.append([encoder_id(origin), origin.seed, origin.reading])
    return fingerprint(split, contents, stages, users_code(engine))


def encoder_id(origin: Engine) -> str:
    """A digest of a borrowed encoder. A setting newer than release 0.3 counts only if used."""
    digest = digest_of(origin.channels_, _without_new_defaults)
    return f"{digest} mirrored" if origin.mirror_ else digest


def _without_new_defaults(tree: dict[str, Any]) -> dict[str, Any]:
    package, _, name = str(tree.get("class")).partition(".")
    if package != "gpubof" or name not in _IN_RELEASE_3:
        return tree
    defaults, old = defaults_of(getattr(gpubof, name)), _IN_RELEASE_3[name].split()
    settings = tree["settings"].items()
    return tree | {"settings": {k: v for k, v in settings if k in old or v != defaults[k]}}


def _as_identified(stage: Stage) -> tuple[str, dict[str, Any]]:
    """The module and the settings by which a stage enters the digest.

    A user's stage has its own. One of gpubof's has those of result format 1, so that finished jobs
    stay finished, and any newer setting that holds a stage or names a file.
    """
    settings = stage.get_params(deep=False)
    if not is_own(type(stage)):
        return type(stage).__module__, settings
    module, names = _FORMAT_1.get(type(stage).__name__, ("", ""))
    kept = {*names.split(), *(key.partition(".")[0] for key, _ in stage.parts())}
    kept |= {key for key, value in settings.items() if stage.reads_files and names_a_file(value)}
    return f"gpubof.{module}", {key: value for key, value in settings.items() if key in kept}
