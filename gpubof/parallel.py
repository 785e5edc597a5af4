"""Threads. torch's thread count is the one setting: a worker has one, so work never nests."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from gpubof.timing import Timer

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_HELPERS = 4096  # they are started only as they are needed


def allowed_cores() -> int:
    """The cores in this process's affinity mask, which is how Slurm hands them out."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def using_threads(count: int) -> Iterator[int]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield count
    finally:
        torch.set_num_threads(before)


def _become_worker() -> None:
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


@contextmanager
def worker_threads(count: int) -> Iterator[Executor]:
    """Meanwhile the caller has one thread too: a team of its own would stall on the busy cores."""
    before, pool = torch.get_num_threads(), ThreadPoolExecutor(count, initializer=_become_worker)
    torch.set_num_threads(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        if torch.get_num_threads() == 1:  # or else an abandoned stream has outlived its setting
            torch.set_num_threads(before)


def in_order(
    pool: Executor, work: Callable[[Job], Result], jobs: Iterable[Job], ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, but at most `ahead` results wait in memory."""
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def stream(
    work: Callable[[Job], Result], jobs: Iterable[Job], count: int, timer: Timer
) -> Iterator[Result]:
    """The results of `count` jobs in order, each done by one thread and timed as its share."""
    stage, workers = timer.current, torch.get_num_threads()
    if count < workers or workers == 1:  # too few to go round, so each job gets all the cores
        yield from map(work, jobs)
        return

    def timed(job: Job) -> Result:
        with timer.stage(stage, share=1 / workers):
            return work(job)

    with worker_threads(workers) as pool:
        results = in_order(pool, timed, jobs, 2 * workers)
        for _ in range(count):
            with timer.stage(None):
                result = next(results)
            yield result


@cache
def _helpers() -> Executor:
    """Threads that stay, since starting one takes as long as a small job."""
    return ThreadPoolExecutor(_MOST_HELPERS, initializer=_become_worker)


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def spread(work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Do jobs that release the interpreter's lock on all the threads that the caller has."""
    jobs = list(jobs)
    count = min(torch.get_num_threads(), len(jobs))
    if count <= 1:
        return [work(job) for job in jobs]
    waiting, results = iter(range(len(jobs))), {}

    def take_turns() -> None:
        try:
            for index in waiting:
                results[index] = work(jobs[index])
        finally:
            deque(waiting, 0)  # after a failure, the others start nothing more

    with using_threads(1), torch.no_grad():
        helping = [_helpers().submit(take_turns) for _ in range(count - 1)]
        try:
            take_turns()
        finally:
            wait(helping)
    for helper in helping:
        helper.result()
    return [results[index] for index in range(len(jobs))]


def slices(total: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
