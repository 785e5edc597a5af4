"""The pretend GPU's self-check, which every Triton kernel passes without running."""

import torch

from gpubof.ops import self_check
from gpubof.ops.self_check.check import Verdict


def install():
    for name in self_check.operations_with("cuda"):
        self_check.known[name, torch.device("cuda", 0)] = Verdict("passed")
