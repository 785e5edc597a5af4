"""The parts of VLFeat's C library (Debian's libvlfeat1) that the benchmarks time."""

import ctypes
from ctypes import c_double, c_int, c_uint64, c_void_p
from typing import Any

import numpy as np

_FLOAT, _ELKAN, _RANDOM_START = 1, 1, 0
L1, _L2, CHI2 = 0, 1, 2  # distances
_VLAD_BY_WORD, _VLAD_ROOT, _VLAD_NO_OVERALL_NORM = 1, 2, 4

_VL = ctypes.CDLL("libvl.so.1")
_VL.vl_dsift_new_basic.restype = _VL.vl_kmeans_new.restype = c_void_p
_VL.vl_get_vector_comparison_function_f.restype = c_void_p


class _DenseSift(ctypes.Structure):
    """The head of `VlDsiftFilter`. Its getters are inline, and so not in the library."""

    _fields_ = (
        *((name, c_int) for name in ("width", "height", "step_x", "step_y")),
        ("bounds", c_int * 4),
        ("geometry", c_int * 5),
        ("use_flat_window", c_int),
        ("window", c_double),
        ("frame_count", c_int),
        ("descriptor_size", c_int),
        ("frames", c_void_p),
        ("descriptors", c_void_p),
    )


def _call(function: Any, *arguments: np.ndarray | int | None) -> None:
    """With arguments that are all pointers or whole numbers."""
    _VL.vl_set_num_threads(c_uint64(0))  # as many as OpenMP now allows
    function(*(c_void_p(a.ctypes.data if isinstance(a, np.ndarray) else a) for a in arguments))


def _view(address: int, kind: type, *shape: int) -> np.ndarray:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(kind)), shape)


def dense_root_sift(
    grey: np.ndarray, step: int = 4, cell: int = 8
) -> tuple[np.ndarray, np.ndarray]:
    """Descriptors and x, y of an 8-bit image, in VLFeat's fast mode."""
    pixels = grey * np.float32(1 / 255)
    handle = c_void_p(_VL.vl_dsift_new_basic(*pixels.shape[::-1], step, cell))
    try:
        state = _DenseSift.from_address(handle.value)
        state.use_flat_window = True
        _VL.vl_dsift_process(handle, c_void_p(pixels.ctypes.data))
        raw = _view(state.descriptors, ctypes.c_float, state.frame_count, state.descriptor_size)
        shares = raw / np.maximum(raw.sum(1, keepdims=True), 1e-12)
        return np.sqrt(shares, out=shares), _view(state.frames, c_double, len(raw), 4)[:, :2].copy()
    finally:
        _VL.vl_dsift_delete(handle)


def k_means(points: np.ndarray, words: int, rounds: int) -> np.ndarray:
    """Elkan's algorithm, the quicker of VLFeat's two exact ones."""

    class Head(ctypes.Structure):
        _fields_ = (
            ("data_type", c_int),
            ("sizes", c_uint64 * 4),
            *((name, c_int) for name in ("initialisation", "algorithm", "distance")),
            ("most_rounds", c_uint64),
            ("least_change", c_double),
            ("repeats", c_uint64),
            ("verbosity", c_int),
            ("centres", c_void_p),
        )

    handle = c_void_p(_VL.vl_kmeans_new(_FLOAT, _L2))
    state = Head.from_address(handle.value)
    assert (state.distance, state.most_rounds) == (_L2, 100), "VlKMeans has another layout"
    state.initialisation, state.algorithm, state.most_rounds = _RANDOM_START, _ELKAN, rounds
    _call(_VL.vl_kmeans_cluster, handle.value, points, *points.shape[::-1], words)
    centres = _view(state.centres, ctypes.c_float, words, points.shape[1]).copy()
    _VL.vl_kmeans_delete(handle)
    return centres


def vlad(points: np.ndarray, words: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Signed square roots, at unit length for each word. The caller finds the (n, 1) nearest."""
    vector = np.empty(words.size, np.float32)
    assignments = np.zeros((len(points), len(words)), np.float32)
    np.put_along_axis(assignments, nearest, 1, 1)
    _call(
        _VL.vl_vlad_encode, vector, _FLOAT, words, *words.shape[::-1], points, len(points),
        assignments, _VLAD_BY_WORD | _VLAD_ROOT | _VLAD_NO_OVERALL_NORM,
    )  # fmt: skip
    return vector


def fisher(
    points: np.ndarray, priors: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """The gradients by means and deviations, unnormalised, with scikit-image's signs."""
    vector = np.empty(2 * means.size, np.float32)
    _call(
        _VL.vl_fisher_encode, vector, _FLOAT, means, *means.shape[::-1], variances, priors,
        points, len(points), 0,
    )  # fmt: skip
    vector[means.size :] *= -1
    return vector


def distances(kind: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Between all pairs of float32 vectors, on one thread."""
    between = np.empty((len(rows), len(columns)), np.float32)
    _call(
        _VL.vl_eval_vector_comparison_on_all_pairs_f, between, rows.shape[1], columns,
        len(columns), rows, len(rows), _VL.vl_get_vector_comparison_function_f(kind),
    )  # fmt: skip
    return between
