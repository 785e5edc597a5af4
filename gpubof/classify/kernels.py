"""The SVM's kernels, each as a normalisation, a term summed over entries, and perhaps a decay."""

from dataclasses import replace

import torch

from gpubof.classify.blocks import KernelSpec
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.ops.gram.reference import HARMONIC, MINIMUM, PRODUCT, Term
from gpubof.runtime.devices import large_matrix

KERNELS = ("linear", "gaussian", "htrbf", "intersection", "chi2")
EUCLIDEAN = ("linear", "gaussian")  # these suit the map that the encoder names; the others, L1
DECAYING = ("gaussian", "htrbf", "chi2")  # exp(−ρ·distance); the others are their term's sum

_ROUNDING = 1e-6  # of a distance, relative to the vectors' own sums


def spec_of(kernel: str, normalise: str, non_negative: bool, a: float, b: float) -> KernelSpec:
    """The normalisation and the term of a kernel. `a` and `b` are the heavy-tailed one's."""
    normalisation = NORMALISATIONS[normalise]
    term: Term = {"intersection": MINIMUM, "chi2": HARMONIC}.get(kernel, PRODUCT)
    if kernel == "htrbf":
        normalisation = replace(normalisation, power=normalisation.power * float(a))
        term = {1.0: MINIMUM, 2.0: PRODUCT}.get(float(b), float(b))
    split = not non_negative and term in (MINIMUM, HARMONIC)
    return KernelSpec(replace(normalisation, split=split), term, non_negative)


def distances(sums: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """S(x, x) + S(y, y) − 2·S(x, y) as a new tensor, from the sums and both sides' own sums."""
    pairwise = torch.add(
        rows[:, None], columns, out=large_matrix(len(rows), len(columns), sums.device)
    )
    return pairwise.sub_(sums, alpha=2).clamp_(min=0)


def mean_distance(pairwise: torch.Tensor, own: torch.Tensor, root: bool) -> float:
    """The mean of the distances, or of their roots, over pairs of different training vectors.

    It is 1 if the vectors are all alike, since any width will do then.
    """
    pairs = len(pairwise) * (len(pairwise) - 1)
    total = float(pairwise.sum(1).double().sum())
    if total / pairs <= _ROUNDING * float(own.mean()):
        return 1.0
    if root:
        total = float(
            torch.cat([rows.sqrt().sum(1) for rows in pairwise.split(256)]).double().sum()
        )
    return total / pairs
