"""The base of gpubof's own classifiers, which learn from batches of vectors."""

from collections.abc import Iterable, Iterator

import torch

from gpubof.classify.base import Classifier
from gpubof.classify.blocks import rows_in_block
from gpubof.classify.channels import columns_of
from gpubof.core.errors import UserError
from gpubof.encoding.base import VectorKind
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import is_out_of_memory
from gpubof.runtime.threads import thread_map


class StreamingClassifier(Classifier):
    """Writes `learn_batches` in place of `learn`, and so never needs all raw vectors at once.

    It also writes `_scores` in place of `scores`, which gives it fewer vectors at a time if a GPU
    runs out of memory. Both get several channels unnormalised, and must weight them by themselves.
    """

    refuses_negative_: bool

    def learn_batches(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        """Fit to vectors that arrive once, in order, on the device of their label indices."""
        raise NotImplementedError

    def needs_non_negative(self, kind: VectorKind) -> bool:
        """Whether, having learnt from this kind of vector, a negative entry means nothing."""
        return False

    def _as_learnt(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors

    def _scores(self, vectors: torch.Tensor, context: Context) -> torch.Tensor:
        raise NotImplementedError

    def scores(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        self._require_length(vectors)  # the kernels check no index
        try:
            return self._scores(vectors, context)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # The failed attempt's tensors are freed only once the handler has ended.
        if len(vectors) <= 1:
            raise self._out_of_memory("score a single vector", vectors.device)
        return torch.cat([self.scores(half, context) for half in vectors.chunk(2)])

    def _out_of_memory(self, task: str, device: torch.device) -> UserError:
        return UserError(
            f"{device} has too little free memory for {self!r} to {task}. Free some, or use "
            "device=cpu, or train on fewer images or words."
        )

    def learn(
        self, vectors: torch.Tensor, label_indices: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        self._learn_stream([vectors], label_indices, kind, context)

    def _learn_stream(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        kinds = [part.kind for part in self._channels] or [kind]
        self.refuses_negative_ = any(map(self.needs_non_negative, kinds))
        count = len(label_indices)
        try:
            self.learn_batches(self._counted(batches, count), label_indices, kind, context)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise self._out_of_memory(f"learn {count:,} vectors", label_indices.device) from None

    def _counted(self, batches: Iterable[torch.Tensor], count: int) -> Iterator[torch.Tensor]:
        seen = 0
        for batch in batches:
            seen += len(batch)
            if seen > count or batch.shape[1:] != (self.n_features_in_,):
                break
            yield self._checked_signs(batch)
        else:
            if seen == count:
                return
        raise UserError(f"{count} labels need {count} vectors of length {self.n_features_in_}")

    def _all_scores(self, vectors: torch.Tensor, device: torch.device) -> torch.Tensor:
        def score(part: torch.Tensor) -> torch.Tensor:
            return self.scores(self._checked_signs(part.to(device))).cpu()

        parts = vectors.split(rows_in_block(vectors.shape[1], device))
        return torch.cat(
            thread_map(score, parts) if device.type == "cpu" else list(map(score, parts))
        )

    def _checked_signs(self, vectors: torch.Tensor) -> torch.Tensor:
        if not (self.refuses_negative_ and len(vectors)):
            return vectors
        pieces = zip(self._channels, columns_of(self._channels), strict=True)
        promised = [columns for part, columns in pieces if self.needs_non_negative(part.kind)]
        least = min(float(vectors[:, columns].amin()) for columns in promised or [slice(None)])
        if least < 0:
            raise UserError(
                f"{self!r} was set up for vectors without negative entries, but got {least:g}. "
                "An encoder of signed vectors must say so: kind = VectorKind(non_negative=False)."
            )
        return vectors
