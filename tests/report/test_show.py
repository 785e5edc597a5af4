import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY, SMALL, command, picture, texture

import gpubof
from gpubof.cli.settings import build_model, compose
from gpubof.estimator import engine_of
from gpubof.report.figures import drawing
from gpubof.report.inspection import inspect_image
from gpubof.report.panels import draw_view

# A network needs its weights, ready-made features are no picture, and labels need a model.
APART = {"features=cnn", "features=precomputed", "features=sidecar", "selection=supervised"}
OPTIONS = [
    option
    for group in ("features", "selection", "encoding")
    for file in sorted((REPOSITORY / "conf" / group).glob("*.yaml"))
    if (option := f"{group}={file.stem}") not in APART
]
OPTIONS.append("features.colour=opponent")


class NeedsLabels(gpubof.Selection):
    def fit(self, training, context):
        if training.labels is None:
            raise gpubof.UserError("it needs labels")
        return self


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("show") / "a $picture$.png"
    Image.fromarray(picture("blobs", 5)).save(path)
    return path


@pytest.fixture(scope="module")
def saved(labelled, tmp_path_factory):
    model = build_model(compose(["selection=chain", *SMALL])).fit(labelled[0][:6])
    model.save(path := tmp_path_factory.mktemp("model") / "model.safetensors")
    return path


@pytest.fixture(scope="module")
def trained(labelled, tmp_path_factory):
    model = build_model(compose(SMALL)).fit(labelled[0][:9], labelled[1][:9])
    model.save(path := tmp_path_factory.mktemp("model") / "model.safetensors")
    return path


@pytest.mark.parametrize("option", OPTIONS)
def test_every_stage_can_be_shown(option, image, labelled, tmp_path, device):
    model = build_model(compose([option, *SMALL, f"device={device}"]))
    if with_words := option.startswith("encoding"):
        model.fit(labelled[0][:6])
    [view] = inspect_image(engine_of(model), image)
    assert view.cells.sum() == len(view.kept.scales) > 0
    assert {*map(tuple, view.kept.positions)} <= {*map(tuple, view.found.positions)}
    assert (view.saliency is not None) == (option in ("selection=saliency", "selection=chain"))
    assert not with_words or view.words.shape == view.kept.scales.shape
    with drawing():
        assert len(draw_view(view).axes) == 3 + with_words + (view.saliency is not None)
    Image.new("L", (1, 1)).save(tmp_path / "dot.png")
    assert inspect_image(engine_of(model), tmp_path / "dot.png")[0].cells.sum() == 0


def test_the_words_and_cells_are_those_of_the_models_vector(saved, image, device):
    model = gpubof.load(saved, device=device)
    [view], cells = inspect_image(engine_of(model), image), model.transform([image]).reshape(21, 16)
    np.testing.assert_array_equal(np.bincount(view.words, minlength=16), 4 * cells[0])
    np.testing.assert_array_equal(view.cells.ravel(), cells[5:].sum(1))
    assert view.saliency.shape == view.picture.shape[:2]


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1, 1), (8, 2000), (900, 40)])
@pytest.mark.parametrize("model", ["saved", "trained"])
def test_any_picture_is_drawn(size, model, tmp_path, request):
    saved = request.getfixturevalue(model)
    Image.fromarray(texture(*size)).save(tmp_path / "in.png")
    done = command("show", tmp_path / "in.png", "--model", saved, "-o", tmp_path / "new/out.png")
    assert done.returncode == 0, done.stderr
    with Image.open(tmp_path / "new/out.png") as drawn:
        assert drawn.format == "PNG" and 300 < min(drawn.size) <= max(drawn.size) < 3000


def test_the_prediction_and_both_scores_are_printed(trained, image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "show-1.png").write_text("somebody's own")
    done = command("show", image, "--model", trained, "--label", "checks")
    scores = gpubof.load(trained).decision_function([image])[0]
    wrote, predicted, first, second = done.stdout.splitlines()
    assert wrote.endswith("wrote show-2.png") and predicted == "predicted: blobs"
    assert first.startswith(f"blobs: score {scores[1]:.3f}, probability ")
    assert second.startswith(f"checks: score {scores[2]:.3f}")
    assert (tmp_path / "show-1.png").read_text() == "somebody's own"


def test_the_maps_are_red_for_a_class_and_blue_against_it(trained, tmp_path):
    halves = [picture(kind, 50)[:80, :80] for kind in ("bars", "checks")]
    Image.fromarray(np.hstack(halves)).save(path := tmp_path / "both.png")
    engine = engine_of(gpubof.load(trained))
    views = [inspect_image(engine, path, label)[0] for label in ("bars", "checks")]
    once, twice = sorted(views, key=lambda view: len(view.explanations))
    assert len(once.explanations) == 1  # the prediction is not drawn again
    with drawing():
        figure = draw_view(twice)
    assert figure.axes[0].get_title().startswith(f"Predicted: {once.explanations[0].label}")
    for axes in figure.axes[1:3]:
        red, _, blue, opacity = np.moveaxis(axes.images[1].get_array(), 2, 0)
        left, right = (half.sum() for half in np.hsplit((red - blue) * opacity, 2))
        assert left > 0 > right if "for bars" in axes.get_title() else right > 0 > left


def test_a_kernel_svm_gets_its_prediction_and_a_reason(labelled, image, tmp_path):
    model = build_model(compose(["classifier=chi2_svm", *SMALL]))
    model.fit(labelled[0][:9], labelled[1][:9]).save(path := tmp_path / "model.safetensors")
    done = command("show", image, "--model", path, "-o", tmp_path / "out.png")
    assert "\npredicted: blobs\n" in done.stdout and "There is no heat map, since" in done.stdout
    assert done.returncode == 0 and (tmp_path / "out.png").exists()


def test_ready_made_features_are_drawn_without_a_picture(tmp_path):
    arrays = {
        "descriptors": np.eye(3)[[0, 0, 1]],
        "positions": np.full((3, 2), 9),
        "size": (40, 60),
    }
    np.savez(tmp_path / "in.npz", **arrays)
    overrides = "features=precomputed", "selection=iks"
    done = command("show", tmp_path / "in.npz", *overrides, "-o", tmp_path / "out.png")
    assert done.stdout.startswith("3 points found, 2 kept"), done.stderr


def test_a_models_rule_can_be_replaced(saved, image, tmp_path):
    done = command("show", image, "--model", saved, "selection=none", "-o", tmp_path / "out.png")
    found = len(gpubof.ops.dense_sift(gpubof.read_image(image))[0])
    assert done.stdout.startswith(f"{found} points found, {found} kept")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{folder}/none.png -o {out}", "No such file"),
        ("{model} -o {out}", "is not a picture"),
        ("{image} -o {image}", "overwrite"),
        ("{image} -o {folder}/out.txt", "must end in"),
        ("{image} selection=iks selection.threshold=-1 -o {out}", "selection.threshold"),
        ("{image} selection._target_=test_show.NeedsLabels -o {out}", "--model"),
        ("{image} --label bars -o {out}", "needs --model"),
        ("{image} --model {model} --label bars -o {out}", "fitted without labels"),
        ("{image} --model {trained} --label blob -o {out}", "Its classes are: blobs, "),
        ("{image} --model {model} features.step=2 -o {out}", "features.step=2"),
    ],
)
def test_mistakes_get_a_message(arguments, message, saved, trained, image, tmp_path):
    names = {"folder": tmp_path, "out": tmp_path / "out.png", "image": image, "model": saved}
    names["trained"] = trained
    done = command("show", *(argument.format(**names) for argument in arguments.split()))
    assert done.returncode == 1 and message in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_borrowed_encoder_is_shown_at_the_size_that_is_asked(labelled, folder, tmp_path):
    words = gpubof.BagOfFeatures(vocabulary=gpubof.Vocabulary(8)).fit(labelled[0][:4])
    words.save(tmp_path / "own")
    gpubof.BagOfFeatures(encoder=words).fit(*labelled).save(tmp_path / "borrowed")
    asked = [folder / "bars/0.png", "data.max_side=50", "-o", tmp_path / "out.png", "--model"]
    own, borrowed = (command("show", *asked, tmp_path / name) for name in ("own", "borrowed"))
    assert "points found" in own.stdout
    assert borrowed.stdout.startswith(own.stdout)
