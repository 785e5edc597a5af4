"""The two ragged batches that pass between stages."""

from gpubof.core.records.features import SIFT_SCALE, Features
from gpubof.core.records.images import Images

__all__ = ["SIFT_SCALE", "Features", "Images"]
