"""Work that jobs share: decoded pixels, vocabularies, vectors and Gram matrices."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load, save

from gpubof.core.errors import UnreadableImage
from gpubof.core.model_file import flatten, rebuild
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import read_pixels
from gpubof.data.workers import SMALL_FILE
from gpubof.estimator import BagOfFeatures, Encoded
from gpubof.experiment import machine
from gpubof.experiment.fingerprints import (
    fingerprint,
    foreign_classes,
    own_code,
    settings_of,
    users_code,
)
from gpubof.experiment.store import Store
from gpubof.features.dense_sift import DenseSIFT
from gpubof.runtime.context import Remember, always_compute
from gpubof.runtime.timing import STAGES

_POOLING = ("levels", "weights")  # settings that gpubof's own encoders do not learn from
_QUICK_TO_READ = 4096  # entries of a vector past which a GPU remakes dense SIFT's as quickly

Recording = tuple[int, Iterator[Encoded]]  # the number of batches, and their vectors


class NoCache:
    """The steps that a cache can take over, done plainly. `used` names the stages that it did."""

    def __init__(self, model: BagOfFeatures) -> None:
        self.model = model
        self.used: set[str] = set()

    def read_pixels(self, path: str, max_side: int | None, mode: str) -> np.ndarray:
        return read_pixels(path, max_side, mode)

    def fit_encoder(self, training: Batches, paths: Sequence[str]) -> None:
        self.model.fit_encoder(training)

    def replay(
        self, paths: Sequence[str], skip: Callable[[UnreadableImage], None]
    ) -> Recording | None:
        """The vectors of these files as they were recorded, batch by batch, if they were."""
        return None

    def record(
        self, paths: Sequence[str], parts: Iterable[Encoded], skipped: Mapping[str, UnreadableImage]
    ) -> Iterable[Encoded]:
        return parts

    def for_classifier(self) -> Remember:
        return always_compute

    def close(self) -> None:
        pass


class Cache(NoCache):
    def __init__(
        self, model: BagOfFeatures, digests: Mapping[str, str], device: torch.device
    ) -> None:
        super().__init__(model)
        self._digests, self._device, self._store = digests, device, Store()
        self._code = fingerprint(own_code(), machine.versions())
        self._encoder_key = ""

    def close(self) -> None:
        self._store.trim()

    def read_pixels(self, path: str, max_side: int | None, mode: str) -> np.ndarray:
        if not max_side or os.path.getsize(path) < max(SMALL_FILE, 2 * max_side**2):
            return read_pixels(path, max_side, mode)
        key = fingerprint(
            self._code, self._digests[path], os.path.splitext(path)[1], max_side, mode
        )
        return self._array(key, "decode", lambda: read_pixels(path, max_side, mode))

    def fit_encoder(self, training: Batches, paths: Sequence[str]) -> None:
        model, encoder = self.model, self.model.stage("encoding")
        shared = () if foreign_classes(encoder) else _POOLING
        pooling = {key: value for key, value in encoder.get_params().items() if key in shared}
        labels = np.asarray(training.labels).tolist()
        key = fingerprint(
            self._code, users_code(model), self._contents(paths), labels,
            [settings_of(model.stage(name)) for name in ("features", "selection", "vocabulary")],
            settings_of(encoder, shared), model.seed, model.max_side, training.context.backend,
            machine.hardware(self._device),
        )  # fmt: skip
        self._encoder_key = fingerprint(key, settings_of(pooling))
        if entry := self._store.open(key):
            with entry[0] as file:
                tensors = load(file.read(entry[1]["size"]))
            stages = rebuild(entry[1]["tree"], tensors, self._device, foreign_classes(model))
            model.features_, model.selection_, model.encoding_ = stages
            model.encoding_.set_params(**pooling)
            self.used |= {"vocabulary"}
            return
        model.fit_encoder(training)
        tree, tensors = flatten([model.features_, model.selection_, model.encoding_])
        packed = save(tensors)
        with self._store.writing(key, len(packed)) as draft:
            draft.write(packed)
            draft.note = {"tree": tree, "size": len(packed)}

    def replay(
        self, paths: Sequence[str], skip: Callable[[UnreadableImage], None]
    ) -> Recording | None:
        if not (entry := self._store.open(self._vectors_key(paths))):
            return None
        file, note = entry
        self.used |= set(STAGES) - {"classify"}
        for index, reason in note["skipped"]:
            skip(UnreadableImage(paths[index], reason))
        return len(note["batches"]), self._read_vectors(file, note["batches"])

    def record(
        self, paths: Sequence[str], parts: Iterable[Encoded], skipped: Mapping[str, UnreadableImage]
    ) -> Iterator[Encoded]:
        length = self.model.vector_length
        quick = self._device.type == "cuda" and isinstance(self.model.features_, DenseSIFT)
        if quick and length > _QUICK_TO_READ:
            yield from parts
            return
        with self._store.writing(self._vectors_key(paths), 4 * length * len(paths)) as draft:
            batches = []
            for part in parts:
                if draft.file:
                    draft.write(part.vectors.to("cpu", torch.float32).contiguous().numpy().data)
                    batches.append((part.indices.tolist(), part.found, part.kept, int(part.empty)))
                yield part
            reasons = [
                (at, skipped[path].reason) for at, path in enumerate(paths) if path in skipped
            ]
            draft.note = {"batches": batches, "skipped": reasons}

    def for_classifier(self) -> Remember:
        def remember(
            name: str, settings: object, compute: Callable[[], torch.Tensor]
        ) -> torch.Tensor:
            if self._device.type == "cuda":  # it computes these more quickly than a disk reads them
                return compute()
            key = fingerprint(self._encoder_key, name, settings_of(settings))
            return torch.from_numpy(self._array(key, name, lambda: compute().contiguous().numpy()))

        return remember

    def _contents(self, paths: Sequence[str]) -> str:
        return fingerprint([(self._digests[path], os.path.splitext(path)[1]) for path in paths])

    def _vectors_key(self, paths: Sequence[str]) -> str:
        return fingerprint(self._encoder_key, self._contents(paths))

    def _read_vectors(self, file: BinaryIO, batches: list[Any]) -> Iterator[Encoded]:
        with file:
            for indices, *counts in batches:
                vectors = _read(file, (len(indices), self.model.vector_length), "float32")
                yield Encoded(
                    np.array(indices), torch.from_numpy(vectors).to(self._device), *counts
                )

    def _array(self, key: str, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if entry := self._store.open(key):
            self.used |= {name}
            with entry[0] as file:
                return _read(file, **entry[1])
        values = np.ascontiguousarray(compute())
        with self._store.writing(key, values.nbytes) as draft:
            draft.write(values.data)
            draft.note = {"shape": values.shape, "dtype": values.dtype.name}
        return values


def _read(file: Any, shape: Sequence[int], dtype: str) -> np.ndarray:
    values = np.empty(shape, dtype)
    file.readinto(values.data)
    return values
