"""The SVM dual on a Gram matrix, by sequential minimal optimisation.

This is libsvm's problem, working-pair rule and stopping test, so the solutions are libsvm's, which
is the reference in the tests. It is written out so that all classes can share one float32 matrix,
run on all cores, and start from the solution for a smaller C. Each step depends on the last and is
too small for a GPU, so one CPU kernel serves every device and backend.
"""

import numpy as np

TOLERANCE = 1e-3  # libsvm's default limit on the largest violation of the optimality conditions


def optimise_dual(
    gram: np.ndarray,
    bounds: np.ndarray,
    coefficients: np.ndarray,
    gradient: np.ndarray,
    max_steps: int,
    tolerance: float = TOLERANCE,
) -> tuple[bool, float]:
    """Improve one binary SVM's coefficients, in place.

    With labels y = ±1 and coefficients β = α·y, the dual maximises y·β − ½·βᵀKβ subject to Σβ = 0
    and β between 0 and C·y. A point's score is Kβ + bias.

    Parameters
    ----------
    gram : numpy.ndarray
        K, as float32 of shape (n, n).
    bounds : numpy.ndarray
        C·y, as float64 of shape (n,). C may differ between points, and 0 leaves one out.
    coefficients : numpy.ndarray
        A feasible β to start from, as float64 of shape (n,). Updated in place.
    gradient : numpy.ndarray
        y − Kβ, as float32 of shape (n,). Updated in place.
    max_steps : int
        The most pairs of coefficients to update.
    tolerance : float, default 0.001
        The largest violation of the optimality conditions that counts as converged.

    Returns
    -------
    converged : bool
    bias : float

    References
    ----------
    Fan, Chen and Lin, "Working set selection using second order information for training support
    vector machines", Journal of Machine Learning Research 6, 2005.

    Examples
    --------
    >>> labels, beta = np.array([1.0, -1.0]), np.zeros(2)
    >>> optimise_dual(np.eye(2, dtype="f"), 10 * labels, beta, labels.astype("f"), 100)
    (True, 0.0)
    >>> beta.tolist()
    [1.0, -1.0]
    """
    from gpubof.ops.smo.cpu import optimise_dual

    return optimise_dual(gram, bounds, coefficients, gradient, max_steps, tolerance)
