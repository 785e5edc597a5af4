"""Coordinate descent over sparse training vectors, of which one window at a time is in memory."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpubof.classify.blocks import spans_of
from gpubof.classify.design import DesignMatrix
from gpubof.ops.coordinate_descent import MOST_CLASSES, Machines, Rows, products_with
from gpubof.ops.gram.csr import CSR
from gpubof.runtime.threads import slices, thread_map

_WINDOW_ENTRIES = 50_000_000  # non-zeros; a count, so that every machine has the same windows
_SWEEPS_A_VISIT = 8  # of a window. All but the first skip the points that are far from the margins


class Sweeps:
    """The SVMs of all classes, in fixed groups, so that results do not depend on the threads."""

    def __init__(self, matrix: DesignMatrix, classes: int, seed: int) -> None:
        self._matrix, self._mean = matrix, matrix.mean.numpy() * np.float32(matrix.scale)
        self._groups = slices(classes, -(-classes // -(-classes // MOST_CLASSES)))
        self._random, *self._randoms = np.random.default_rng(seed).spawn(1 + len(self._groups))
        self._machines: list[Machines] = []
        self._whole: Rows | None = None

    def restart(self) -> None:
        """Forget the solution."""
        self._machines.clear()

    def solve(self, signs: np.ndarray, C: float, max_sweeps: int, tolerance: float) -> bool:
        """Go on from the last solution, for (classes, n) signs. Returns whether all converged."""
        self._machines = self._machines or [
            Machines(len(signs[group]), signs.shape[1], self._mean) for group in self._groups
        ]
        for machines, group in zip(self._machines, self._groups, strict=True):
            machines.signs[:] = signs[group].T
        unsolved = list(range(len(self._groups)))
        while unsolved and max_sweeps > 0:
            sweeps = min(max_sweeps, _SWEEPS_A_VISIT)
            visit = partial(self._visit, C=C, sweeps=sweeps, tolerance=tolerance)
            excesses = {group: np.zeros(1) for group in unsolved}
            for rows in self._windows():
                found = thread_map(partial(visit, rows=rows), unsolved)
                excesses = {g: excesses[g] + e for g, e in zip(unsolved, found, strict=True)}
                del rows  # before the next is read
            unsolved = [group for group in unsolved if not (excesses[group] <= 0).all()]
            max_sweeps -= sweeps
        return not unsolved

    def solution(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and biases for the vectors at a mean length of 1."""
        weights, biases = zip(*thread_map(Machines.solution, self._machines), strict=True)
        return np.concatenate(weights), np.concatenate(biases)

    def _visit(self, group: int, rows: Rows, C: float, sweeps: int, tolerance: float) -> np.ndarray:
        """Sweep a window. Returns how far each class's gap was above what is tolerated there."""
        order, excesses = np.arange(len(rows.points)), []
        for _ in range(sweeps):
            self._randoms[group].shuffle(order)
            gaps, objectives, order = self._machines[group].sweep(rows, order, C)
            excesses.append(gaps - tolerance * objectives)
            if (excesses[-1] <= 0).all():
                break
        return excesses[0]  # since only the first sweep has seen every row

    def _windows(self) -> Iterator[Rows]:
        """Every vector once. Blocks are dealt afresh each time, as they may be sorted by class."""
        entries = np.array(self._matrix.scratch.entries)
        if entries.sum() <= _WINDOW_ENTRIES:
            self._whole = self._whole or self._read(np.arange(len(entries)))
            yield self._whole
            return
        order, count = self._random.permutation(len(entries)), -(-entries.sum() // _WINDOW_ENTRIES)
        windows = (entries[order].cumsum() - entries[order]) * count // (entries.sum() + 1)
        for window in np.unique(windows):
            yield self._read(np.sort(order[windows == window]))

    def _read(self, blocks: np.ndarray) -> Rows:
        scratch, scale = self._matrix.scratch, np.float32(self._matrix.scale)
        spans = [scratch.spans[index] for index in blocks]
        points = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        places = spans_of([scratch.entries[index] for index in blocks])
        room = CSR.empty(np.array([places[-1].stop]), len(self._mean))

        def fill(job: tuple[int, slice]) -> tuple[np.ndarray, np.ndarray]:
            block, place = scratch[job[0]], job[1]
            part = block.export([block], np.ones(len(block), bool))
            assert isinstance(part, CSR)
            np.multiply(part.data, scale, out=part.data)
            room.indices[place], room.data[place] = part.indices, part.data
            return part.indptr[1:] + place.start, products_with(part, self._mean)

        ends, products = zip(*thread_map(fill, zip(blocks, places, strict=True)), strict=True)
        matrix = CSR(np.concatenate([[0], *ends]), room.indices, room.data, room.columns)
        return Rows(matrix, points, np.concatenate(products))
