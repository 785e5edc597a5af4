"""The self-check of FAISS on a GPU: the word search's own, with FAISS as the fused kernel."""

from dataclasses import replace

import torch

from gpubof.ops.faiss_search import FaissSearch
from gpubof.ops.self_check.check import Outputs
from gpubof.ops.word_search import check, reference


def _run(descriptors: torch.Tensor, words: torch.Tensor, k: int, backend: str) -> Outputs:
    return (FaissSearch if backend == "fused" else reference.WordSearch)(words)(descriptors, k)


CHECK = replace(check.CHECK, run=_run)
