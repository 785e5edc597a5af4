"""Passes CPU tensors off as CUDA's, for the rest of the process that imports it.

It enforces the rules that a CPU does not (no mixing of devices, no `.numpy()`, no integer matrix
product), takes the code down its CUDA branches, and counts what a GPU would be asked to do. It runs
neither cuBLAS, cuDNN nor Triton. It is a pytest plugin, `pytest -p pretend_cuda`, and in a script:

    from pretend_cuda import counting

    with counting() as counts:
        BagOfFeatures(device="cuda").fit(images, labels)
    print(counts.total.launches, counts.breakdown())
"""

from pretend_cuda import device, kernels, verdicts
from pretend_cuda.counts import Cost, Counts, counting, uncounted
from pretend_cuda.kernels import with_shortcuts

__all__ = ["Cost", "Counts", "counting", "uncounted", "with_shortcuts"]

# On import, since conftest.py looks for a GPU before any hook runs.
kernels.install()
device.install()
verdicts.install()
