"""`ImageIndex`: its scores, its growth and its settings."""

import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from search_support import photographs, points, results
from sklearn.exceptions import NotFittedError
from support import picture, python

from gpubof import (
    ASMK,
    VLAD,
    BagOfFeatures,
    Channel,
    Context,
    DoGSIFT,
    Features,
    ImageIndex,
    Images,
    ResultWarning,
    TfIdf,
    UserError,
    Vocabulary,
    recipes,
)
from gpubof.retrieval import contents, learning, segments
from gpubof.retrieval.inverted import words_for
from gpubof.retrieval.points import pack_points, unpack_points
from gpubof.retrieval.verification import Points

PLAIN = {"verify": 0, "expand": 0}
SMALL_VLAD = {"vocabulary": Vocabulary(4), "encoding": VLAD(pca=None, positions=0)}


@pytest.fixture(scope="module")
def index():
    return ImageIndex().fit(photographs(20))


def table_of(index, queries):
    ids, scores = index.search(queries, k=len(index))
    return np.take_along_axis(scores, ids.argsort(), 1)


def test_asmk_is_the_papers_kernel(device, backend):
    stored = points(6)
    index = ImageIndex(encoding=ASMK(2, 2.5), device=device, backend=backend, **PLAIN).fit(stored)
    encoder = index.channels_[0].encoding_
    words, rotation = encoder.vocabulary_.words_.cpu().numpy(), encoder.rotation_.cpu().numpy()

    def signs(features, neighbours):
        sums, values = {}, features.descriptors.numpy().astype(float)
        for x, row in zip(values, cdist(values, words), strict=True):
            for word in row.argsort(kind="stable")[:neighbours]:
                sums[word] = sums.get(word, 0) + (x - words[word]) @ rotation
        return {word: np.where(total > 0, 1, -1) for word, total in sums.items()}

    def kernel(a, b):
        total = sum(max(0, a[word] @ b[word] / 128) ** 2.5 for word in a.keys() & b.keys())
        return total / np.sqrt(len(a) * len(b))

    expected = [[kernel(signs(query, 2), signs(one, 1)) for one in stored] for query in stored]
    np.testing.assert_allclose(table_of(index, stored), expected, atol=1e-6)


def test_tf_idf_is_the_cosine_of_weighted_counts(device, backend):
    stored, how = points(8), {"device": device, "backend": backend, **PLAIN}
    index = ImageIndex(vocabulary=Vocabulary(40), encoding=TfIdf(), **how).fit(stored)
    words = index.channels_[0].vocabulary_.words_.cpu()
    counts = np.array(
        [np.bincount(cdist(one.descriptors, words).argmin(1), minlength=40) for one in stored]
    )
    weighted = counts * np.log(8 / (counts > 0).sum(0))
    expected = 1 - cdist(weighted, weighted, "cosine")
    np.testing.assert_allclose(table_of(index, stored), expected, atol=1e-4)
    np.fill_diagonal(expected, -1)
    np.testing.assert_allclose(index.neighbours(k=1)[1][:, 0], expected.max(1), atol=1e-4)


@pytest.mark.slow
def test_vectors_are_centred_and_channels_fused_by_standardised_scores():
    stored = points(21)
    vectors = BagOfFeatures(**SMALL_VLAD).fit_transform(stored)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors -= vectors.sum(0) / 22
    alone = [table_of(ImageIndex(**one, **PLAIN).fit(stored), stored) for one in ({}, SMALL_VLAD)]
    np.testing.assert_allclose(alone[1], 1 - cdist(vectors, vectors, "cosine"), atol=0.01)
    low, median = np.percentile(alone, [10, 50], axis=2, keepdims=True)
    expected = np.average((alone - median) / (median - low), 0, [1, 3])
    fused = ImageIndex(channels=[Channel(), Channel(**SMALL_VLAD, weight=3)], **PLAIN).fit(stored)
    np.testing.assert_allclose(table_of(fused, stored), expected, rtol=1e-4, atol=1e-4)


def test_expansion_adds_half_of_the_best_path():
    stored = points(9)
    index = ImageIndex(encoding=ASMK(neighbours=1), **PLAIN).fit(stored[1:])
    [direct], onward = table_of(index, stored[:1]), table_of(index, stored[1:]) * (1 - np.eye(8))
    paths = [np.minimum(direct[best], onward[best]) for best in (-direct).argsort()[:2]]
    [expanded] = table_of(index.set_params(expand=2), stored[:1])
    np.testing.assert_allclose(expanded, direct + np.max(paths, 0) / 2, atol=1e-6)


def test_turned_and_cropped_pictures_are_found_and_matched(index):
    queries = [np.rot90(photographs(20)[7]), photographs(20)[12][5:, 9:]]
    ids, scores = index.search(queries, k=3)
    assert ids[:, 0].tolist() == [7, 12] and (scores[:, 0] > 2 * scores[:, 1]).all()
    assert (ids.dtype, scores.dtype) == (np.int64, np.float32)
    right, wrong = index.match(queries[1], [12, 3])
    assert right.inliers > 20 > wrong.inliers and right.sizes.tolist() == [[67, 71], [72, 80]]
    assert np.abs(np.median(right.points[:, 1] - right.points[:, 0], 0) - [9, 5]).max() < 0.1
    np.testing.assert_allclose(right.transform[:2, 2] / right.transform[2, 2], [9, 5], atol=1.5)


def test_verification_prefers_points_in_the_same_arrangement():
    query, *others = points(12, each=60)[::2]
    scattered = replace(query, positions=query.positions.flip(0))
    index = ImageIndex(**PLAIN).fit([scattered, query.keep(torch.arange(45)), *others])
    assert index.search(query, 2)[0].tolist() == [[0, 1]]
    assert index.set_params(verify=2).search(query, 2)[0].tolist() == [[1, 0]]


@pytest.mark.parametrize("words", [65_536, 70_000])
def test_stored_points_lose_little(words):
    frames = torch.tensor([[0, 0, 12, -3.1], [639, 17.3, 200, 0.5]])
    codes, offsets = torch.tensor([[-5], [2**31 - 1]]).int(), torch.tensor([0, 0, 2])
    given = Points(
        frames, torch.tensor([[3], [words - 1]]), codes, offsets, np.array([[9, 9], [480, 640]])
    )
    kept = unpack_points(
        pack_points(given, words), offsets.numpy(), given.sizes, words, frames.device
    )
    assert kept.words.tolist() == given.words.tolist() and kept.signatures.equal(codes)
    np.testing.assert_allclose(kept.frames[:, :2], frames[:, :2], atol=0.01)
    np.testing.assert_allclose(kept.frames[:, 2], frames[:, 2], rtol=0.025)
    assert (kept.frames[:, 3] - frames[:, 3]).cos().min() > np.cos(0.013)


@pytest.mark.parametrize(
    "channels",
    [
        [Channel()],
        pytest.param(
            [Channel(encoding=TfIdf()), Channel(**SMALL_VLAD), Channel()], marks=pytest.mark.slow
        ),
    ],
    ids=["default", "fused"],
)
def test_a_grown_and_pruned_index_equals_one_built_at_once(channels, monkeypatch, tmp_path):
    monkeypatch.setattr(segments, "MOST_PICTURES", 12)
    monkeypatch.setattr(segments, "_ENTRIES_AT_ONCE", 50)
    monkeypatch.setattr(contents, "_PICTURES_IN_MEMORY", 3)
    stored, names = points(40), [*map(str, range(40))]
    grown = ImageIndex(channels=channels, verify=5).fit(stored[:9], names[:9])
    for start, stop, removed in [
        (9, 10, [0]),
        (10, 25, [9, 3, 3]),
        (25, 28, range(11, 19)),
        (28, 40, [39, 20]),
    ]:
        grown.add(stored[start:stop], names[start:stop]).remove(removed).save(tmp_path / "index")
        grown = ImageIndex.load(tmp_path / "index")
    kept = sorted({*range(40)} - {0, 9, 3, *range(11, 19), 39, 20})
    assert grown.names == {id: str(id) for id in kept} and grown.next_id == 40
    assert len(grown.contents_.segments) > 2
    monkeypatch.undo()
    fresh = ImageIndex(encoder=grown, verify=5).fit(
        [stored[id] for id in kept], grown.names.values()
    )
    assert len(fresh.contents_.segments) == 1
    assert results(grown, stored[::8]) == results(fresh, stored[::8])


@pytest.mark.slow
def test_adding_one_at_a_time_rewrites_each_picture_a_few_times(monkeypatch):
    stored, written, merge = points(200, each=4), Counter(), segments._merged

    def counted(group):
        written.update((merged := merge(group)).ids.tolist())
        return merged

    monkeypatch.setattr(segments, "_merged", counted)
    index = ImageIndex().fit(stored[:8])
    for one in stored[8:]:
        assert len(index.add(one).contents_.segments) <= 7
    assert 1 < max(written.values()) <= np.log(200) / np.log(1.5)


@pytest.mark.slow
def test_two_levels_find_nearly_all_words_alike_on_every_backend_and_thread(device):
    stored = DoGSIFT(False, None).extract(Images.of(photographs(20, 128)))
    fused, library = (
        ImageIndex(vocabulary=Vocabulary(1500, iterations=2), verify=0, **how).fit(stored)
        for how in (
            {"device": device, "threads": 2},
            {"device": "cpu", "backend": "library", "threads": 1},
        )
    )
    assert results(fused, stored) == results(library, stored)
    encoder = library.channels_[0].encoding_
    exact = encoder.vocabulary_.nearest(stored.descriptors)[0]
    assert 0.95 < (encoder.assign(stored, 1).words == exact).float().mean() < 1
    assert encoder.set_params(probes=None).assign(stored, 1).words.equal(exact)


def test_short_lists_and_blank_pictures_are_padded():
    blank, (first, second) = np.zeros((50, 50), np.uint8), photographs(20)[:2]
    with pytest.warns(ResultWarning, match="1 of 3 images have no points.*image 1$"):
        index = ImageIndex().fit([first, blank, second])
    ids, scores = index.search([second, blank], k=4)
    assert ids.tolist() == [[2, 0, 1, -1], [-1] * 4]
    assert np.isneginf(scores).tolist() == (ids < 0).tolist() and scores[0, 2] == 0
    assert index.neighbours([2, 1, 2], k=3)[0].tolist() == [[0, 1, -1], [-1] * 3, [0, 1, -1]]
    assert index.match(blank, [0])[0].inliers == index.match(first, [1])[0].inliers == 0
    assert index.search([], k=2)[0].shape == index.neighbours([], k=2)[0].shape == (0, 2)
    assert index.remove([0, 1, 2]).search(first, k=1)[0].tolist() == [[-1]]
    assert index.add([]).add(first).search(first, k=2)[0].tolist() == [[3, -1]]
    with pytest.raises(UserError, match="no points were found"):
        ImageIndex().fit([blank])


def test_a_bad_file_adds_nothing_or_is_skipped(index, tmp_path):
    files = [tmp_path / name for name in ("a.png", "bad.png", "c.png")]
    for file, pixels in zip(files, photographs(20), strict=False):
        Image.fromarray(pixels).save(file)
    files[1].write_bytes(b"no picture")
    own, skipped = ImageIndex(encoder=index).fit([]), set()
    with pytest.raises(UserError, match=r"bad\.png"):
        own.add(files)
    assert (len(own), own.next_id) == (0, 0)
    with own.using(on_unreadable=lambda error: skipped.add(error.path)):
        ids, _ = own.add(files, stamps=["x", "y", "\udcff\n"]).search(files, k=1)
    assert ids.tolist() == [[0], [-1], [1]] and skipped == {str(files[1])}
    assert (own.names, own.stamps) == (
        {0: str(files[0]), 1: str(files[2])},
        {0: "x", 1: "\udcff\n"},
    )


def test_the_vocabulary_follows_the_collection(monkeypatch):
    assert [words_for(n) for n in (1, 20, 421, 2000, 10**7)] == [32, 1024, 16384, 65536, 65536]
    stored = points(24, each=200)
    index = ImageIndex().fit(stored[:6])
    assert (index.words, index.outgrown) == (64, False)  # 1,200 points allow no more
    assert index.add(stored[6:]).outgrown
    assert (index.fit(stored).words, index.outgrown) == (256, False)
    monkeypatch.setattr(learning, "MOST_TRAINING_PICTURES", 5)
    assert index.fit(stored).channels_[0].encoding_.pictures_ == 5
    assert index.search(stored[::5], k=1)[0].ravel().tolist() == [0, 5, 10, 15, 20]


def test_words_of_a_chosen_number_are_outgrown_only_by_growing():
    stored = points(32)
    index = ImageIndex(vocabulary=Vocabulary(8)).fit(stored[:8])
    assert [index.outgrown, index.add(stored[8:]).outgrown] == [False, True]
    assert not index.fit(stored).outgrown


def test_words_come_from_a_saved_model_or_index(tmp_path):
    stored = points(8)
    model = BagOfFeatures(vocabulary=Vocabulary(32), max_side=200).fit(stored)
    model.save(tmp_path / "model")
    first = ImageIndex(encoder=tmp_path / "model", encoding=TfIdf()).fit(stored)
    assert first.channels_[0].vocabulary_.words_.equal(model.vocabulary_.words_)
    first.save(tmp_path / "index")
    second = ImageIndex(encoder=tmp_path / "index").fit(stored)
    assert isinstance(second.channels_[0].encoding_, TfIdf) and second.engine().max_side == 200
    assert results(first, stored) == results(second, stored)
    assert ImageIndex(encoder=model).fit(stored).search(stored[3], 1)[0].item() == 3
    assert model.transform(stored).shape == (8, 32 * 21)


def test_float_descriptors_and_pickling():
    stored = [replace(one, descriptors=one.descriptors / 1e4 - 0.01) for one in points(8)]
    index = pickle.loads(pickle.dumps(ImageIndex(vocabulary=Vocabulary(32)).fit(stored)))
    assert index.neighbours([0, 7], k=1)[0].tolist() == [[1], [6]]


def test_a_job_describes_once_and_memory_keeps_the_words(tmp_path, monkeypatch):
    described, extract, images = [], DoGSIFT.extract, photographs(20)[:4]

    def counted(self, batch, context):
        described.append(len(batch))
        return extract(self, batch, context)

    monkeypatch.setattr(DoGSIFT, "extract", counted)
    with ImageIndex(memory=tmp_path).using(Context()) as index:
        found = index.fit(images).search(images)
    assert sum(described) == 4
    monkeypatch.delattr(Vocabulary, "fit")
    np.testing.assert_array_equal(ImageIndex(memory=tmp_path).fit(images).search(images), found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.remove([3, 20]), "no picture with the id 20"),
        (lambda index: index.remove([True]), "whole numbers"),
        (lambda index: index.neighbours([-1]), "no picture with the id -1"),
        (lambda index: index.search(photographs(20)[0], k=0), "k=0"),
        (lambda index: index.search(photographs(20)[0], k=10**13), "Lower k"),
        (lambda index: index.search(points(1)), "fitted to descriptors with 128"),
        (lambda index: index.add(photographs(20), names=["a"]), "one string for each of the 20"),
        (lambda index: index.match(photographs(20), [0]), "one query"),
        (lambda index: ImageIndex().fit([]), "no images"),
        (lambda index: ImageIndex(verify=-1).check_all(), "verify=-1"),
        (lambda index: ImageIndex(encoding=ASMK(0)).check_all(), "encoding.neighbours=0"),
        (lambda index: ImageIndex(channels=[ASMK()]).check_all(), "gpubof.Channel"),
        (lambda index: ImageIndex(DoGSIFT(), channels=[Channel()]).check_all(), "beside channels"),
        (lambda index: ImageIndex(encoder=index, max_side=99).check_all(), "beside an encoder"),
        (lambda index: BagOfFeatures(encoding=ASMK()).fit(["a", "b"], [0, 1]), "for an ImageIndex"),
    ],
)
def test_mistakes_are_refused(index, call, message):
    with pytest.raises(UserError, match=message):
        call(index)
    assert len(index) == 20


def test_an_unfitted_index_says_so():
    with pytest.raises(NotFittedError):
        ImageIndex().add(photographs(20))


@pytest.mark.slow
@pytest.mark.parametrize("grey", [False, True])
def test_the_accurate_recipe_finds_crops(grey):
    stored = [picture("blobs", seed) for seed in range(20)]
    stored = [one[..., 0] for one in stored] if grey else stored
    ids, _ = recipes.retrieval_accurate().fit(stored).search([one[6:, 6:] for one in stored], k=1)
    assert ids.ravel().tolist() == [*range(20)]


RANKS = """
import torch
from search_support import points, results
from gpubof import VLAD, Channel, Context, ImageIndex, Vocabulary
from gpubof.runtime.ranks import joined

stored, channels = points(40), [Channel(), Channel(vocabulary=Vocabulary(4), encoding=VLAD(pca=8))]
index = ImageIndex(channels=channels, device="cpu")
alone = results(index.fit(stored[:30]).add(stored[30:]), stored)
with joined(torch.device("cpu")) as ranks, index.using(Context(ranks=ranks)):
    assert ranks.count == 2 and results(index.fit(stored[:30]).add(stored[30:]), stored) == alone
"""


@pytest.mark.slow
def test_two_ranks_give_the_results_of_one(tmp_path):
    (script := tmp_path / "ranks.py").write_text(RANKS)
    done = python("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", script)
    assert done.returncode == 0, done.stderr[-3000:]


def test_shards_with_the_same_words_give_the_scores_of_one_index():
    stored = Features.join(points(12))
    whole = ImageIndex(**PLAIN).fit(stored)
    shards = [
        ImageIndex(encoder=whole, **PLAIN).fit(stored.part(slice(at, at + 6))) for at in (0, 6)
    ]
    joined = np.hstack([table_of(shard, stored) for shard in shards])
    np.testing.assert_array_equal(joined, table_of(whole, stored))


@pytest.mark.parametrize("prefer", [False, True])
def test_large_points_are_preferred_by_their_area(kernels, prefer):
    images, context = Images.of(photographs(20)[:1]).to(kernels.device), Context(kernels.backend)
    every = DoGSIFT(max_points=None).extract(images, context)
    weights = 2 ** (2 * (every.scales / 12).log2()).round() if prefer else 1
    kept = DoGSIFT(max_points=20, prefer_large=prefer).extract(images, context)
    assert kept.strengths.tolist() == (every.strengths * weights).topk(20).values.tolist()
