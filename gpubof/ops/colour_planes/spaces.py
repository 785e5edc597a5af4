"""The colour spaces whose planes can be described."""

import numpy as np

# A row (r, g, b, offset) makes the plane ⌊(r·R + g·G + b·B + offset) / 2^SHIFT⌋, in 0..255.
SHIFT = 16
_ONE = 1 << SHIFT
_HALF, _THIRD, _QUARTER = _ONE // 2, _ONE // 3 + 1, _ONE // 4
_RED_GREEN = _HALF, -_HALF, 0, 256 * _HALF  # grey is 128 in both planes of chroma
_YELLOW_BLUE = _QUARTER, _QUARTER, -_HALF, 513 * _QUARTER
_INTENSITY = _THIRD, _THIRD, _THIRD, _THIRD

MIXTURES = {
    "opponent": np.array([_RED_GREEN, _YELLOW_BLUE, _INTENSITY], np.int32),
    "chroma": np.array([_RED_GREEN, _YELLOW_BLUE], np.int32),
    "rgb": _ONE * np.eye(3, 4, dtype=np.int32),
}
COLOURS = None, *MIXTURES  # the values of an extractor's `colour`
