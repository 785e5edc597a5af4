"""What runs on the pretend GPU, which takes over a process and so needs one of its own."""

import json
import re
from collections import Counter, defaultdict

import pytest
import torch
from support import REPOSITORY, python

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real one")
CHECKS = REPOSITORY / "tests/on_pretend_gpu"

# OpInfo names an operation by the Python function that leads to it.
PUBLIC_NAMES = {
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__ilshift__": "bitwise_left_shift",
    "__irshift__": "bitwise_right_shift",
    "_embedding_bag_forward_only": "embedding_bag",
    "_local_scalar_dense": "item",
    "_scaled_dot_product_flash_attention_for_cpu": "scaled_dot_product_attention",
    "_unique2": "unique",
    "convolution": "conv2d",
    "copy_": "to",
    "index": "__getitem__",
    "max_pool2d_with_indices": "max_pool2d",
    "replication_pad2d": "pad.replicate",
    "unique_dim": "unique",
    "upsample_bicubic2d": "interpolate.bicubic",
    "_upsample_bicubic2d_aa": "interpolate.bicubic",
    "upsample_bilinear2d": "interpolate.bilinear",
}


def passed_on_pretend_gpu(*arguments):
    """How many tests passed in each file. None may fail."""
    options = "-p", "pretend_cuda", "-v", "--tb=short", "-m", "slow or not slow"
    done = python("-m", "pytest", *arguments, *options, cwd=REPOSITORY, OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    return Counter(re.findall(r"^(\S+?)::.* PASSED", done.stdout, re.M))


@pytest.mark.slow
def test_the_counter_gives_the_counts_known_by_hand():
    assert passed_on_pretend_gpu(CHECKS / "check_counter.py").total() > 80


@pytest.mark.slow
def test_the_other_checks_that_need_a_pretend_gpu():
    files = sorted(set(CHECKS.glob("check_*.py")) - {CHECKS / "check_counter.py"})
    assert len(passed_on_pretend_gpu(*files)) == len(files)


@pytest.mark.slow
def test_no_tensor_is_on_the_wrong_device():
    stages, ops = "tests/test_stages.py", "tests/ops/test_ops.py"
    files = stages, ops, "tests/cli/test_cli.py", "tests/ops/test_cuda.py"
    chosen = "(cuda and (learns_easy or saved_model or library)) or result_keeps or cpus"
    passed = passed_on_pretend_gpu(*files, "-k", f"({chosen}) and not (turing or out_of_memory)")
    assert set(passed) == set(files) and min(passed[stages], passed[ops]) > 20


@pytest.fixture(scope="module")
def unsupported():
    """A function that says what torch's table of operations has against a name and a dtype."""
    from torch.testing._internal.common_methods_invocations import op_db

    dtypes = defaultdict(list)
    for entry in op_db:
        short = entry.name.removeprefix("nn.functional.").replace(".", "_")
        aliases = (alias.name for alias in entry.aliases or ())
        for name in {short, f"{short}.{entry.variant_test_name}", entry.aten_name, *aliases}:
            dtypes[name].append(entry.supported_dtypes("cuda"))

    def objection(name, dtype):
        spellings = PUBLIC_NAMES.get(name), name, name.strip("_")
        variants = next((dtypes[key] for key in spellings if key and key in dtypes), None)
        if variants is None:
            return "is not in the table: add it to PUBLIC_NAMES"
        return None if all(dtype in variant for variant in variants) else "lacks this dtype on CUDA"

    return objection


@pytest.mark.slow
def test_the_table_of_operations_knows_what_cuda_lacks(unsupported):
    assert unsupported("mm", torch.int32) and unsupported("_linalg_eigh", torch.float16)
    assert unsupported("addmm_", torch.int64) and not unsupported("addmm_", torch.float16)


@pytest.mark.slow
def test_cuda_has_every_operation_and_dtype_that_a_stage_uses(unsupported):
    done = python(CHECKS / "operations_seen.py")
    assert done.returncode == 0, done.stderr[-5000:]
    seen = json.loads(done.stdout)
    assert len(seen) > 150
    faults = [
        f"{line}: {name} of {dtype} {objection}"
        for name, dtype, line in seen
        if (objection := unsupported(name, getattr(torch, dtype.removeprefix("torch."))))
    ]
    assert not faults, "\n".join(faults)
