"""`memory=`: what depends only on the images and the early stages is done once."""

import os
import shutil
from collections import Counter

import joblib
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.model_selection import GridSearchCV
from support import images_of

import gpubof
from gpubof import BagOfFeatures, DenseSIFT, Vocabulary
from gpubof.classify import channel_svm


def small(**options):
    return BagOfFeatures(vocabulary=Vocabulary(8, iterations=3), device="cpu", **options)


@pytest.fixture
def done(monkeypatch):
    """Counts the images that are described, and the Gram matrices that are computed."""
    counts, extract, gram = Counter(), DenseSIFT.extract, channel_svm.all_pair_sums

    def describe(self, images, *rest):
        counts.update(["described"] * len(images))
        return extract(self, images, *rest)

    def multiply(*arguments, **options):
        counts.update(["gram"])
        return gram(*arguments, **options)

    monkeypatch.setattr(DenseSIFT, "extract", describe)
    monkeypatch.setattr(channel_svm, "all_pair_sums", multiply)
    return counts


def test_ten_costs_take_the_work_of_one(folder, tmp_path, done):
    paths = gpubof.list_pictures(folder)
    labels = [os.path.basename(os.path.dirname(path)) for path in paths]

    def search(costs, memory):
        done.clear()
        grid = GridSearchCV(
            small(memory=memory, threads=1), {"classifier__C": costs}, cv=2, refit=False
        )
        grid.set_params(scoring="neg_log_loss", error_score="raise").fit(paths, labels)
        return grid.cv_results_["mean_test_score"], dict(done)

    plain, one = search([10], None)
    kept, ten = search([*range(1, 11)], tmp_path)
    assert ten == one == {"described": 2 * (12 + 12 + 12), "gram": 2}
    assert kept[-1] == plain[0]


def test_files_count_by_their_contents(folder, tmp_path, done):
    model = small(memory=joblib.Memory(str(tmp_path / "memory"))).fit(folder)
    copy, first = shutil.copytree(folder, tmp_path / "copy"), model.transform(folder)
    done.clear()
    np.testing.assert_array_equal(model.fit_transform(copy), first)
    assert not done
    shutil.copy2(copy / "checks/0.png", copy / "bars/0.png")
    np.testing.assert_array_equal(model.transform(copy)[0], first[16])
    model.memory.clear(warn=False)
    assert not list(tmp_path.rglob("*.gpubof-entry"))


FORMS = {
    "arrays": list,
    "stack": lambda images: torch.tensor(np.stack(images))[..., 0],
    "PIL": lambda images: [*map(Image.fromarray, images)],
    "record": images_of,
    "stream": iter,
    "data set": lambda images: torch.utils.data.Subset(images, range(len(images))),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_pixels_count_by_their_contents(form, labelled, tmp_path, done):
    images = [image[:80, :80].copy() for image in labelled[0][:6]]
    model = small(memory=str(tmp_path))
    first = model.fit_transform(form(images))
    done.clear()
    np.testing.assert_array_equal(model.fit_transform(form([*map(np.copy, images)])), first)
    assert not done
    images[1][:] = images[0]
    np.testing.assert_array_equal(model.transform(form(images))[1], first[0])


def test_a_borrowed_encoder_counts_by_what_it_has_learnt(labelled, tmp_path):
    images, labels = labelled
    for source, chosen in ((0, slice(0, 12)), (0, slice(12, 24)), (6, slice(12, 24))):
        small().fit(images[source : source + 6]).save(tmp_path / "words")
        kept, plain = (
            BagOfFeatures(encoder=tmp_path / "words", memory=memory)
            .fit(images[chosen], labels[chosen])
            .decision_function(images[:3])
            for memory in (tmp_path, None)
        )
        np.testing.assert_array_equal(kept, plain)


# For each place that a number can be in: the code before the class, in it, and the number's use.
PLACES = {
    "function": ("def every(): return {}", "", "[every() for _ in 'a'][0]"),
    "class constant": ("", "EVERY = {}", "self.EVERY"),
    "default": ("def every(n={}): return n", "", "every()"),
    "closure": ("every = (lambda n: lambda: n)({})", "", "every()"),
    "global": ("EVERY = {}", "", "EVERY"),
    "helper class": ("class Help:\n @staticmethod\n def n(): return {}", "", "Help.n()"),
    "decorated": ("@functools.cache\ndef every(): return {}", "", "every()"),
    "network": ("net = torch.nn.PReLU(init={})", "lock = threading.Lock()", "int(net.weight)"),
    "module": ("mine = types.ModuleType('mine'); mine.N = np.array([{}])", "", "int(mine.N[0])"),
}
CELL = """
import functools, threading, types, numpy as np, torch, gpubof
{}
class Rule(gpubof.Selection):
    {}
    def select(self, features, images, context):
        return features.keep(features.ranks() % {} == 0)
"""


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_stage_from_a_notebook_counts_by_all_that_it_reads(place, labelled, tmp_path, done):
    totals = []
    for run, every in enumerate((1, 4, 4)):
        done.clear()
        # `keep` is only the name of a method here, so the variable must not count.
        exec(CELL.format(*place).format(every), names := {"__name__": "__main__", "keep": run})
        model = small(selection=names["Rule"](), memory=tmp_path)
        totals.append(model.fit_transform(labelled[0][:4]).sum())
    assert totals[0] == pytest.approx(4 * totals[1], rel=0.05)
    assert not done


def test_a_memory_that_cannot_be_used_is_refused(tmp_path):
    with pytest.raises(gpubof.BadSetting, match=r"^memory=True"):
        small(memory=True).fit(["missing.png"])
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        small(memory=tmp_path / "file").fit(["missing.png"])
    small(memory=joblib.Memory()).check()
