"""Pictures and points for the tests of image search."""

from functools import cache

import numpy as np
from support import texture

from gpubof import Features


@cache
def photographs(count, side=72):
    """Unrelated grey pictures."""
    return [texture(side, side + 8, seed) for seed in range(count)]


def points(count, each=30, seed=0, width=16):
    """One record of random points for each picture. Neighbouring pictures share half of them."""
    rng, total = np.random.default_rng(seed), (count + 1) * each // 2
    descriptors, positions = rng.integers(0, 250, (total, width)), rng.uniform(0, 99, (total, 2))
    records = []
    for picture in range(count):
        own = slice(picture * each // 2, picture * each // 2 + each)
        noisy = (descriptors[own] + rng.integers(0, 6, (each, width))).astype(np.uint8)
        records.append(Features.of([noisy], [positions[own]], [(100, 100)]))
    return records


def results(index, queries):
    """All that searching shows of an index, with names in place of ids."""
    names = {**index.names, -1: None}
    found = index.search(queries, k=len(index) + 1), index.neighbours(k=3)
    return [([[names[id] for id in row] for row in ids.tolist()], s.tolist()) for ids, s in found]
