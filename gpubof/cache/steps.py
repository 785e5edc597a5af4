"""The steps that a cache takes over: decoded pixels, vocabularies, vectors and Gram matrices."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load, save

from gpubof.cache.contents import contents_of
from gpubof.cache.fingerprints import fingerprint, own_code, settings_of, users_code
from gpubof.cache.loaded_code import loaded_code
from gpubof.cache.store import Store
from gpubof.channel import Channel, Encoded
from gpubof.core.errors import UnreadableImage
from gpubof.core.model_file import digest_of, flatten, rebuild
from gpubof.core.stage import Stage, classes_within, clone, is_own, learnt_of
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import Reading
from gpubof.engine import Engine, NoCache
from gpubof.inputs import Inputs
from gpubof.runtime import machine
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.timing import STAGES

_POOLING = ("levels", "weights")  # gpubof's encoders learn the same whatever these are
# These do not change a channel's vectors, or enter its key in another way, as the device does.
_NOT_IN_KEY = {"channels", "classifier", "device", "backend", "threads", "encoder"}
_QUICK_TO_READ = 4096  # a GPU remakes a cheap extractor's longer vectors as fast as they are read
_SMALL_FILE = 1 << 18  # bytes, below which decoding is as quick as reading an entry


class Cache(NoCache):
    """Keeps each step's result on disk, under a digest of all that decides it.

    A run fills `digests` with those of the files that it has read, and `skipped` with the files
    that it meets and cannot read. `used` names what was found here. The default folder is the one
    that all runs share.
    """

    def __init__(
        self,
        engine: Engine,
        digests: Mapping[str, str],
        skipped: Mapping[str, UnreadableImage],
        folder: Path | None = None,
    ) -> None:
        self.used: set[str] = set()
        self._engine, self._digests, self._skipped = engine, digests, skipped
        self._device, self._store = resolve_device(engine.device), Store(folder)
        self._code = _installation(self._device)
        self._listed: tuple[object, str] = (None, "")  # the latest images, and their digest
        self._keys: dict[Channel, str] = {}  # of the fitted channels

    def close(self) -> None:
        self._store.trim()

    def read_pixels(self, path: str, reading: Reading, mode: str) -> np.ndarray:
        side = reading.max_side
        if not side or os.path.getsize(path) < max(_SMALL_FILE, 2 * side**2):
            return read_pixels(path, reading, mode)
        key = fingerprint(self._code, self._digests[path], os.path.splitext(path)[1], reading, mode)
        return self._array(key, "decode", lambda: read_pixels(path, reading, mode))

    def fit_channel(self, channel: Channel, training: Inputs) -> None:
        encoder, batches = clone(channel.stage("encoding")), training.batches
        shared = _POOLING if is_own(type(encoder)) else ()
        pooling = {key: value for key, value in encoder.get_params().items() if key in shared}
        stages = [channel.stage(name) for name in ("features", "selection", "vocabulary")]
        stages.append(encoder.set_params(**dict.fromkeys(pooling)))
        key = fingerprint(
            self._conditions(channel, training), _labels_of(training), settings_of(stages)
        )
        if entry := self._store.open(key):
            file, note = entry
            with file:
                tensors = load(file.read(note["size"]))
            learnt = rebuild(note["tree"], tensors, self._device, classes_within(channel))
            vars(channel).update(learnt)
            channel.encoding_.set_params(**pooling)
            self.used |= {"vocabulary"}
            return
        tree, tensors = flatten(learnt_of(channel.fit(batches)))
        packed = save(tensors)
        with self._store.writing(key, len(packed)) as draft:
            draft.write(packed)
            draft.note = {"tree": tree, "size": len(packed)}

    def replay(self, channel: Channel, inputs: Inputs) -> Iterator[Encoded] | None:
        if not (entry := self._store.open(self._vectors_key(channel, inputs))):
            return None
        file, note = entry
        self.used |= set(STAGES) - {"classify"}
        for index, reason in note["skipped"]:
            inputs.on_unreadable(UnreadableImage(inputs.images[index], reason))
        return self._read_vectors(file, note["batches"], channel.vector_length)

    def record(
        self, channel: Channel, inputs: Inputs, parts: Iterator[Encoded]
    ) -> Iterator[Encoded]:
        length, paths = channel.vector_length, inputs.images
        if self._device.type == "cuda" and channel.features_.cheap and length > _QUICK_TO_READ:
            yield from parts
            return
        key, batches = self._vectors_key(channel, inputs), []
        with self._store.writing(key, 4 * length * len(paths)) as draft:
            for part in parts:
                if draft.file:
                    draft.write(part.vectors.to("cpu", torch.float32).contiguous().numpy().data)
                    counts = part.found, part.kept, part.empty.tolist()
                    batches.append((part.indices.tolist(), *counts))
                yield part
            skipped = self._skipped
            listed = enumerate(paths if skipped else ())  # only a run skips, and it has only paths
            reasons = [(at, skipped[one].reason) for at, one in listed if one in skipped]
            draft.note = {"batches": batches, "skipped": reasons}

    def remember(
        self, training: Inputs, name: str, settings: object, compute: Callable[[], torch.Tensor]
    ) -> torch.Tensor:
        if self._device.type == "cuda":  # it computes these more quickly than a disk reads them
            return compute()
        vectors = [self._vectors_key(channel, training) for channel in self._engine.channels_]
        key = fingerprint(
            vectors, _labels_of(training), _code_of(self._engine), name, settings_of(settings)
        )
        return torch.from_numpy(self._array(key, name, lambda: compute().contiguous().numpy()))

    def _contents(self, inputs: Inputs) -> str:
        if self._listed[0] is not inputs.images:
            reading, colour = self._engine.reading, self._engine.needs_colour
            self._listed = inputs.images, contents_of(inputs.images, reading, colour, self._digests)
        return self._listed[1]

    def _vectors_key(self, channel: Channel, inputs: Inputs) -> str:
        if channel not in self._keys:
            # A channel counts by what it has learnt, whether that was here or in another model.
            self._keys[channel] = fingerprint(digest_of(learnt_of(channel)), settings_of(channel))
        return fingerprint(self._keys[channel], self._conditions(channel, inputs))

    def _conditions(self, channel: Channel, inputs: Inputs) -> str:
        """All but the channel's own values that decides what it makes of the inputs."""
        general = self._engine.origin.get_params(deep=False)
        return fingerprint(
            self._code, _code_of(channel), self._contents(inputs), self._engine.reading,
            settings_of({name: general[name] for name in general.keys() - _NOT_IN_KEY}),
            inputs.batches.context.backend,
        )  # fmt: skip

    def _read_vectors(self, file: BinaryIO, batches: list[Any], length: int) -> Iterator[Encoded]:
        with file:
            for indices, found, kept, empty in batches:
                vectors = torch.from_numpy(_read(file, (len(indices), length), "float32"))
                mask = torch.tensor(empty, device=self._device)
                yield Encoded(np.array(indices), vectors.to(self._device), found, kept, mask)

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


@cache
def _installation(device: torch.device) -> str:
    return fingerprint(own_code(), machine.versions(), machine.hardware(device))


def _code_of(stage: Stage) -> object:
    return users_code(stage), loaded_code(stage)


def _labels_of(training: Inputs) -> str:
    return fingerprint(np.asarray(training.batches.labels).tolist())


def _read(file: Any, shape: Sequence[int], dtype: str) -> np.ndarray:
    values = np.empty(shape, dtype)
    file.readinto(values.data)
    return values
