"""Splitting rows into blocks, and summing them by bin without float atomics."""

import torch
from torch.nn.functional import embedding_bag

from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_BLOCK = PerDevice(1 << 19, 1 << 28)  # entries of an intermediate tensor
POINTS_A_THREAD = 1 << 14  # fewer do not repay handing them to another thread


def row_blocks(values: torch.Tensor, entries_a_row: int) -> list[slice]:
    """Runs of rows whose intermediates fit a CPU's cache, or fill a GPU."""
    return slices(len(values), _BLOCK.on(values.device) // entries_a_row)


def sum_by_bin(
    values: torch.Tensor, bins: torch.Tensor, count: int,
    rows: torch.Tensor | None = None, weights: torch.Tensor | None = None,
) -> torch.Tensor:  # fmt: skip
    """(count, d): entry i adds `weights[i] · values[rows[i]]` to the row `bins[i]`.

    The terms are sorted and added in order, so the sums are the same on every run.
    """
    ordered, order = bins.sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(count, device=bins.device))
    return embedding_bag(
        order if rows is None else rows[order], values, starts, mode="sum",
        per_sample_weights=None if weights is None else weights[order],
    )  # fmt: skip
