"""Descriptors in files beside the pictures, as a channel."""

import shutil

import numpy as np
import pytest
from support import SMALL, command, results_of

import gpubof
from gpubof import BagOfFeatures, Channel, Histogram, Sidecar, UserError, Vocabulary

KINDS = ["bars", "blobs", "checks"]


def write(path, word, count=2):
    """`count` equal points at the centre of a picture of 1000 × 2000 pixels."""
    arrays = {"descriptors": np.eye(3)[[word] * count], "positions": [[999.5, 499.5]] * count}
    np.savez(path, **arrays, size=[1000, 2000])


@pytest.fixture
def paths(folder, tmp_path):
    """Two pictures of each class, whose files are named in the two ways."""
    root = shutil.copytree(folder, tmp_path / "data")
    for word, kind in enumerate(KINDS):
        for at in range(8):
            write(root / kind / (f"{at}.png.npz" if at % 2 else f"{at}.npz"), word)
    return [root / kind / f"{at}.png" for kind in KINDS for at in range(2)]


def beside_sift(**options):
    own = Channel(Sidecar(), vocabulary=Vocabulary(3), encoding=Histogram(levels=0))
    return BagOfFeatures(channels=[own, Channel(vocabulary=Vocabulary(2, iterations=1))], **options)


def test_each_picture_gets_its_own_file_even_after_that_changes(paths, tmp_path):
    model = beside_sift(memory=tmp_path / "memory").fit(paths, np.repeat(KINDS, 2))
    order = model.channels_[0].vocabulary_.words_.argmax(1).numpy()
    expected = 2 * np.eye(3).repeat(2, 0)[:, order]
    np.testing.assert_array_equal(model.transform(paths)[:, :3], expected)
    write(paths[0].with_suffix(".npz"), 0, count=5)
    assert model.transform(paths)[0, :3].sum() == 5
    why = gpubof.explain(model, paths[1])
    centre = (np.array(why.size[::-1]) - 1) / 2
    np.testing.assert_allclose(why.positions[why.channels == 0], [centre] * 2, atol=1e-3)


@pytest.mark.slow
def test_what_has_no_file_is_refused(paths):
    with pytest.raises(UserError, match="as paths"):
        beside_sift().fit([np.zeros((40, 40), np.uint8)])
    with pytest.raises(UserError, match="ready-made"):
        beside_sift(mirror=True).fit(paths)
    paths[0].with_suffix(".npz").write_text("broken")
    with pytest.raises(UserError, match=r"0\.npz is not a whole"):
        beside_sift().fit(paths)
    paths[0].with_suffix(".npz").unlink()
    with pytest.raises(UserError, match=r"0\.png has no descriptors beside it"):
        beside_sift().fit(paths)


@pytest.mark.slow
def test_a_sweep_runs_again_once_a_file_has_changed(paths, tmp_path):
    def sweep():
        where = f"data.root={tmp_path / 'data'}", f"hydra.sweep.dir={tmp_path / 'sweep'}"
        channels = "features=[dense_sift,sidecar]", "channels.sidecar.vocabulary.size=3"
        done = command("-m", *where, *channels, *SMALL)
        assert done.returncode == 0, done.stderr
        [result] = results_of(tmp_path / "sweep").values()
        assert result["accuracy"] == 1 and not result["warnings"]
        return result["data"]["inputs_id"]

    before = sweep()
    write(paths[0].with_suffix(".npz"), 0, count=5)
    assert sweep() != before
