"""What the two kernels on int8 tensor cores share."""

import triton
import triton.language as tl

NEVER = tl.constexpr(2**31 - 1)


def padded_width(width: int) -> int:
    return max(32, triton.next_power_of_2(width))


def warps_for(width: int) -> int:
    """Wide tiles need twice the threads to stay in registers."""
    return 4 if width <= 128 else 8


@triton.jit
def load_centred(descriptors, rows, present, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    """Rows of uint8 descriptors less 128, as int8 padded with zeros, and their squared norms."""
    columns = tl.arange(0, PADDED)[None, :]
    wanted = present[:, None]
    if WIDTH < PADDED:
        wanted = wanted & (columns < WIDTH)
    stored = tl.load(descriptors + rows[:, None] * WIDTH + columns, wanted, other=128)
    centred = stored.to(tl.int32) - 128
    return centred.to(tl.int8), tl.sum(centred * centred, 1)
