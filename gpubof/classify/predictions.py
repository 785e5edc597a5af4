"""scikit-learn's methods of prediction, which all follow from a classifier's scores."""

from typing import Any, ClassVar

import numpy as np

from gpubof.classify.average_precision import mean_average_precision
from gpubof.classify.calibration import to_probabilities
from gpubof.classify.labels import as_labels, label_matrix
from gpubof.core.errors import UserError
from gpubof.core.labels import best_labels


def as_decisions(scores: np.ndarray) -> np.ndarray:
    """scikit-learn's convention: two classes have one score, positive for the second."""
    return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


class Predictions:
    """The part of `Classifier` that turns scores into labels, probabilities and an accuracy."""

    calibrates: ClassVar[bool] = True

    classes_: np.ndarray
    # Older model files hold neither of these.
    multi_label_: bool = False
    calibrated_temperature_: float | None = None

    def _checked_scores(self, vectors: Any) -> np.ndarray:
        raise NotImplementedError

    def decision_function(self, vectors: Any) -> np.ndarray:
        """Score every class.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n, classes), or for a choice between two classes (n,) and positive for the second.
        """
        return self.decisions_from(self._checked_scores(vectors))

    def predict(self, vectors: Any) -> np.ndarray:
        """Give each vector the label with the highest score, or if multi-label, all above 0.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n,) members of `classes_`, or if multi-label an (n, classes) matrix of 0 and 1.
        """
        return self.predict_from(self._checked_scores(vectors))

    def predict_proba(self, vectors: Any) -> np.ndarray:
        """Give each class a probability, which was calibrated on folds of the training set.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n, classes). A row sums to 1, and its largest is the predicted class. If multi-label,
            each class has a probability of its own, which is above ½ where it is predicted.
        """
        return self.probabilities(self._checked_scores(vectors))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, or if multi-label the mean average precision.

        Parameters
        ----------
        X : array-like or torch.Tensor
            (n, D) finite vectors.
        y : array-like
            The true labels, in any form that `fit` takes.
        sample_weight : array-like, optional
            (n,) weights of the vectors. By default they are equal.

        Returns
        -------
        float
            A fraction from 0 to 1.
        """
        return self.score_from(self._checked_scores(X), y, sample_weight)

    def decisions_from(self, scores: Any) -> np.ndarray:
        """What `decision_function` gives, from (n, classes) `scores` on the host."""
        return np.asarray(scores) if self.multi_label_ else as_decisions(np.asarray(scores))

    def predict_from(self, scores: Any) -> np.ndarray:
        """What `predict` gives, from (n, classes) `scores` on the host."""
        if self.multi_label_:
            return (np.asarray(scores) > 0).astype(np.int64)
        return best_labels(np.asarray(scores), self.classes_)[0]

    def probabilities(self, scores: Any) -> np.ndarray:
        """What `predict_proba` gives, from (n, classes) `scores` on the host."""
        return to_probabilities(np.asarray(scores), self.require_calibration(), self.multi_label_)

    def require_calibration(self) -> float:
        """The temperature. A model without one is refused, so call this before any long work."""
        if self.calibrated_temperature_ is None:
            remedy = "refit it" if self.calibrates else "set calibrates = True and refit it"
            raise UserError(
                f"this {type(self).__name__} was fitted without calibration, so it has scores "
                f"but no probabilities: {remedy}"
            )
        return self.calibrated_temperature_

    def score_from(self, scores: Any, labels: Any, sample_weight: Any = None) -> float:
        """What `score` gives, from (n, classes) `scores` on the host."""
        if self.multi_label_:
            truth = label_matrix(labels, self.classes_, len(scores))
            return mean_average_precision(truth, scores, sample_weight)
        correct = self.predict_from(scores) == as_labels(labels, len(scores))
        return float(np.average(correct, weights=sample_weight))
