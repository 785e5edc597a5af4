"""The selection rules other than IKS and saliency, and the experiments that compare rules."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from sklearn.base import clone
from support import REPOSITORY, batches_of, picture, run, texture

import gpubof
from gpubof import IKS, Chain, Features, Images, Random, Saliency, Strongest, Supervised, UserError
from gpubof.cli.settings import build_model, compose
from gpubof.core.ragged import shuffled
from gpubof.ops.common.ranking import best_of_each


def scattered(counts, seed=0, spread=100.0):
    """Keypoints in clumps, with signed and tied strengths. Each scale is the point's number."""
    rng = np.random.default_rng(seed)
    return Features.of(
        [rng.normal(size=(count, 4)) for count in counts],
        [spread * rng.uniform(size=(count, 2)) ** 3 for count in counts],
        [(100, 100)] * len(counts),
        [np.arange(count) for count in counts],
        [rng.integers(-9, 9, count) for count in counts],
    )


def dense(device="cpu"):
    greys = [texture(120, 150), texture(1, 1), texture(90, 70, 1), texture(26, 26)]
    return gpubof.DenseSIFT().extract(Images.of(greys).to(device))


def budget(counts, keep):
    return [min(count, max(1, int(count * keep + 1e-9))) for count in counts]


@given(
    counts=st.lists(st.integers(0, 200), min_size=1, max_size=4),
    keep=st.sampled_from([0.001, 0.1, 0.29, 0.5, 0.99, 1]),
    spread=st.sampled_from([0.0, 100.0]),
)
@pytest.mark.parametrize("rule", [Random, Strongest])
def test_each_image_gets_its_budget_whatever_the_batch(rule, counts, keep, spread, device):
    features = scattered(counts, spread=spread).to(device)
    kept = rule(keep).select(features)
    assert kept.counts.tolist() == budget(counts, keep)
    for image in range(len(counts)):
        span = slice(image, image + 1)
        assert torch.equal(rule(keep).select(features.part(span)).scales, kept.part(span).scales)
        assert (kept.part(span).scales.diff() > 0).all()


def test_strongest_takes_the_maximum_of_each_block(device):
    strengths = np.random.default_rng(0).normal(size=(12, 20)).astype(np.float32)
    y, x = np.mgrid[:12, :20].reshape(2, -1)
    places = np.column_stack([x, y]) * 4 + 11.5
    features = Features.of([places], [places], [(70, 100)], None, [strengths.ravel()]).to(device)
    kept = Strongest(1 / 16).select(features)
    expected = strengths.reshape(3, 4, 5, 4).max((1, 3))
    assert sorted(kept.strengths.tolist()) == sorted(expected.ravel())


@pytest.mark.parametrize("keep", [0.01, 0.1, 0.37, 0.8])
def test_both_backends_keep_the_same_points(keep, device):
    for features in (dense(), scattered([300, 0, 1, 2, 77]), scattered([9], spread=0.0)):
        fused = Strongest(keep).select(features, None, gpubof.Context("fused"))
        library = Strongest(keep).select(features.to(device), None, gpubof.Context("library"))
        assert torch.equal(fused.descriptors, library.descriptors.cpu())
        assert torch.equal(fused.offsets, library.offsets.cpu())


def test_empty_blocks_give_their_places_to_the_next_strongest(device):
    places = np.array([[0, 0], [1, 1], [2, 1], [1, 2], [3, 3], [2, 2], [3, 1], [90, 90]])
    strengths = [-5, -1, -3, 2, -2, -2, -7, -9]
    features = Features.of([places * 1.0], [places], [(99, 99)], None, [strengths]).to(device)
    kept = Strongest(0.5).select(features)
    assert kept.positions.tolist() == [[1, 1], [1, 2], [3, 3], [90, 90]]


def test_ranking_ties_go_to_the_earlier_point_even_between_signed_zeros(device):
    scores = torch.tensor([-0.0, 0.0, -2.0, 1.0, -1.0, 5.0, 5.0], device=device)
    owners = torch.tensor([0, 0, 0, 0, 0, 2, 2], device=device)
    assert best_of_each(scores, owners, None).tolist() == [3, 0, 1, 4, 2, 5, 6]
    assert best_of_each(scores, owners, 1).tolist() == [3, 5]


def test_random_is_uniform_and_follows_the_seed():
    features, tallies = scattered([20]), np.zeros(20)
    for seed in range(400):
        tallies[Random(0.25).select(features, None, gpubof.Context(seed=seed)).scales.long()] += 1
    assert np.abs(tallies - 100).max() < 4 * np.sqrt(400 * 0.25 * 0.75)


@pytest.mark.parametrize("keep", [0.001, 0.3, 1])
def test_random_keeps_the_first_of_each_images_shuffle(keep, device, backend):
    counts, seed = [0, 1, 700, 3, 70_000], 2**32 - 1
    features = scattered(counts).to(device)
    order = shuffled(features.offsets, sum(counts), seed).split(counts)
    firsts = torch.cat([own[: max(1, int(keep * len(own)))] for own in order]).sort().values
    kept = Random(keep).select(features, None, gpubof.Context(backend, seed))
    assert torch.equal(kept.positions, features.positions[firsts])


def test_random_like_a_rule_matches_its_counts_but_not_its_points(device):
    features = dense(device)
    theirs, control = IKS(0.5).select(features), Random(like=IKS(0.5)).select(features)
    assert torch.equal(control.counts, theirs.counts)
    assert not torch.equal(control.positions, theirs.positions)


@pytest.mark.slow
def test_random_like_a_rule_from_the_command_line(folder, tmp_path):
    rule = ["selection=saliency", "selection.keep=0.25"]
    control = ["selection=random", "+selection@selection.like=saliency", "selection.like.keep=0.25"]
    theirs, ours = (
        run(tmp_path / name, f"data.root={folder}", *settings)["descriptors_per_image"]
        for name, settings in (("rule", rule), ("control", control))
    )
    assert ours == theirs
    assert ours["kept"] < ours["found"] / 2


def marked(device):
    """Images of two classes. Every block has strong points that both share, and one that tells."""
    rng, labels = np.random.default_rng(0), np.arange(24) % 2
    y, x = np.mgrid[:8, :8].reshape(2, -1)
    telling = (x % 2 == 1) & (y % 2 == 1)
    kinds = [np.where(telling, label, rng.integers(2, 8, 64)) for label in labels]
    descriptors = [np.eye(8)[kind] for kind in kinds]
    places, strengths = [np.column_stack([x, y])] * 24, [2.0 - telling] * 24
    return Features.of(descriptors, places, [(8, 8)] * 24, None, strengths).to(device), labels


def test_supervised_keeps_the_points_that_tell_classes_apart(device):
    features, labels = marked(device)
    kept = Supervised(0.25).fit(batches_of(features, labels)).select(features)
    assert kept.counts.tolist() == [16] * 24
    assert (kept.descriptors.argmax(1) < 2).all()
    assert (Strongest(0.25).select(features).descriptors.argmax(1) >= 2).all()


@pytest.mark.parametrize("keep", [0.001, 0.1, 0.7, 1])
def test_supervised_keeps_its_budget_of_keypoints(keep, device):
    features = scattered([150, 0, 1, 60]).to(device)
    rule = Supervised(keep, words=8).fit(batches_of(features, np.array([0, 0, 1, 1])))
    assert rule.select(features).counts.tolist() == budget([150, 0, 1, 60], keep)


def test_supervised_needs_labels():
    with pytest.raises(UserError, match="needs labels"):
        gpubof.BagOfFeatures(selection=Supervised()).fit([picture("bars", 0)])


def test_a_chain_applies_its_rules_in_turn(device):
    features = dense(device)
    expected = IKS(0.5).select(Strongest(0.5).select(features))
    assert torch.equal(
        Chain([Strongest(0.5), IKS(0.5)]).select(features).positions, expected.positions
    )


class Counting(gpubof.KeepAll):
    def fit(self, training, context=None):
        self.seen_ = sum(len(batch.points.descriptors) for batch in training)
        return self


def test_a_rule_in_a_chain_learns_from_the_points_left_to_it():
    chain = Chain([Counting(), Random(0.5), Counting()]).fit(batches_of(scattered([40, 20])))
    assert [chain.rules_[0].seen_, chain.rules_[2].seen_] == [60, 30]
    assert not hasattr(chain.rules[0], "seen_")


def test_a_chains_rules_can_be_set_one_by_one():
    written = compose(["selection=chain", "selection.rules.0.keep=0.25"])
    model = clone(gpubof.BagOfFeatures(selection=Chain())).set_params(
        selection__rules__0__keep=0.25
    )
    assert repr(model.selection) == repr(build_model(written).selection)
    assert model.selection.rules[0].keep == 0.25
    assert Chain().needs_colour and Random(like=Chain()).needs_colour
    assert not Chain([IKS()]).needs_colour


@pytest.mark.parametrize(
    ("rule", "key"),
    [
        (Strongest(0), "keep"),
        (Supervised(10), "keep"),
        (Supervised(words=0), "words"),
        (Random(like="iks"), "like"),
        (Chain("iks"), "rules"),
        (Chain([IKS(), "random"]), "rules"),
        (Chain([IKS(), Saliency(keep=2)]), "rules.1.keep"),
    ],
)
def test_bad_settings_are_named(rule, key):
    with pytest.raises(gpubof.BadSetting, match=f"^{key}="):
        rule.check_all()


@pytest.mark.parametrize("name", ["descriptors_classifiers", "saliency", "selection"])
def test_an_experiment_sweeps_all_its_rows(name):
    written = OmegaConf.load(REPOSITORY / "conf" / "experiment" / f"{name}.yaml")
    assert written.hydra.sweeper.params.row.replace(" ", "").split(",") == list(written.rows)
    assert len({str(row) for row in written.rows.values()}) == len(written.rows)


@pytest.mark.parametrize(
    ("name", "data", "split"),
    [
        ("descriptors_classifiers", "caltech256", (50, 30)),
        ("descriptors_classifiers", "oxford5", (100, 100)),
        ("saliency", "caltech256", (50, 30)),
        ("saliency", "oxford5", (100, 50)),
        ("saliency", "folder", (None, None)),
    ],
)
def test_the_second_papers_protocols(name, data, split):
    settings = compose([f"experiment={name}", f"data={data}"])
    model = build_model(settings)
    assert (settings["split"]["train"], settings["split"]["test"]) == split
    assert (model.features.upright, model.vocabulary.size, model.encoding.levels) == (False, 500, 0)
