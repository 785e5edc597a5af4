"""Ready-made models. Each equals the experiment file of its name, and takes any argument of
`BagOfFeatures`, which replaces the recipe's own.
"""

from gpubof.recipes.cnn import cnn
from gpubof.recipes.sift import accurate, fast
from gpubof.recipes.several import tuned

__all__ = ["accurate", "cnn", "fast", "tuned"]
