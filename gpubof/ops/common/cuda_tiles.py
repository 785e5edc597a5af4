"""What the two kernels on int8 tensor cores share.

They are compiled for two padded widths, each with rows that are or are not whole multiples of 16
bytes. Those variants are few enough for the self-check to prove every one.
"""

import triton
import triton.language as tl

NEVER = tl.constexpr(2**31 - 1)


def padded_width(width: int) -> int:
    return 128 if width <= 128 else 256


def warps_for(width: int, warps: int) -> int:
    """Wide tiles need at least eight warps to stay in registers."""
    return warps if width <= 128 else max(warps, 8)


@triton.jit
def load_centred(descriptors, rows, present, width, PADDED: tl.constexpr):
    """Rows of uint8 descriptors less 128, as int8 padded with zeros, and their squared norms."""
    columns = tl.arange(0, PADDED)[None, :]
    wanted = present[:, None] & (columns < width)
    stored = tl.load(descriptors + rows[:, None] * width + columns, wanted, other=128)
    centred = stored.to(tl.int32) - 128
    return centred.to(tl.int8), tl.sum(centred * centred, 1)
