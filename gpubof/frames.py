"""scikit-learn's `set_output`, by which `transform` gives a data frame."""

import sys
from typing import Any, Self

import numpy as np
import torch


class FramedOutput:
    """The part of a transformer that names its vectors' entries and can put them in a frame."""

    @property
    def vector_length(self) -> int:
        raise NotImplementedError

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The (D,) names of a vector's entries: `bagoffeatures0`, `bagoffeatures1` and so on.

        Parameters
        ----------
        input_features : optional
            Ignored. scikit-learn's pipelines pass it.
        """
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self.vector_length)], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` returns, as for any scikit-learn transformer.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"} or None
            A NumPy array, or that library's data frame. None changes nothing.
        """
        import sklearn  # noqa: F401 (transform makes data frames only once it is imported)

        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def _framed(self, values: torch.Tensor, images: Any) -> Any:
        """The vectors as `set_output` asks. scikit-learn converts only a transformer's output."""
        vectors = values.numpy()
        if "sklearn" not in sys.modules:  # without which nobody can have asked for a data frame
            return vectors
        from sklearn.base import TransformerMixin

        class ReadyVectors(TransformerMixin):
            get_feature_names_out = self.get_feature_names_out

            def transform(self, images: Any) -> np.ndarray:
                return vectors

        asked = getattr(self, "_sklearn_output_config", {})
        return ReadyVectors().set_output(**asked).transform(images)
