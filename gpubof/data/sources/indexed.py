"""A caller's data set, whose items are fetched only when they are needed."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils import data

from gpubof.core.errors import UserError
from gpubof.data.sources import hugging_face
from gpubof.data.sources.examples import Example, detached, example_of, plain


class Indexed(Sequence[Any]):
    """The images of anything with `__len__` and `__getitem__`, or of some of its indices.

    It is asked for one item at a time, since it may not be safe on threads, and never for one past
    its length, since it may not raise there.
    """

    def __init__(self, dataset: Any, indices: Sequence[int] | None = None) -> None:
        self._dataset, self._fetch = dataset, hugging_face.undecoded(dataset)
        self._indices = range(len(dataset)) if indices is None else indices
        self._lock = threading.Lock()
        self._labels: list[Any] | None = None

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        image, label = self._example(index)
        if self._labels and label is not None and label != self._labels[index]:
            raise UserError(
                f"item {index} of the data set now has the label {label!r}, and not "
                f"{self._labels[index]!r}. An index must always give the same image and label, "
                "which must agree with the data set's `targets`."
            )
        return image

    def labels(self) -> list[Any] | None:
        """The labels, if the data set has any. Items that are fetched later must agree."""
        if not len(self):
            return None
        found = {at: self._example(at).label for at in {0, len(self) // 2, len(self) - 1}}
        listed = _listed_labels(self._dataset)
        labels = listed and [listed[at] for at in self._indices]
        if not labels or any(one is not None and one != labels[at] for at, one in found.items()):
            read = (self._example(at).label for at in range(len(self)))
            labels = None if all(one is None for one in found.values()) else [*read]
        self._labels = labels
        return labels

    def _example(self, index: int) -> Example:
        with self._lock:
            image, label = example_of(self._fetch(self._indices[index]))
            return Example(detached(image), label)


def indices_of_loader(loader: data.DataLoader[Any]) -> Sequence[int]:
    """The items that a loader can draw, once each. Only an order that is not random is kept."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = sampler.sampler if type(sampler) is data.BatchSampler else sampler
    if type(sampler) in (data.SequentialSampler, data.RandomSampler):
        return range(len(sampler.data_source))
    if isinstance(sampler, data.SubsetRandomSampler):
        return np.unique(sampler.indices).tolist()
    if isinstance(sampler, data.WeightedRandomSampler):
        return np.flatnonzero(sampler.weights.cpu()).tolist()
    first, second = ([int(at) for one in sampler for at in np.ravel(one)] for _ in range(2))
    if set(first) != set(second):
        raise UserError(
            f"the loader's {type(sampler).__name__} draws other images in each pass: pass "
            "loader.dataset, or a torch Subset of it"
        )
    return first if first == second else sorted(set(first))


def _listed_labels(dataset: Any) -> list[Any] | None:
    """The labels that a data set holds apart from its images, if it does."""
    if isinstance(dataset, data.Subset):
        whole = _listed_labels(dataset.dataset)
        return whole and [whole[at] for at in dataset.indices]
    if isinstance(dataset, data.ConcatDataset):
        listed: Any = [label for one in dataset.datasets for label in _listed_labels(one) or ()]
    elif isinstance(dataset, data.TensorDataset):
        listed = dataset.tensors[1] if len(dataset.tensors) > 1 else None
    elif hugging_face.is_table(dataset):
        listed = hugging_face.label_column(dataset)
    else:
        listed = getattr(dataset, "targets", getattr(dataset, "labels", None))
    usable = isinstance(listed, list | tuple) or getattr(listed, "ndim", 0) > 0
    if not usable or len(listed) != len(dataset) or getattr(dataset, "target_transform", None):
        return None
    return plain(listed.to_numpy() if hasattr(listed, "to_numpy") else listed)
