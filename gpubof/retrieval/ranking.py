"""From coded queries to ranked lists: scoring, fusion, verification and query expansion.

Nothing here depends on how the pictures are divided into segments, or the queries into batches.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from gpubof.core.ragged import upload
from gpubof.ops.common.ranking import in_order
from gpubof.ops.inner_products import inner_products
from gpubof.ops.inverted_file import Lists, Terms, vote
from gpubof.retrieval.coder import Code, Coded
from gpubof.retrieval.contents import Contents
from gpubof.retrieval.inverted import InvertedEncoder
from gpubof.retrieval.segments import Segment
from gpubof.retrieval.verification import Points, Verification, rerank_scores, verify
from gpubof.runtime.context import Context
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import thread_map

_SCORES = PerDevice(1 << 22, 1 << 27)  # in one batch's table
_CANDIDATES = PerDevice(1 << 10, 1 << 15)  # whose points are unpacked for one batch
_EXPANSION_WEIGHT = 0.5
_LEAST_SPREAD = 1e-5  # of a channel's scores, most of which are 0 if the pictures have few points
_BACKGROUND = 4096  # the most pictures whose scores tell what is usual for a query


class Ranked(NamedTuple):
    ids: np.ndarray  # (n, k) int64, padded with -1
    scores: np.ndarray  # (n, k) float32, padded with −∞

    @classmethod
    def padding(cls, queries: int, k: int) -> "Ranked":
        return cls(np.full((queries, k), -1), np.full((queries, k), -np.inf, np.float32))


@dataclass(frozen=True)
class Ranker:
    """Searches one state of an index."""

    contents: Contents
    device: torch.device
    context: Context
    candidates: int  # that are verified
    expansions: int

    @property
    def most_queries(self) -> int:
        """How many can be ranked at once."""
        pictures = max(len(self.contents.ids), 1)
        most = _SCORES.on(self.device) // ((1 + self.expansions) * pictures)
        if self.candidates and pictures > (room := _CANDIDATES.on(self.device)):
            most = min(most, room // self.candidates)
        return max(1, most)

    def rank(self, queries: Coded, k: int, own_places: np.ndarray | None = None) -> Ranked:
        """The k best pictures for each query, but for the one at its own place."""
        ranked = Ranked.padding(len(queries.empty), k)
        if not len(self.contents.ids):
            return ranked
        timer = self.context.timer
        with timer.stage("search"):
            scores = self.similarities(queries.codes)
            if own_places is not None:
                scores.scatter_(1, upload(own_places, self.device)[:, None], -torch.inf)
        if self.candidates and queries.points is not None:
            with timer.stage("verify"):
                self._rerank(scores, queries.points)
        with timer.stage("search"):
            if self.expansions:
                self._expand(scores)
            places = best_places(scores, k)
            found = scores.gather(1, places).masked_fill_(queries.empty[:, None], -torch.inf)
            ranked.scores[:, : places.shape[1]] = found.numpy(force=True)
            ranked.ids[:, : places.shape[1]] = self.contents.ids[places.numpy(force=True)]
        ranked.ids[ranked.scores == -np.inf] = -1
        return ranked

    def rank_stored(self, places: np.ndarray, k: int) -> Ranked:
        """As `rank`, with the stored pictures at these ascending places as queries."""
        with self.context.timer.stage("search"):
            codes = self.contents.codes_of(places, self.device)
            verified = self.candidates and self.contents.coder.geometric is not None
            points = self.contents.points_of(places, self.device) if verified else None
            empty = torch.stack([code.norms <= 1 for code in codes]).all(0)
        return self.rank(Coded(codes, points, empty), k, places)

    def similarities(self, codes: list[Code]) -> torch.Tensor:
        """(n, N) float32: a lone channel's scores, or the weighted mean of standardised ones."""
        if len(codes) == 1:
            return self._channel_scores(0, codes[0])
        weights = [float(channel.weight) for channel in self.contents.coder.channels]
        fused = torch.zeros((len(codes[0].norms), len(self.contents.ids)), device=self.device)
        for at, (code, weight) in enumerate(zip(codes, weights, strict=True)):
            fused += standardised(self._channel_scores(at, code)) * (weight / sum(weights))
        return fused

    def verified(self, queries: Points, places: np.ndarray) -> Verification:
        """Verify each query against the stored pictures at its row of (n, m) places."""
        stored, columns = np.unique(places.ravel(), return_inverse=True)
        pairs = np.column_stack([np.arange(len(places)).repeat(places.shape[1]), columns])
        candidates = self.contents.points_of(stored, self.device)
        return verify(queries, candidates, pairs, self.context.backend)

    def _channel_scores(self, at: int, code: Code) -> torch.Tensor:
        encoder, values = self.contents.coder.channels[at].encoding_, code.values
        if isinstance(encoder, InvertedEncoder):
            table = upload(encoder.table(), self.device)

        def score(segment: Segment) -> torch.Tensor:
            def stored(name: str) -> torch.Tensor:
                return segment.arrays.tensor(f"{at}.{name}", self.device)

            if isinstance(values, Terms):
                lists = Lists(
                    stored("starts"), stored("rows"), stored("signatures"), len(segment.kept)
                )
                sums = vote(values, lists, table, self.context.backend).float()
            else:
                sums = inner_products(values, stored("vectors"))
            sums /= code.norms[:, None] * stored("norms")
            if not segment.removed:
                return sums
            return sums.index_select(1, upload(np.flatnonzero(segment.kept), self.device))

        segments = self.contents.segments
        parts = thread_map(score, segments) if self.device.type == "cpu" else map(score, segments)
        return torch.cat([*parts], 1)

    def _rerank(self, scores: torch.Tensor, queries: Points) -> None:
        places = best_places(scores, self.candidates)
        evidence = self.verified(queries, places.numpy(force=True)).scores.reshape(places.shape)
        raised = rerank_scores(scores.gather(1, places).numpy(force=True), evidence)
        scores.scatter_(1, places, upload(raised.astype(np.float32), self.device))

    def _expand(self, scores: torch.Tensor) -> None:
        """Add a share of each picture's best path from the query through one of the best results.

        A path is as strong as its weaker link, so a doubtful result cannot bring in its like.
        """
        places = best_places(scores, self.expansions)
        stored, rows = np.unique(places.numpy(force=True).ravel(), return_inverse=True)
        onward = self.similarities(self.contents.codes_of(stored, self.device))
        onward.scatter_(1, upload(stored, self.device)[:, None], 0)
        links = onward[upload(rows.reshape(places.shape), self.device)]
        paths = torch.minimum(links, scores.gather(1, places)[:, :, None], out=links)
        scores += paths.amax(1).clamp_(min=0) * _EXPANSION_WEIGHT


def best_places(scores: torch.Tensor, k: int) -> torch.Tensor:
    """(n, up to k): the columns of each row's highest scores. A tie goes to the first."""
    keys = (in_order(scores) << 32) - torch.arange(scores.shape[1], device=scores.device)
    return keys.topk(min(k, scores.shape[1])).indices


def standardised(scores: torch.Tensor) -> torch.Tensor:
    """Each row less its median, in units of the way from its 10th percentile to there.

    Unlike the mean and the deviation, these do not move with the pictures that match, even in a
    small collection where those are a large share.
    """
    sample = scores[:, :: -(-scores.shape[1] // _BACKGROUND)].sort().values
    last = sample.shape[1] - 1
    low, median = sample[:, last // 10, None], sample[:, last // 2, None]
    return (scores - median) / (median - low).clamp(min=_LEAST_SPREAD)
