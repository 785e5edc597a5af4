"""Compile every launch of the Triton kernels for one GPU, with none present: `python THIS 90`.

Prints, for each kernel, the bytes of shared memory and of spills of each variant that was needed.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from gpubof.ops.gram import cuda as gram
from gpubof.ops.iterative_selection import cuda as representatives
from gpubof.ops.resize import cuda as resize
from gpubof.ops.sift import cuda as sift
from gpubof.ops.sift.grid import Grid
from gpubof.ops.word_search import cuda as words

target = GPUTarget("cuda", int(sys.argv[1]), 32)
backend = make_backend(target)
variants = defaultdict(dict)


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
    if (key := str(specialisation)) in variants[kernel.__name__]:
        return
    signature, constants, attributes = {}, {}, {}
    for place, (name, (kind, detail)) in enumerate(zip(arguments, specialisation, strict=True)):
        signature[name] = kind
        if kind == "constexpr":
            constants[name] = arguments[name]
        elif detail:
            attributes[place,] = backend.parse_attr(detail)
    compiled = triton.compile(ASTSource(kernel, signature, constants, attributes), target, options)
    variants[kernel.__name__][key] = compiled.metadata.shared, spilled_bytes(compiled)


JITFunction.run = compile_instead
for sizes in ([[24, 24]], [[64, 48]] * 16, [[301, 77], [1, 1], [40, 33]]):
    pixels = torch.zeros(int(np.prod(sizes, 1).sum()) + 3, dtype=torch.uint8)
    sift.dense_sift(pixels[len(sizes) % 2 :], np.array(sizes), Grid(step=len(sizes)))
    resize.resize(pixels, np.zeros(len(sizes), int), np.array(sizes), np.array(sizes) + 5)
for width in (128, 256):
    for count in (1, 16, 1003):
        values = torch.zeros((count + 1, width), dtype=torch.uint8)
        words.WordSearch(values)(values[:count], 2)
        representatives.iks(values[:count], torch.tensor([0, count]), torch.arange(count), count)
for shape in ((1, 1), (16, 64), (77, 1003)):
    block = torch.zeros(shape)
    for term in ("minimum", "harmonic", 0.7):
        gram.pair_sums(block, block, term)
print(json.dumps({name: list(shared.values()) for name, shared in variants.items()}))
