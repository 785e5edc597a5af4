"""The one way to run work on threads.

torch's thread count is the only setting. A worker thread has a count of one, so work that is mapped
from within a worker runs there, and threads never multiply.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice, takewhile
from typing import TypeVar

import torch

from gpubof.runtime.cgroup import allowed_cores as allowed_cores
from gpubof.runtime.timing import Timer

Job = TypeVar("Job")
Result = TypeVar("Result")

_OPENMP_SOFT_PAUSE = 1


@contextmanager
def using_threads(count: int) -> Iterator[int]:
    """Set torch's thread count for a block, or for a function as a decorator."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield count
    finally:
        if torch.get_num_threads() == count:  # an abandoned generator may end after a newer setting
            torch.set_num_threads(before)


def thread_imap(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    ahead: int | None = None,
    timer: Timer | None = None,
) -> Generator[Result, None, None]:
    """Like `map`, on as many threads as torch has. Results come lazily and in order.

    Parameters
    ----------
    work : callable
        It gains from threads only while it releases the interpreter's lock.
    jobs : iterable
        The arguments, which are read as they are needed.
    ahead : int, optional
        The most results that may wait in memory. The default is two for each thread.
    timer : Timer, optional
        Counts each of n threads' time as 1/n of wall time, and the caller's wait as none.
    """
    workers, jobs = torch.get_num_threads(), iter(jobs)
    first = list(islice(jobs, workers))
    if len(first) <= 1:  # a lone job keeps all of the caller's threads for itself
        yield from map(work, chain(first, jobs))
        return
    timer = timer or Timer()
    stage, pending = timer.current, deque[Future[Result]]()

    def timed(job: Job) -> Result:
        with timer.stage(stage, share=1 / len(first)):
            return work(job)

    def next_result() -> Result:
        with timer.stage(None):
            wait([pending[0]])
        return pending.popleft().result()

    with using_threads(1):  # the caller's own team of threads would stall on the busy cores
        try:
            for job in chain(first, jobs):
                pending.append(_pool(workers).submit(timed, job))
                if len(pending) > (ahead or 2 * workers):
                    yield next_result()
            while pending:
                yield next_result()
        finally:
            wait([future for future in pending if not future.cancel()])


def thread_map(work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """All the results of `thread_imap`, as a list."""
    jobs = list(jobs)
    return list(thread_imap(work, jobs, ahead=len(jobs)))


def run_ahead(
    combine: Callable[[Iterator[Job]], Iterator[Result]], items: Generator[Job, None, None]
) -> Generator[Result, None, None]:
    """Yield from `combine(items)`, while another thread prepares the next result.

    Both `combine` and `items` run on that thread, which has the caller's thread count. If the
    caller stops or is interrupted, it waits for one more item, and not for a whole result.
    """
    stopped = threading.Event()
    results = combine(takewhile(lambda _: not stopped.is_set(), items))
    count = torch.get_num_threads()
    with ThreadPoolExecutor(1, "gpubof-ahead", _become_worker, (count,)) as thread:

        def prepare() -> Future[list[Result]]:
            return thread.submit(lambda: list(islice(results, 1)))

        try:
            upcoming = prepare()
            while ready := upcoming.result():
                upcoming = prepare()
                yield ready.pop()
        finally:
            stopped.set()
            with suppress(RuntimeError):  # an interpreter that is exiting accepts no more work
                thread.submit(items.close)


@cache
def _pool(workers: int) -> Executor:
    """The threads are kept, since starting one takes as long as a small job."""
    return ThreadPoolExecutor(workers, "gpubof", initializer=_become_worker)


def _become_worker(threads: int = 1) -> None:
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def _release_openmp_threads() -> None:
    """A forked child would wait for ever for the idle OpenMP threads that it did not inherit.

    torch and FAISS each bring a runtime. Released threads start again when they are next needed.
    """
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        with suppress(AttributeError):  # the function is new in OpenMP 5
            library.dynlib.omp_pause_resource_all(_OPENMP_SOFT_PAUSE)


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(before=_release_openmp_threads, after_in_child=_pool.cache_clear)


def slices(total: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size`, and at least one, that cover `range(total)`."""
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
