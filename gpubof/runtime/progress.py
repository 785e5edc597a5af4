"""Progress bars, on a terminal or in a notebook."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

Advance = Callable[[int], Any]  # counts that much more work as done


class Progress(Protocol):
    """Shows a step, which has `total` of `unit` to do, for the length of a block."""

    def __call__(
        self, title: str, total: int, unit: str = "images"
    ) -> AbstractContextManager[Advance]: ...


@contextmanager
def no_progress(title: str, total: int, unit: str = "images") -> Iterator[Advance]:
    """Show no progress."""
    yield lambda count: None


@contextmanager
def progress_bar(title: str, total: int, unit: str = "images", **options: Any) -> Iterator[Advance]:
    """Show a bar, with any options of tqdm's."""
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, unit=f" {unit}", **options) as bar:
        yield bar.update
