"""Bag-of-features image classification and search on CUDA GPUs and CPUs."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Names are imported on first use, so that `gpubof --help` need not wait for torch.
_EXPORTS = {
    "estimator": ["BagOfFeatures", "load"],
    "channel": ["Channel"],
    "tuning.tuner": ["Tuner"],
    "explanation": ["Explanation", "explain"],
    "retrieval.index": ["ImageIndex"],
    "retrieval.duplicates": ["DuplicatePair", "Duplicates", "find_duplicates"],
    "retrieval.passes": ["Match"],
    "retrieval.asmk": ["ASMK"],
    "retrieval.tfidf": ["TfIdf"],
    "data.sources.inputs": ["Batch", "read_image"],
    "data.sources.listing": ["list_pictures"],
    "data.batches": ["Batches"],
    "core.records": ["Features", "Images"],
    "core.stage": ["Stage"],
    "runtime.context": ["Context"],
    "core.errors": ["BadSetting", "ResultWarning", "UnreadableImage", "UserError"],
    "features.base": ["Extractor"],
    "features.dense_sift": ["DenseSIFT"],
    "features.local_colour": ["LocalColour"],
    "features.dog_sift": ["DoGSIFT"],
    "features.hessian_sift": ["HessianSIFT"],
    "features.surf": ["SURF"],
    "features.cnn": ["CNN"],
    "features.precomputed": ["Precomputed", "Sidecar"],
    "saliency.base": ["SaliencyModel"],
    "saliency.pca": ["TwoStepPCA"],
    "saliency.itti_koch": ["IttiKoch"],
    "selection.base": ["KeepAll", "Selection"],
    "selection.iks": ["IKS"],
    "selection.random": ["Random"],
    "selection.saliency": ["Saliency"],
    "selection.chain": ["Chain"],
    "selection.strongest": ["Strongest"],
    "selection.supervised": ["Supervised"],
    "selection.flat_control": ["FlatRandom"],
    "vocabulary.kmeans": ["Vocabulary"],
    "encoding.base": ["Encoder", "VectorKind"],
    "encoding.histogram": ["Histogram"],
    "encoding.soft": ["Soft"],
    "encoding.llc": ["LLC"],
    "encoding.vlad": ["VLAD"],
    "encoding.fisher": ["Fisher"],
    "classify.base": ["Classifier"],
    "classify.svm": ["SVM"],
    "classify.naive_bayes": ["NaiveBayes"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

_PACKAGES = ("ops", "recipes")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"gpubof.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpubof' has no attribute {name!r}")
    return getattr(import_module(f"gpubof.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
