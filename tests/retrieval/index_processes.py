"""Real processes that are killed while they save an index, or use one at the same time.

python THIS kills|crowd FOLDER
"""

import os
import shutil
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

from search_support import points

from gpubof import ASMK, ImageIndex, UserError, Vocabulary
from gpubof.retrieval import folder as folders

STORED = points(60)


def forked(work, *arguments):
    if not (child := os.fork()):
        try:
            work(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def load(path):
    return ImageIndex.load(path, device="cpu").set_params(threads=1, verify=0)


def state_of(index):
    return index.names, index.notes, [part.tolist() for part in index.search(STORED[1], 3)]


def save_until(index, path, step):
    """Die at that line of those that `folder.py` runs."""
    lines = count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != folders.__file__ or frame.f_code.co_name[0] == "<":
            return None
        if event == "line" and next(lines) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    index.save(path)


def kills(root):
    def fitted(pictures):
        return ImageIndex(device="cpu", threads=1, verify=0).fit(pictures)

    fitted(STORED[:6]).save(start := root / "start")
    path, grown = root / "index", load(start).remove(0).add(STORED[6:12])
    grown.notes["grown"] = True
    for index, before in [(fitted(STORED[:4]), None), (grown, start), (fitted(STORED[1:9]), start)]:
        old, new, seen = before and state_of(load(before)), state_of(index), []
        for step in count():
            shutil.rmtree(path, ignore_errors=True)
            if before:
                shutil.copytree(before, path)
            status = status_of(forked(save_until, index, path, step))
            assert status in (0, -signal.SIGKILL)
            seen.append([old, new].index(state_of(load(path)) if folders.is_index(path) else None))
            if not status:
                break
            if step % 8 == 0:  # the next writer gets the lock, and clears up
                fitted(STORED[:2]).save(path)
                assert len({*os.listdir(path)} - {"gpubof-index.lock"}) == 3
        assert seen == sorted(seen) and min(seen.count(0), seen.count(1)) > 5


def add_some(path, numbers):
    for number in numbers:
        while True:
            try:
                load(path).add(STORED[number], [str(number)]).save(path)
                break
            except UserError as error:
                assert "another writer has changed" in str(error)


def crowd(root):
    stages = {"vocabulary": Vocabulary(32), "encoding": ASMK(neighbours=1)}
    ImageIndex(**stages, device="cpu", threads=1).fit(STORED[:4], [*"0123"]).save(root)
    load(root).search(STORED[0])
    writers, sizes = [forked(add_some, root, range(first, 44, 2)) for first in (4, 5)], [4]
    while sizes[-1] < 44:
        sizes.append(len(index := load(root)))
        newest = index.names[index.next_id - 1]
        assert index.names[index.search(STORED[int(newest)], 1)[0].item()] == newest
        ended = [os.waitid(os.P_PID, one, os.WEXITED | os.WNOHANG | os.WNOWAIT) for one in writers]
        assert not all(ended) or len(load(root)) == 44
    assert [*map(status_of, writers)] == [0, 0] and sizes == sorted(sizes) and len({*sizes}) > 2
    assert sorted(map(int, load(root).names.values())) == [*range(44)]


if __name__ == "__main__":
    {"kills": kills, "crowd": crowd}[sys.argv[1]](Path(sys.argv[2]))
