"""A process that fits to, or labels, a data set of many tiny images. `growth.py` watches it."""

import json
import sys
import time

import numpy as np
from torch.utils.data import Dataset

from gpubof import SVM, BagOfFeatures, Histogram, Vocabulary

SIDE = 48


class Stripes(Dataset):
    """Pairs of an image of upright or level stripes, and which it is."""

    def __init__(self, count: int) -> None:
        self.targets = np.arange(count) % 2

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        row = ((np.arange(SIDE) + index) % (7 + index % 5) * 20).astype(np.uint8)
        image = np.tile(row, (SIDE, 1))
        return image.T if index % 2 else image, index % 2


def main(task: str, count: int) -> None:
    stages = {"vocabulary": Vocabulary(16), "encoding": Histogram(levels=0)}
    model = BagOfFeatures(**stages, classifier=SVM(solver="primal"), device="cpu")
    model.fit(Stripes(200))
    images, started = Stripes(count), time.perf_counter()
    if task == "fit":
        assert model.fit(images).score(Stripes(20)) == 1
    else:
        assert (
            model.score(images if task == "score" else map(images.__getitem__, range(count))) == 1
        )
    print(json.dumps({"seconds": {"total": time.perf_counter() - started}}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
