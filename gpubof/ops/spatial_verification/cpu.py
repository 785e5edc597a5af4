"""Spatial verification on a CPU, one pair at a time."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import count_set_bits, inlined, kernel
from gpubof.ops.spatial_verification.model import (
    AGREEMENT,
    ERROR_A_DISTANCE,
    FEWEST_INLIERS,
    MOST_DIFFERING_BITS,
    MOST_HYPOTHESES,
    MOST_MATCHES,
    MOST_REPEATS,
    NEAR_ERROR,
    ROUNDS,
    SIMILARITY_RIDGE,
    Points,
    centres_and_diagonals,
)
from gpubof.runtime.threads import slices, thread_map

_PAIRS_A_JOB = 256
_UNMATCHED = MOST_DIFFERING_BITS + 1


def match_and_fit(
    queries: Points, candidates: Points, pairs: np.ndarray
) -> tuple[np.ndarray, torch.Tensor, np.ndarray]:
    query, candidate = (
        (
            *map(as_array, (p.frames, p.words.int(), p.signatures, p.offsets)),
            centres_and_diagonals(p.sizes),
        )
        for p in (queries, candidates)
    )
    words = 1 + max(int(query[1].max(initial=0)), int(candidate[1].max(initial=0)))
    counts, maps = np.zeros(len(pairs), np.int64), np.zeros((len(pairs), 3, 3))

    def job(at: slice) -> np.ndarray:
        inliers = np.empty(((at.stop - at.start) * MOST_MATCHES, 2), np.int64)
        _verify(
            query, candidate, pairs[at], np.full(words, -1, np.int32), counts[at], inliers, maps[at]
        )
        return inliers[: counts[at].sum()].copy()

    inliers = np.concatenate(thread_map(job, slices(len(pairs), _PAIRS_A_JOB)))
    return counts, torch.from_numpy(inliers), maps


@inlined
def _differing_bits(first: Any, second: Any) -> Any:
    return count_set_bits(np.int64(first ^ second) & 0xFFFFFFFF)


@kernel
def _match(
    heads: Any, links: Any, query_signatures: Any, words: Any, signatures: Any, matches: Any
) -> int:
    """Write the one-to-one matches, the closest first, and return their number."""
    assignments, flat = query_signatures.shape[1], query_signatures.ravel()
    partners = np.empty(len(query_signatures), np.int64)
    distances = np.full(len(query_signatures), _UNMATCHED, np.int64)
    for point in range(len(words)):
        entry = nearest = heads[words[point, 0]]
        least = _UNMATCHED
        for _ in range(MOST_REPEATS):
            if entry < 0:
                break
            distance = _differing_bits(flat[entry], signatures[point, 0])
            if distance < least:
                least, nearest = distance, entry
            entry = links[entry]
        if least < _UNMATCHED:
            owner = nearest // assignments
            if least < distances[owner]:
                distances[owner], partners[owner] = least, point
    places = np.zeros(_UNMATCHED + 1, np.int64)  # a counting sort
    for distance in distances:
        if distance < _UNMATCHED:
            places[distance + 1] += 1
    for distance in range(_UNMATCHED):
        places[distance + 1] += places[distance]
    for point in range(len(distances)):
        distance = distances[point]
        if distance < _UNMATCHED:
            place = places[distance]
            if place < MOST_MATCHES:
                matches[place, 0], matches[place, 1] = point, partners[point]
            places[distance] += 1
    return min(places[_UNMATCHED], MOST_MATCHES)


@inlined
def _agrees(table: Any, anchor: int, match: int) -> Any:
    real, imaginary, zoom = table[4], table[5], table[6]
    gap = (real[match] - real[anchor]) ** 2 + (imaginary[match] - imaginary[anchor]) ** 2
    return gap < AGREEMENT * zoom[match] * zoom[anchor]


@inlined
def _supports(table: Any, anchor: int, match: int) -> Any:
    x, y = table[0, match] - table[0, anchor], table[1, match] - table[1, anchor]
    u, v = table[2, match] - table[2, anchor], table[3, match] - table[3, anchor]
    real, imaginary = table[4, anchor], table[5, anchor]
    error = (real * x - imaginary * y - u) ** 2 + (imaginary * x + real * y - v) ** 2
    allowed = (NEAR_ERROR * min(table[6, anchor], 1.0)) ** 2 + ERROR_A_DISTANCE**2 * (u * u + v * v)
    return _agrees(table, anchor, match) & (error < allowed)


@kernel
def _best_hypothesis(table: Any, count: int) -> tuple[int, int]:
    best, most = 0, 0
    for anchor in range(min(count, MOST_HYPOTHESES)):
        support = 0
        for match in range(count):
            support += _supports(table, anchor, match)
        if support > most:
            best, most = anchor, support
    return best, most


@kernel
def _solve(system: Any, solved: Any) -> None:
    """Solve from the upper triangle, whose last column is the right side. It needs no pivoting."""
    for i in range(8):
        for j in range(i + 1, 8):
            factor = system[i, j] / system[i, i]
            for column in range(j, 9):
                system[j, column] -= factor * system[i, column]
    for i in range(7, -1, -1):
        for j in range(i + 1, 8):
            system[i, 8] -= system[i, j] * solved[j]
        solved[i] = system[i, 8] / system[i, i]


@kernel
def _refine(table: Any, count: int, anchor: int, h: Any, weights: Any) -> None:
    """Write the homography's nine entries, and each match's weight, which is 0 for an outlier."""
    real, imaginary, zoom = table[4, anchor], table[5, anchor], table[6, anchor]
    x, y, u, v = table[0, anchor], table[1, anchor], table[2, anchor], table[3, anchor]
    prior = (
        real, -imaginary, u - real * x + imaginary * y,
        imaginary, real, v - imaginary * x - real * y,
    )  # fmt: skip
    system = np.empty((8, 9))
    h[8] = 1
    for match in range(count):
        weights[match] = _supports(table, anchor, match)
    for step in range(len(ROUNDS)):
        system[:] = 0
        for i in range(6):
            system[i, i], system[i, 8] = SIMILARITY_RIDGE, SIMILARITY_RIDGE * prior[i]
        system[6, 6] = system[7, 7] = ROUNDS[step, 1]
        for match in range(count):
            if weights[match] > 0:
                x, y, u, v = table[0, match], table[1, match], table[2, match], table[3, match]
                across = (x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y, u)
                down = (0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y, v)
                for i in range(8):
                    for j in range(i, 9):
                        system[i, j] += weights[match] * (across[i] * across[j] + down[i] * down[j])
        _solve(system, h)
        tolerance = (ROUNDS[step, 0] * min(zoom, 1.0)) ** 2
        for match in range(count):
            x, y, u, v = table[0, match], table[1, match], table[2, match], table[3, match]
            w = h[6] * x + h[7] * y + 1
            error = ((h[0] * x + h[1] * y + h[2]) / w - u) ** 2
            error += ((h[3] * x + h[4] * y + h[5]) / w - v) ** 2
            inside = _agrees(table, anchor, match) & (w > 0) & (error < tolerance)
            weights[match] = (1 - error / tolerance) ** 2 if inside else 0.0


@kernel
def _verify(
    queries: Any, candidates: Any, pairs: Any, heads: Any, counts: Any, inliers: Any, maps: Any
) -> None:
    query_frames, query_words, query_signatures, query_offsets, query_units = queries
    frames, words, signatures, offsets, units = candidates
    matches, weights = np.empty((MOST_MATCHES, 2), np.int64), np.empty(MOST_MATCHES)
    table = np.empty((7, MOST_MATCHES))  # x, y, the candidate's x, y, and z's parts and modulus
    listed, links, written = query_words[:0].ravel(), np.empty(0, np.int32), 0
    for pair in range(len(pairs)):
        query, candidate = pairs[pair, 0], pairs[pair, 1]
        begin, end = query_offsets[query], query_offsets[query + 1]
        if pair == 0 or query != pairs[pair - 1, 0]:  # list the query's entries for each word
            for word in listed:
                heads[word] = -1
            listed = query_words[begin:end].ravel()
            links = np.empty(len(listed), np.int32)
            for entry in range(len(listed) - 1, -1, -1):
                links[entry], heads[listed[entry]] = heads[listed[entry]], entry
        first, last = offsets[candidate], offsets[candidate + 1]
        count = _match(
            heads,
            links,
            query_signatures[begin:end],
            words[first:last],
            signatures[first:last],
            matches,
        )
        source, target = query_units[query], units[candidate]
        for match in range(count):
            a, b = begin + matches[match, 0], first + matches[match, 1]
            for axis in range(2):
                table[axis, match] = (query_frames[a, axis] - source[axis]) / source[2]
                table[2 + axis, match] = (frames[b, axis] - target[axis]) / target[2]
            zoom = (frames[b, 2] / target[2]) / (query_frames[a, 2] / source[2])
            turn = np.float64(frames[b, 3]) - query_frames[a, 3]
            table[4, match], table[5, match] = zoom * np.cos(turn), zoom * np.sin(turn)
            table[6, match] = zoom
        anchor, support = _best_hypothesis(table, count)
        if support < FEWEST_INLIERS:
            continue
        _refine(table, count, anchor, maps[pair].ravel(), weights)
        found = 0
        for match in range(count):
            if weights[match] > 0:
                inliers[written + found, 0] = begin + matches[match, 0]
                inliers[written + found, 1] = first + matches[match, 1]
                found += 1
        if found >= FEWEST_INLIERS:
            counts[pair] = found
            written += found
