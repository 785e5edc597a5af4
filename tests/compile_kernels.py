"""Compile the Triton kernels for one GPU, with none present: `python THIS 90 [every-tuning]`.

It makes the self-check's launches and then those of real jobs, and prints each variant as JSON.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib import import_module

import torch
import triton
from support import texture
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from gpubof import IKS, Context, DenseSIFT, Images
from gpubof.ops import self_check
from gpubof.ops.gram import pair_sums
from gpubof.ops.iterative_selection import select_batch
from gpubof.ops.residuals import sum_residuals
from gpubof.ops.self_check.check import Verdict
from gpubof.ops.word_search import word_search

CPU = torch.device("cpu")
target = GPUTarget("cuda", int(sys.argv[1]), 32)
backend = make_backend(target)
variants, labels = {}, {}


def spilled_bytes(compiled):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(usage, text=True))[1])


def compile_instead(kernel, *args, grid, warmup, **options):
    """Specialise on the arguments as a real launch does."""
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    arguments, specialisation, _ = bind(*args, **options)
    if (key := str((kernel.__name__, specialisation, options))) in variants:
        return
    signature, constants, attributes = {}, {}, {}
    for place, (name, (kind, detail)) in enumerate(zip(arguments, specialisation, strict=True)):
        signature[name] = kind
        if kind == "constexpr":
            constants[name] = arguments[name]
        elif detail:
            attributes[place,] = backend.parse_attr(detail)
    compiled = triton.compile(ASTSource(kernel, signature, constants, attributes), target, options)
    code = compiled.asm["ptx"]
    variants[key] = labels | {
        "kernel": kernel.__name__,
        "shared": compiled.metadata.shared,
        "spilled": spilled_bytes(compiled),
        "tensor_cores": bool(re.search(r"mma\S*\.s32\.s8\.s8", code)),
        "asynchronous_loads": "cp.async" in code,
        "float64": ".f64" in code,
    }


def real_jobs():
    """The results are never computed, so none may be used."""
    for sizes in ([(24, 24)], [(64, 48)] * 16, [(1, 1), (301, 77), (40, 33)]):
        images = Images.of([texture(*size) for size in [(1, 3), *sizes]])
        for extractor in (DenseSIFT(len(sizes)), DenseSIFT(overlap=True, scales=[1.414, 0.5])):
            extractor.extract(images.part(slice(1, len(images))), Context("fused"))
    for width in (64, 66, 83, 128, 256, 259, 384):
        for count, size in ((1, 8), (16, 256), (1003, 1024), (300, 5000)):
            values, words = (
                torch.zeros((rows, width), dtype=torch.uint8) for rows in (count, size)
            )
            word_search(words, "fused")(values, 2)
            select_batch(values, torch.tensor([0, count]), IKS().threshold * count, 0, "fused")
            nearest = torch.zeros((count, 1 + count % 2), dtype=torch.int64)
            sum_residuals(values, words, nearest, nearest[:, 0], 1, "fused")
    for shape in ((1, 1), (16, 64), (77, 1003)):
        for term in ("minimum", "harmonic", 0.7):
            pair_sums(torch.zeros(shape), torch.zeros(shape), term, "fused")


JITFunction.run = compile_instead
os.environ["GPUBOF_INTERPRET"] = "1"  # which sends CPU tensors to the Triton kernels
operations = self_check.operations_with("cuda")
self_check.known |= {(name, CPU): Verdict("passed") for name in operations}
for name in operations:
    check = import_module(f"gpubof.ops.{name}.check").CHECK
    count = len(import_module(f"gpubof.ops.{name}.cuda").TUNINGS) if sys.argv[2:] else 1
    for index in reversed(range(count)):
        self_check.known[name, CPU], labels["tuning"] = Verdict("passed", tuning=index), index
        for arguments in [check.workload(40, 1), *(case for _, case in check.cases() if not index)]:
            check.run(*arguments, "fused")
labels["only_in_jobs"] = True
real_jobs()
print(json.dumps(list(variants.values())))
