"""The steps that a cache takes over: decoded pixels, vocabularies, vectors and Gram matrices."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load, save

from gpubof.cache.contents import contents_of
from gpubof.cache.fingerprints import digests_of, fingerprint, own_code, settings_of, users_code
from gpubof.cache.loaded_code import loaded_code
from gpubof.cache.store import Store
from gpubof.channel import STAGES, Channel, Encoded
from gpubof.core.errors import UnreadableImage
from gpubof.core.model_file import digest_of, flatten, rebuild
from gpubof.core.stage import Stage, classes_within, clone, is_own, learnt_of
from gpubof.data.decoders.read import read_modes
from gpubof.data.decoders.reading import Reading
from gpubof.engine import Engine
from gpubof.inputs import Inputs
from gpubof.runtime import machine
from gpubof.runtime.devices import resolve_device
from gpubof.vectors import Keep, NoCache, View

_POOLING = ("levels", "weights")  # gpubof's encoders learn the same whatever these are
_ENCODING_STAGES = {"decode", "describe", "select", "vocabulary", "assign", "pool"}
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
        # The latest images, and their digests without and with colour.
        self._listed: tuple[object, dict[bool, str]] = (None, {})
        self._keys: dict[Channel, str] = {}  # of the fitted channels

    def close(self) -> None:
        self._store.trim()

    def read_modes(self, path: str, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
        side = reading.max_side
        if not side or os.path.getsize(path) < max(_SMALL_FILE, 2 * side**2):
            return read_modes(path, reading, modes)
        decoded = cache(lambda: read_modes(path, reading, modes))  # one reading serves all modes
        file = self._code, self._digests[path], os.path.splitext(path)[1], reading

        def in_mode(index: int) -> np.ndarray:
            return self._array(fingerprint(*file, modes[index]), "decode", lambda: decoded()[index])

        return [*map(in_mode, range(len(modes)))]

    def fit_channel(self, channel: Channel, training: Inputs) -> None:
        encoder, batches = clone(channel.stage("encoding")), training.batches
        shared = _POOLING if is_own(type(encoder)) else ()
        pooling = {key: value for key, value in encoder.get_params().items() if key in shared}
        stages = [channel.stage(name) for name in ("features", "selection", "vocabulary")]
        stages.append(encoder.set_params(**dict.fromkeys(pooling)))
        key = fingerprint(
            self._conditions(channel, training), _labels_of(training), settings_of(stages),
            batches.context.allow_spare_words,
        )  # fmt: skip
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

    def replay(self, view: View, inputs: Inputs) -> Iterator[Encoded] | None:
        if not (entry := self._store.open(self._vectors_key(view, inputs))):
            return None
        file, note = entry
        self.used |= _ENCODING_STAGES
        for index, reason in note["skipped"]:
            inputs.on_unreadable(UnreadableImage(inputs.images[index], reason))
        return self._read_vectors(file, note["batches"], view.channel.vector_length)

    @contextmanager
    def recording(self, view: View, inputs: Inputs) -> Iterator[Keep | None]:
        length, paths = view.channel.vector_length, inputs.images
        if self._device.type == "cuda" and view.channel.features_.cheap and length > _QUICK_TO_READ:
            yield None
            return
        key, batches = self._vectors_key(view, inputs), []
        with self._store.writing(key, 4 * length * len(paths)) as draft:

            def keep(part: Encoded) -> None:
                draft.write(part.vectors.to("cpu", torch.float32).contiguous().numpy().data)
                batches.append((part.indices.tolist(), part.found, part.kept, part.empty.tolist()))

            yield keep if draft.file else None
            skipped = self._skipped
            listed = enumerate(paths if skipped else ())  # only a run skips, and it has only paths
            reasons = [(at, skipped[one].reason) for at, one in listed if one in skipped]
            draft.note = {"batches": batches, "skipped": reasons}

    def remember(
        self,
        views: Sequence[View],
        training: Inputs,
        name: str,
        settings: object,
        compute: Callable[[], torch.Tensor],
    ) -> torch.Tensor:
        if self._device.type == "cuda":  # it computes these more quickly than a disk reads them
            return compute()
        vectors = [self._vectors_key(view, training) for view in views]
        key = fingerprint(
            vectors, _labels_of(training), _code_of(self._engine), name, settings_of(settings)
        )
        return torch.from_numpy(self._array(key, name, lambda: compute().contiguous().numpy()))

    def _contents(self, inputs: Inputs, colour: bool) -> str:
        if self._listed[0] is not inputs.images:
            self._listed = inputs.images, {}
        images, digests = self._listed
        if colour not in digests:
            digests[colour] = contents_of(images, self._engine.reading, colour, self._digests)
        return digests[colour]

    def _vectors_key(self, view: View, inputs: Inputs) -> str:
        channel = view.channel
        if channel not in self._keys:
            # A channel counts by what it has learnt, whether that was here or in another model.
            stages = [channel.stage(name) for name in STAGES]
            self._keys[channel] = fingerprint(digest_of(learnt_of(channel)), settings_of(stages))
        return fingerprint(self._keys[channel], view.mirrored, self._conditions(channel, inputs))

    def _conditions(self, channel: Channel, inputs: Inputs) -> str:
        """All but its stages that decides what a channel makes of the inputs.

        Its weight, its place and the other channels do not, so that sweeps over them share work.
        """
        context, beside = inputs.batches.context, channel.files_beside(inputs.images)
        return fingerprint(
            self._code, _code_of(channel), self._contents(inputs, channel.needs_colour),
            self._engine.reading, settings_of(channel.max_side), context.seed, context.backend,
            [*digests_of(beside, context.ranks).values()],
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
