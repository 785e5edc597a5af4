"""What the tuned recipe asks of a GPU."""

from pretend_cuda import counting
from support import picture

from gpubof import Vocabulary, recipes


def fitted(count):
    kinds = ["bars", "blobs"] * (count // 2)
    images = [picture(kind, seed)[:40, :40] for seed, kind in enumerate(kinds)]
    model = recipes.tuned(vocabulary=Vocabulary(4, 30, iterations=2), device="cuda")
    # These two decide how many passes there are, and could be decided differently.
    model.set_params(tuner__positions=False, tuner__mirror=False)
    with counting() as counts:
        model.fit(images, kinds)
    assert model.chosen_["images"] == count and model.score(images, kinds) == 1
    return counts.total


def test_launches_do_not_grow_with_the_training_images():
    few, many = fitted(32), fitted(96)
    assert many.launches <= 1.2 * few.launches and many.syncs <= 1.2 * few.syncs
