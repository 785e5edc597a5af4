"""Several processes that share one run's images, as `torchrun` starts them."""

import io
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from gpubof.core.errors import UserError
from gpubof.runtime.files import naming

Item = TypeVar("Item")
_HEARTBEAT_SECONDS, _HEARTBEAT_TIMEOUT = 0.25, timedelta(minutes=2)


@dataclass(frozen=True)
class Ranks:
    """This process's rank among `count` processes. Rank 0 is the leader, which writes the results.

    Every rank must make the same calls in the same order. With one rank, nothing is sent.
    """

    rank: int = 0
    count: int = 1
    device: torch.device | None = None  # where tensors from other ranks land

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This rank's run of consecutive items."""
        start, stop = (len(items) * rank // self.count for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def all_gather(self, value: Item) -> list[Item]:
        return list(self.merge([value]))

    def broadcast(self, value: Item) -> Item:
        """Rank 0's value."""
        [first] = self.merge([value] if self.rank == 0 else [])
        return first

    def merge(self, own: Iterable[Item], leader_only: bool = False) -> Iterator[Item]:
        """All ranks' items in rank order, on every rank or on rank 0 alone.

        Ranks first work side by side, keeping their items on disk. An error in one stops all.
        """
        if self.count == 1:
            yield from own
            return
        with naming(tempfile.gettempdir()), tempfile.TemporaryFile() as spool:
            sizes, failure = [], None
            try:
                for item in own:
                    torch.save(item, packed := io.BytesIO())
                    with naming(tempfile.gettempdir()):
                        sizes.append(spool.write(packed.getbuffer()))
                        spool.flush()  # a full disk must show while the others can still be told
            except (UserError, OSError) as error:
                failure = error
            reports: list[Any] = [None] * self.count
            distributed.all_gather_object(reports, (sizes, failure))
            for _, failure in reports:
                if failure:
                    raise failure
            spool.seek(0)
            for sender, (sizes, _) in enumerate(reports):
                if not leader_only or self.rank in (0, sender):
                    for size in sizes:
                        yield from self._transfer(spool, size, sender, leader_only)

    def _transfer(self, spool: Any, size: int, sender: int, leader_only: bool) -> Iterator[Any]:
        packed = bytearray(spool.read(size) if sender == self.rank else size)
        message = torch.frombuffer(packed, dtype=torch.uint8)
        if not leader_only:
            distributed.broadcast(message, sender)
        elif self.rank:
            distributed.send(message, 0)
            return
        elif sender:
            distributed.recv(message, sender)

        def place(storage: Any, location: str) -> Any:
            return storage if location == "cpu" else storage.to(device=self.device)

        yield torch.load(io.BytesIO(packed), place, weights_only=False)  # from our own ranks


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Join the process group that `torchrun` set up, if any. If one rank dies, all stop at once."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    # Only results travel, so gloo serves GPUs too. Others may wait long while rank 0 trains.
    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    done = threading.Event()
    heartbeat = threading.Thread(
        target=_send_heartbeats,
        args=(distributed.new_group(timeout=_HEARTBEAT_TIMEOUT), done),
        daemon=True,
    )
    heartbeat.start()
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
    except RuntimeError:
        heartbeat.join(4 * _HEARTBEAT_SECONDS)  # if a peer has died, that thread reports it
        raise
    done.set()
    heartbeat.join()
    distributed.destroy_process_group()


def _send_heartbeats(group: Any, done: threading.Event) -> None:
    """A rank that is busy with its own images would not otherwise notice a dead one."""
    while True:
        finished = torch.tensor([int(done.is_set())])
        try:
            distributed.all_reduce(finished, group=group)
        except RuntimeError:
            print("gpubof: error: another rank has stopped, so this run fails", file=sys.stderr)
            os._exit(1)
        if int(finished) == distributed.get_world_size(group):
            return
        done.wait(_HEARTBEAT_SECONDS)
