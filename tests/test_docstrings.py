"""The examples in the package's docstrings run, and give what they show."""

import doctest
from importlib import import_module

import pytest
from support import REPOSITORY

WITH_EXAMPLES = [
    ".".join(file.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted((REPOSITORY / "gpubof").rglob("*.py"))
    if ">>> " in file.read_text(encoding="utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_give_what_they_show(module):
    failed, attempted = doctest.testmod(import_module(module), verbose=False)
    assert attempted and not failed
