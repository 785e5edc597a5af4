"""The recipes as files and as functions, and Lazebnik's sweep."""

import pytest
from support import run

from gpubof import Soft, Stage, Vocabulary, recipes
from gpubof.channel import STAGES
from gpubof.cli.settings import build_model, compose
from gpubof.estimator import engine_of


def spelt_out(value):
    if isinstance(value, Stage):
        return type(value), {k: spelt_out(v) for k, v in value.get_params(deep=False).items()}
    return [*map(spelt_out, value)] if isinstance(value, tuple | list) else value


def settings_of(model):
    """Every setting, with a stage left as None spelt as its default."""
    engine = engine_of(model)
    for channel in engine.channels:
        channel.set_params(**{name: channel.stage(name) for name in STAGES})
    return spelt_out(engine.set_params(classifier=engine.given_classifier))


@pytest.mark.parametrize("name", sorted({*recipes.__all__} - {"retrieval_accurate"}))
class TestEveryRecipe:
    def test_file_and_function_are_the_same_model(self, name):
        from_file = build_model(compose([f"experiment={name}"]))
        assert settings_of(from_file) == settings_of(getattr(recipes, name)())

    @pytest.mark.parametrize("data", ["data.root=pictures", "data=caltech101"])
    def test_data_and_protocol_are_left_to_the_user(self, name, data):
        plain, with_recipe = compose([data]), compose([f"experiment={name}", data])
        assert (with_recipe["data"], with_recipe["split"]) == (plain["data"], plain["split"])

    def test_options_replace_the_recipes_own(self, name):
        recipe, encoder = getattr(recipes, name), Soft()
        model = recipe(seed=7, encoding=encoder)
        channels = engine_of(model).channels
        assert model.seed == 7 and {repr(one.encoding) for one in channels} == {"Soft()"}
        assert len(channels) > 1 or channels[0].encoding is encoder  # several get a copy each
        assert channels[0].features is not engine_of(recipe()).channels[0].features
        with pytest.raises(TypeError, match="sede"):
            recipe(sede=7)


@pytest.mark.parametrize("name", ["fast", pytest.param("accurate", marks=pytest.mark.slow)])
def test_sift_recipes_learn_easy_classes(name, labelled, device, backend):
    images, labels = labelled
    model = getattr(recipes, name)(vocabulary=Vocabulary(16), device=device, backend=backend)
    assert model.fit(images[:18], labels[:18]).score(images[18:], labels[18:]) == 1


def test_fast_runs_as_it_is_on_a_tenth_of_the_points(folder, tmp_path):
    result = run(tmp_path, "experiment=fast", f"data.root={folder}")
    points = result["descriptors_per_image"]
    assert 0.09 * points["found"] < points["kept"] <= 0.1 * points["found"]
    assert result["accuracy"] == 1


@pytest.mark.parametrize(
    ("data", "train", "test", "words"),
    [([], 30, 50, 200), (["data=scene15", "data.root=scenes"], 100, None, 400)],
)
@pytest.mark.parametrize("levels", [0, 1, 2])
def test_lazebnik_follows_the_paper(levels, data, train, test, words):
    settings = compose(["experiment=lazebnik", f"row=level_{levels}", *data])
    model = build_model(settings)
    assert (settings["split"]["train"], settings["split"]["test"]) == (train, test)
    assert (model.vocabulary.size, model.classifier.kernel) == (words, "intersection")
    assert (model.features.step, 4 * model.features.cell, model.features.root) == (8, 16, False)
    match_kernel = [1 / 2**levels] + [1 / 2 ** (levels - n + 1) for n in range(1, levels + 1)]
    assert (model.encoding.levels, model.encoding.weights) == (levels, match_kernel)
