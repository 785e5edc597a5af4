"""One pass down each term's list, with a query's sums in the cache."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import count_set_bits, kernel
from gpubof.ops.inverted_file.lists import MOST_PICTURES, Lists, Terms


def vote(terms: Terms, lists: Lists, table: torch.Tensor) -> torch.Tensor:
    scores = np.empty((len(terms.offsets) - 1, lists.pictures), np.int64)
    _vote(*map(as_array, (*terms, *lists[:3], table)), scores)
    return torch.from_numpy(scores)


@kernel
def _vote(
    words: Any, asked: Any, weights: Any, offsets: Any, starts: Any, rows: Any, signatures: Any,
    table: Any, scores: Any,
) -> None:  # fmt: skip
    sums = np.zeros(MOST_PICTURES, np.int64)  # with room for any row that a damaged file has
    for query in range(len(scores)):
        for term in range(offsets[query], offsets[query + 1]):
            first, last = np.uint64(starts[words[term]]), np.uint64(starts[words[term] + 1])
            weight = weights[term]
            if not asked.shape[1]:
                for entry in range(first, last):
                    sums[np.uint64(rows[entry] & MOST_PICTURES - 1)] += weight * table[0]
                continue
            low, high = asked[term, 0], asked[term, 1]
            for entry in range(first, last):
                differing = count_set_bits(low ^ signatures[entry, 0])
                differing += count_set_bits(high ^ signatures[entry, 1])
                picture = np.uint64(rows[entry] & MOST_PICTURES - 1)
                sums[picture] += weight * table[np.uint64(differing)]
        for row in range(scores.shape[1]):
            scores[query, row], sums[row] = sums[row], 0
