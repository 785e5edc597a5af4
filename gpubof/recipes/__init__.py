"""Ready-made models. Each equals the experiment file of its name, and takes any argument of
`BagOfFeatures` (or of `ImageIndex`), which replaces the recipe's own.
"""

from gpubof.recipes.cnn import cnn
from gpubof.recipes.retrieval import retrieval_accurate
from gpubof.recipes.several import tuned
from gpubof.recipes.sift import accurate, fast

__all__ = ["accurate", "cnn", "fast", "retrieval_accurate", "tuned"]
