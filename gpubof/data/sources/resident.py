"""Sources that need no decoding, and so cost the host next to nothing for each image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from gpubof.core.records import Features, Images
from gpubof.data.sources.base import PIXELS_A_POINT, Batch, Source


@dataclass
class RecordSource(Source):
    """An `Images` or `Features` record."""

    record: Images | Features
    resident = True

    def __len__(self) -> int:
        return len(self.record)

    @cached_property
    def weights(self) -> np.ndarray:
        if isinstance(self.record, Images):
            return self.record.sizes.prod(1)
        return self.record.counts.cpu().numpy() * PIXELS_A_POINT

    def chunks(self, span: slice) -> Iterator[Batch]:
        part = self.record if span == slice(0, len(self)) else self.record.part(span)
        indices = np.arange(span.start, span.stop)
        yield Batch(indices, part) if isinstance(part, Images) else Batch(indices, None, part)


@dataclass
class GreyTensors(Source):
    """(H, W) uint8 tensors on one device, in a list or stacked. They are joined batch by batch."""

    items: torch.Tensor | Sequence[torch.Tensor]
    sizes: np.ndarray  # (n, 2) heights and widths
    resident = True

    @classmethod
    def of(cls, items: Any) -> "GreyTensors | None":
        """None unless all of one or more items are such tensors."""
        if isinstance(items, torch.Tensor):
            stack = items[:, 0] if items.ndim == 4 and items.shape[1] == 1 else items
            if (stack.ndim, stack.dtype) != (3, torch.uint8) or not stack.numel():
                return None
            return cls(stack, np.tile(np.array(stack.shape[1:], np.int64), (len(stack), 1)))
        if not isinstance(items, list | tuple) or set(map(type, items)) != {torch.Tensor}:
            return None
        kinds = {(item.ndim, item.dtype, item.device) for item in items}
        if kinds != {(2, torch.uint8, items[0].device)}:
            return None
        sizes = np.fromiter(chain.from_iterable(item.shape for item in items), np.int64)
        return cls(items, sizes.reshape(-1, 2)) if sizes.all() else None

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def weights(self) -> np.ndarray:
        return self.sizes[:, 0] * self.sizes[:, 1]

    def chunks(self, span: slice) -> Iterator[Batch]:
        greys, sizes = self.items[span], self.sizes[span]
        if not isinstance(greys, torch.Tensor):
            # Images of one width are joined as they are, which saves making a view of each.
            one_width = (sizes[:, 1] == sizes[0, 1]).all()
            greys = torch.cat([*greys] if one_width else [*map(torch.ravel, greys)])
        yield Batch(np.arange(span.start, span.stop), Images(greys.ravel(), sizes))
