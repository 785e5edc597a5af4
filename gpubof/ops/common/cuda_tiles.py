"""What the two kernels on int8 tensor cores share.

They are compiled for three padded widths, each with rows that are or are not whole multiples of 16
bytes. Those variants are few enough for the self-check to prove every one. A block's width must be
a power of two, so a row of 384 entries is a head of 256 and a tail of 128.
"""

import triton
import triton.language as tl

NEVER = tl.constexpr(2**31 - 1)


def padded_widths(width: int) -> tuple[int, int]:
    """The entries of a row's head and of its tail."""
    return 128 if width <= 128 else 256, 0 if width <= 256 else 128


def rows_for(width: int, rows: int) -> int:
    """The widest rows go in smaller blocks, to fit in registers and shared memory."""
    return rows if width <= 256 else rows // 2


def warps_for(width: int, warps: int) -> int:
    """Wide tiles need at least eight warps to stay in registers."""
    return warps if width <= 128 else max(warps, 8)


@triton.jit
def load_centred(descriptors, rows, present, width, FIRST: tl.constexpr, COUNT: tl.constexpr):
    """Columns of uint8 rows less 128, as int8 padded with zeros, and their squared norms."""
    columns = FIRST + tl.arange(0, COUNT)[None, :]
    wanted = present[:, None] & (columns < width)
    stored = tl.load(descriptors + rows[:, None] * width + columns, wanted, other=128)
    centred = stored.to(tl.int32) - 128
    return centred.to(tl.int8), tl.sum(centred * centred, 1)
