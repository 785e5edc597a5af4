"""Counting bits, which torch has no function for."""

import torch


def set_bits(values: torch.Tensor) -> torch.Tensor:
    """The population count of int64, by adding neighbouring fields."""
    values = values - (values >> 1 & 0x5555555555555555)
    values = (values & 0x3333333333333333) + (values >> 2 & 0x3333333333333333)
    return ((values + (values >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56
