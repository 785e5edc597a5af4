"""Spatial verification in torch, on blocks of pairs that are padded to one size."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.core.ragged import offsets_of, owners_of, ranks_of, starts_of, upload
from gpubof.ops.common.bits import set_bits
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
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_BLOCK = PerDevice(1 << 20, 1 << 26)  # entries of an intermediate tensor, of up to 16 bytes
_EQUATION_ENTRIES = 18  # of one match, in the least squares
_UNMATCHED = MOST_DIFFERING_BITS + 1
_LOW_32_BITS = 0xFFFFFFFF


def match_and_fit(
    queries: Points, candidates: Points, pairs: np.ndarray
) -> tuple[np.ndarray, torch.Tensor, np.ndarray]:
    device = queries.frames.device
    matches, counts = _all_matches(queries, candidates, pairs)
    starts, maps = starts_of(counts), np.zeros((len(pairs), 3, 3))
    found = [matches[:0, 0]]  # the inliers' places among the matches
    for block in _blocks_of_like_size(counts, _BLOCK.on(device)):
        ranks = torch.arange(int(counts[block[0]]), device=device)
        real = ranks < upload(counts[block, None], device)
        places = upload(starts[block, None], device) + ranks * real
        source, source_frames = _normalised(queries, matches[places, 0], pairs[block, 0])
        target, target_frames = _normalised(candidates, matches[places, 1], pairs[block, 1])
        inside, fitted = _fit(source, target, target_frames / source_frames, real)
        found.append(places[inside])
        maps[block] = fitted.numpy(force=True)
    inliers = torch.cat(found).sort().values
    ends = torch.searchsorted(inliers, upload(starts, device))
    return ends.diff().numpy(force=True), matches[inliers], maps


def _all_matches(
    queries: Points, candidates: Points, pairs: np.ndarray
) -> tuple[torch.Tensor, np.ndarray]:
    """(T, 2) the matches of all the pairs, end to end, and (P,) how many each pair has."""
    device = queries.frames.device
    owners = owners_of(queries.offsets, len(queries.words))
    keys, entries = (owners[:, None] << 32 | queries.words).flatten().sort(stable=True)
    longest = [int(side.offsets.diff().max()) for side in (queries, candidates)]
    blocks = []
    for at in slices(len(pairs), _BLOCK.on(device) // max(longest[0], longest[1] * MOST_REPEATS)):
        block = upload(pairs[at], device)
        matches, real = _match(keys, entries, queries, candidates, block, longest)
        blocks.append((matches[real], real.sum(1)))
    matches, counts = map(torch.cat, zip(*blocks, strict=True))
    return matches, counts.numpy(force=True)


def _blocks_of_like_size(counts: np.ndarray, entries: int) -> Iterator[np.ndarray]:
    """The pairs that have enough matches, from the most down.

    Most pairs have few matches, so thousands of them fit into a block once they are together.
    """
    waiting = np.argsort(-counts, stable=True)[: (counts >= FEWEST_INLIERS).sum()]
    while len(waiting):
        most = counts[waiting[0]]
        size = max(1, entries // (most * max(min(most, MOST_HYPOTHESES), _EQUATION_ENTRIES)))
        block, waiting = np.split(waiting, [size])
        yield block


def _differing_bits(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return set_bits((first ^ second).long() & _LOW_32_BITS)


def _match(
    keys: torch.Tensor,
    entries: torch.Tensor,
    queries: Points,
    candidates: Points,
    pairs: torch.Tensor,
    longest: list[int],
) -> tuple[torch.Tensor, torch.Tensor]:
    """(B, M, 2) one-to-one matches, the closest first, and (B, M) which of them are not padding.

    `keys` are the queries' (picture, word) in order, and `entries` their places in `words`.
    `longest` has the most points of any query, and of any candidate.
    """
    query, candidate = pairs[:, :1], pairs[:, 1:]
    ranks = torch.arange(longest[1], device=pairs.device)
    begin, first = queries.offsets[query], candidates.offsets[candidate]
    points = (first + ranks).clamp_(max=len(candidates.words) - 1)
    wanted = query << 32 | candidates.words[points, 0]
    lowest = torch.searchsorted(keys, wanted)
    repeats = (torch.searchsorted(keys, wanted, right=True) - lowest).clamp_(max=MOST_REPEATS)
    repeats *= first + ranks < candidates.offsets[candidate + 1]
    owners = torch.repeat_interleave(repeats.view(-1))  # a row for two points that share a word
    places = lowest.take(owners) + ranks_of(offsets_of(repeats.view(-1)), owners)
    distances = _differing_bits(
        queries.signatures.take(entries[places]), candidates.signatures[points.take(owners), 0]
    )
    least = torch.full_like(points, _UNMATCHED << 32)
    least.view(-1).scatter_reduce_(0, owners, distances << 32 | places, "amin")
    matched = least >> 32 < _UNMATCHED
    nearest = entries[least & _LOW_32_BITS] // queries.words.shape[1] - begin
    offers = torch.where(matched, least >> 32, _UNMATCHED) << 32 | ranks
    best = offers.new_full((len(pairs), longest[0]), _UNMATCHED << 32)
    best.scatter_reduce_(1, nearest * matched, offers, "amin")
    closest, order = (part[:, :MOST_MATCHES] for part in (best >> 32).sort(dim=1, stable=True))
    matches = torch.stack([begin + order, first + (best.gather(1, order) & _LOW_32_BITS)], 2)
    return matches, closest < _UNMATCHED


def _normalised(
    points: Points, rows: torch.Tensor, pictures: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """The complex positions and frames of (B, M) points, each row of which is of one picture."""
    units = upload(centres_and_diagonals(points.sizes[pictures]), rows.device)
    centre_x, centre_y, diagonal = units.T[..., None]
    x, y, scale, orientation = points.frames[rows].double().unbind(2)
    positions = torch.complex((x - centre_x) / diagonal, (y - centre_y) / diagonal)
    return positions, torch.polar(scale / diagonal, orientation)


def _square(values: torch.Tensor) -> torch.Tensor:
    return values.real.square() + values.imag.square()


def _fit(
    source: torch.Tensor, target: torch.Tensor, z: torch.Tensor, real: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """(B, M) which matches are inliers, and the (B, 3, 3) homographies."""
    anchors = np.s_[:, :MOST_HYPOTHESES, None]
    zoom, moved = z.abs(), target[:, None] - target[anchors]
    agree = _square(z[:, None] - z[anchors]) < AGREEMENT * zoom[:, None] * zoom[anchors]
    agree &= real[:, None] & real[anchors]
    errors = _square(z[anchors] * (source[:, None] - source[anchors]) - moved)
    near = (NEAR_ERROR * zoom[anchors].clamp(max=1)).square()
    support = agree & (errors < near + ERROR_A_DISTANCE**2 * _square(moved))
    best = torch.arange(len(z), device=z.device), support.sum(2).argmax(1)
    agree, support, zoom, z = agree[best], support[best], zoom[best], z[best]
    agree &= support.sum(1, keepdim=True) >= FEWEST_INLIERS

    shift, free = target[best] - z * source[best], torch.zeros_like(zoom)
    prior = torch.stack([z.real, -z.imag, shift.real, z.imag, z.real, shift.imag, free, free], 1)
    x, y, u, v = source.real, source.imag, target.real, target.imag
    zero, one = torch.zeros_like(x), torch.ones_like(x)
    across = torch.stack([x, y, one, zero, zero, zero, -u * x, -u * y, u], 2)
    down = torch.stack([zero, zero, zero, x, y, one, -v * x, -v * y, v], 2)
    rows, weights = torch.cat([across, down], 1), support.double()
    for tolerance, perspective_ridge in ROUNDS.tolist():
        ridge = upload(np.array([SIMILARITY_RIDGE] * 6 + [perspective_ridge] * 2), x.device)
        sums = (rows[..., :8] * weights.repeat(1, 2)[..., None]).mT @ rows
        right = sums[..., 8:] + (ridge * prior)[..., None]
        solved = torch.linalg.solve_ex(sums[..., :8] + ridge.diag(), right)[0][..., 0]
        maps = torch.cat([solved, one[:, :1]], 1).view(-1, 3, 3)
        mapped_x, mapped_y, w = (maps @ across[..., :3].mT).unbind(1)
        errors = (mapped_x / w - u).square() + (mapped_y / w - v).square()
        errors /= (tolerance * zoom.clamp(max=1)).square()[:, None]
        inside = agree & (w > 0) & (errors < 1)
        weights = torch.where(inside, (1 - errors).square(), 0)
    return inside & (inside.sum(1, keepdim=True) >= FEWEST_INLIERS), maps
