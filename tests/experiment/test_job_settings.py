"""Which settings are those of one job."""

import copy
from inspect import signature

import pytest
from hydra.utils import get_class
from omegaconf import OmegaConf

from gpubof.cli.settings import compose
from gpubof.experiment.settings import CONFIG_FOLDER, settings_id, with_defaults


@pytest.mark.parametrize(
    "overrides", [[], ["selection=chain", "classifier=htrbf_svm", "encoding=vlad"]]
)
def test_every_key_at_its_default_may_be_missing(overrides):
    whole = compose(overrides)
    bare = {
        group: {key: whole[group][key] for key in ("_target_", "kernel") if key in whole[group]}
        for group in ("features", "selection", "encoding", "classifier")
    }
    assert with_defaults(bare) == whole
    assert settings_id(bare) == settings_id(whole)


@pytest.mark.parametrize(
    ("group", "key", "first", "second", "same"),
    [
        ("classifier", "C", 1, 1.0, True),
        ("classifier", "C", 1, 1.5, False),
        ("split", "train", 1, 1.0, False),
        ("data", "classes", [1, 2], ["1", "2"], True),
        ("data", "root", None, "None", False),
        ("features", "_target_", "gpubof.SURF", "mine.SURF", False),
    ],
)
def test_spellings_of_one_value(group, key, first, second, same):
    settings, ids = compose([]), set()
    for value in (first, second):
        changed = copy.deepcopy(settings)
        changed[group][key] = value
        ids.add(settings_id(changed))
    assert (len(ids) == 1) == same


def test_a_shipped_stage_file_holds_the_defaults_of_its_class():
    """A deleted key takes the class's default, and is compared as if it had the file's."""
    for file in CONFIG_FOLDER.glob("*/*.yaml"):
        values = OmegaConf.to_container(OmegaConf.load(file))
        if target := values.pop("_target_", None):
            parameters = signature(get_class(target)).parameters
            for key in values.keys() - {"kernel", "rules"}:
                default = parameters[key].default
                assert values[key] == (list(default) if type(default) is tuple else default), file
