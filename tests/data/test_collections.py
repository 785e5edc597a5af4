"""Folders, data sets, loaders, streams, bytes and columns give what a list of the images gives."""

import shutil
import threading
import weakref
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils import data

import gpubof
from gpubof import BagOfFeatures, UnreadableImage, UserError, Vocabulary, list_pictures
from gpubof.estimator import engine_of


def small(**options):
    return BagOfFeatures(vocabulary=Vocabulary(8, iterations=3), max_side=90, **options)


@pytest.fixture(scope="module")
def paths(folder):
    return sorted(folder.glob("*/*.png"))


@pytest.fixture(scope="module")
def labels(paths):
    return [path.parent.name for path in paths]


@pytest.fixture(scope="module")
def arrays(paths):
    return [np.array(Image.open(path)) for path in paths]


@pytest.fixture(scope="module")
def model(paths, labels):
    return small().fit(paths, labels)


class Cycle(data.Dataset):
    """It relies on its length to end, and counts what is fetched."""

    def __init__(self, items, **attributes):
        self.items, self.fetched = [*items], []
        vars(self).update(attributes)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.fetched.append(index)
        return self.items[index % len(self.items)]


class Stream(data.IterableDataset):
    def __init__(self, make):
        self.make, self.passes = make, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.make())


def listed(images):
    inputs = engine_of(small()).inputs(images, labelled="train")
    return inputs.images, inputs.labels


def encoded(array, kind="PNG"):
    Image.fromarray(array).save(buffer := BytesIO(), kind)
    return buffer.getvalue()


LABELLED = {
    "pairs": lambda pairs: Cycle(pairs),
    "list of pairs": lambda pairs: pairs,
    "tensors": lambda pairs: Cycle((torch.tensor(x).permute(2, 0, 1), y, 0) for x, y in pairs),
    "dicts": lambda pairs: Cycle(
        {"x": Image.fromarray(x), "path": "a", "label": y} for x, y in pairs
    ),
    "targets": lambda pairs: Cycle((x for x, _ in pairs), targets=[y for _, y in pairs]),
    "loader": lambda pairs: data.DataLoader(Cycle(pairs), 5, shuffle=True, drop_last=True),
    "stream": lambda pairs: data.DataLoader(Stream(lambda: pairs), 5),
    "generator": lambda pairs: ({"image": encoded(x), "target": y} for x, y in pairs),
}


@pytest.mark.parametrize("kind", LABELLED)
def test_a_data_set_gives_its_images_and_labels(kind, model, arrays, labels):
    def make():
        return LABELLED[kind]([*zip(arrays, labels, strict=True)])

    fitted = small().fit(make())
    expected = model.decision_function(arrays)
    np.testing.assert_allclose(fitted.decision_function(make()), expected, atol=1e-5)
    assert fitted.score(make()) == model.score(arrays, labels)


def test_labels_can_be_replaced_or_left_out(arrays, labels, folder):
    pairs = Cycle(zip(arrays, labels, strict=True))
    assert small().fit(pairs, [0, 1] * 12).classes_.tolist() == [0, 1]
    for images, given in ((pairs, False), (folder, False), (folder / "bars", None)):
        assert not hasattr(small().fit(images, given), "classifier_")


def test_a_folder_is_read_in_the_order_of_its_names(model, folder, paths, labels):
    assert list_pictures(folder) == [*map(str, paths)]
    fitted = small().fit(str(folder))
    np.testing.assert_array_equal(fitted.decision_function(folder), model.decision_function(paths))
    assert fitted.score(folder) == model.score(paths, labels)


def test_a_folders_own_split_is_respected(folder, tmp_path, model):
    shutil.copytree(folder, tmp_path / "train")
    with pytest.raises(UserError, match="no labelled test or val part"):
        model.score(tmp_path)
    shutil.copytree(folder / "bars", tmp_path / "test/blobs")  # labelled wrongly
    assert {Path(path).parts[-3] for path in listed(tmp_path)[0]} == {"train"}
    assert model.score(tmp_path) == np.mean(model.predict(folder / "bars") == "blobs") < 0.3


def test_words_without_labels_are_not_learnt_from_a_folders_test_part(folder, tmp_path, model):
    shutil.copytree(folder, tmp_path / "train")
    shutil.copytree(folder / "bars", tmp_path / "test/bars")
    with pytest.warns(gpubof.ResultWarning, match="8 pictures such as test/bars/0.png"):
        words = small().fit(tmp_path, labels=False)
    assert torch.equal(words.vocabulary_.words_, small().fit(folder, False).vocabulary_.words_)


def test_batches_of_paths_are_not_taken_for_labelled_images(model, paths):
    for batches in (iter(data.DataLoader([*map(str, paths)], 4)), [paths[:3], paths[3:6]]):
        with pytest.raises(UserError, match="several paths"):
            model.predict(batches)


def test_labels_by_path_or_in_no_order_are_refused(model, paths, labels):
    names = [*map(str, paths)]
    for call in (small().fit, model.score):
        for given in (dict(zip(names, labels, strict=True)), set(names)):
            with pytest.raises(UserError, match="a list in the order of the images"):
                call(names, given)


def test_an_open_file_is_refused_with_the_remedy(model, paths):
    upload = BytesIO(paths[0].read_bytes())
    for images in (upload, [upload], [(upload, "bars")], iter([{"image": upload}])):
        with pytest.raises(UserError, match="pass its bytes"):
            model.predict(images)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "BMP"])
def test_bytes_are_read_as_their_file_is(kind, arrays, tmp_path):
    (tmp_path / "file").write_bytes(content := encoded(arrays[0], kind))
    for given in (content, bytearray(content), memoryview(content)):
        assert gpubof.read_image(given, 40).equal(gpubof.read_image(tmp_path / "file", 40))


def test_columns_count_by_position(model, paths, arrays):
    expected, contents = model.transform(paths[:4]), [path.read_bytes() for path in paths[:4]]
    cells = [{"bytes": one, "path": "gone.png"} for one in contents]
    for items in (paths[:4], arrays[:4], contents, cells):
        column = pandas.Series(items, index=[3, 3, "a", 0])
        np.testing.assert_array_equal(model.transform(column), expected)
    np.testing.assert_array_equal(model.transform(contents[0]), expected[:1])


def test_listed_labels_spare_the_images(arrays, labels):
    whole = Cycle(zip(arrays, labels, strict=True), targets=np.array(labels))
    joined = data.ConcatDataset([data.Subset(whole, [23, 0, 9]), whole])
    assert listed(joined)[1] == ["checks", "bars", "blobs", *labels]
    assert len(whole.fetched) <= 4
    assert listed(data.TensorDataset(torch.ones(3, 9, 9), torch.tensor([4, 5, 4])))[1] == [4, 5, 4]


def test_items_outrank_targets_that_are_out_of_date(arrays, labels):
    pairs = [*zip(arrays, labels, strict=True)]
    assert listed(Cycle(pairs, targets=labels[::-1]))[1] == labels
    one_wrong = ["bars", "blobs", *labels[2:]]
    assert listed(Cycle(pairs, targets=one_wrong, target_transform=str))[1] == labels
    with pytest.raises(UserError, match=r"item 1 .* has the label 'bars', and not 'blobs'"):
        small().fit(Cycle(pairs, targets=one_wrong))


class Drawn(data.Sampler):
    def __init__(self, *passes):
        self.passes = iter(passes)

    def __iter__(self):
        return iter(next(self.passes))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampler": data.SubsetRandomSampler([4, 1, 3])}, [1, 3, 4]),
        ({"sampler": data.WeightedRandomSampler([0, 1, 0, 9, 0], 50)}, [1, 3]),
        ({"sampler": [4, 0, 2], "batch_size": None}, [4, 0, 2]),
        ({"batch_sampler": [[4, 0], [2]]}, [4, 0, 2]),
        ({"sampler": Drawn([3, 2], [2, 3])}, [2, 3]),
    ],
)
def test_a_loader_gives_what_its_sampler_can_draw(options, expected):
    pairs = Cycle((np.full((8, 8), index, np.uint8), index) for index in range(5))
    images, labels = listed(data.DataLoader(pairs, **options))
    assert [image[0, 0] for image in images] == labels == expected


def test_a_stream_that_shuffles_is_read_once(arrays, labels):
    order = np.random.default_rng(0).permutation
    stream = Stream(lambda: ((arrays[at], labels[at]) for at in order(24)))
    fitted = small(selection=gpubof.Saliency(keep=0.9, model=gpubof.IttiKoch()))  # needs colour
    assert len(fitted.fit_transform(stream)) == 24 and stream.passes == 1
    assert fitted.score(arrays, labels) > 0.9


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_few_images_are_in_memory_at_once(model, kind, monkeypatch):
    from gpubof.data.sources import examples, indexed, spooled

    alive, most = weakref.WeakValueDictionary(), []

    def watched(image):
        if isinstance(copy := examples.detached(image), np.ndarray):
            alive[len(most)] = copy
            most.append(len(alive))
        return copy

    for module in (indexed, spooled):
        monkeypatch.setattr(module, "detached", watched)
    images = Cycle([np.random.default_rng(0).integers(0, 256, (34, 34), np.uint8)] * 1000)
    given = images if kind == "indexed" else (images[at] for at in range(1000))
    monkeypatch.setattr(model, "threads", 2)
    assert len(model.predict(given)) == 1000
    assert 1000 <= len(images.fetched) <= 1001 and len(most) >= 1000 and max(most) < 150


@pytest.mark.parametrize(("most", "passes"), [(24, 1), (23, 2)])
def test_a_fit_keeps_only_a_short_data_set_in_memory(arrays, labels, most, passes, monkeypatch):
    monkeypatch.setattr("gpubof.data.sources.pictures._MOST_RETAINED", most)
    small().fit(images := Cycle(arrays), labels)
    assert images.fetched.count(5) == passes


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_a_data_set_may_reuse_its_buffer_and_need_not_be_thread_safe(model, arrays, kind):
    crops, busy = [array[:80, :80, 0] for array in arrays], threading.Lock()

    class Reusing(Cycle):
        buffer = np.empty((80, 80), np.uint8)

        def __getitem__(self, index):
            assert busy.acquire(blocking=False)
            threading.Event().wait(0.001)
            self.buffer[:] = super().__getitem__(index)
            busy.release()
            return self.buffer

    images = Reusing(crops * 2)
    given = images if kind == "indexed" else (images[at] for at in range(48))
    vectors = BagOfFeatures(encoder=model, threads=4).fit_transform(given)
    np.testing.assert_array_equal(vectors, model.transform(crops * 2))


def test_bad_collections_are_explained(model, paths, arrays, tmp_path):
    pairs = Cycle((array, 0) for array in arrays)
    for images, message in (
        (tmp_path, "has no pictures"),
        ({"train": pairs}, "one of its values, of 'train'"),
        (pandas.DataFrame({"path": paths, "label": 0}), "must be one column"),
        (Cycle([{"left": arrays[0], "right": arrays[1]}]), "keys left, right"),
        (data.DataLoader(pairs, sampler=Drawn([0], [1])), "other images in each pass"),
        (iter([arrays[0], np.zeros(3)]), r"^image 1: has the shape \(3,\)"),
    ):
        with pytest.raises(UserError, match=message):
            model.predict(images)
    with pytest.raises(UnreadableImage, match=r"^image 1: the encoded image is not a picture"):
        model.predict([encoded(arrays[0]), b"no picture"])
    with pytest.raises(UserError, match="come without labels"):
        model.score(["missing.png"])
    with pytest.raises(UserError, match="such as 'bars', so none is 0"):
        model.score(pairs)


@pytest.mark.slow
def test_hugging_face_data_sets(model, paths, labels, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    names = datasets.ClassLabel(names=["bars", "blobs", "checks"])
    cells = [str(one) if at % 2 else one.read_bytes() for at, one in enumerate(paths)]
    cells = [datasets.Image().encode_example(cell) for cell in cells]
    numbers = names.str2int(labels)
    table = datasets.Dataset.from_dict(
        {"photo": cells, "kind": numbers},
        datasets.Features({"photo": datasets.Image(), "kind": names}),
    )
    expected, named = model.decision_function(paths), table.rename_column("kind", "label")
    for images in (named.to_iterable_dataset(), named.with_transform(lambda rows: rows)):
        np.testing.assert_allclose(small().fit(images).decision_function(images), expected, 0, 1e-5)
    np.testing.assert_array_equal(model.transform(table["photo"]), model.transform(paths))

    monkeypatch.setattr(datasets.Image, "decode_example", None)  # our own decoders read them
    fitted = small().fit(table.with_format("torch"))
    np.testing.assert_allclose(fitted.decision_function(table), expected, atol=1e-5)
    shuffled = table.shuffle(seed=0)
    assert fitted.score(data.DataLoader(shuffled)) == model.score(paths, labels)
    assert listed(shuffled)[1] == shuffled["kind"][:] != numbers

    def with_labels(values, kind):
        return table.remove_columns("kind").add_column("tags", values, feature=kind)

    assert listed(with_labels([-1] * 24, names))[1] is None
    assert listed(with_labels([[0, 1], [1, 0]] * 12, datasets.List(names)))[1] == [{0, 1}] * 24
