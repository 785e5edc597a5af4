"""The docs' Python examples run as printed, their commands are valid, and their links lead on."""

import re
import shlex
from argparse import ArgumentParser
from importlib import import_module

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import REPOSITORY, command, python, results_of, write_folder

from gpubof.cli.main import SUBCOMMANDS
from gpubof.cli.overrides import is_sweep, quote_paths
from gpubof.cli.settings import build_job, compose

PAGES = {
    path.name: path for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
}
# The Python of these pages needs their commands.
RUN_IN_FULL = ("own-stages.md", "search.md", "your-own-pictures.md")
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for kind, text in _FENCE.findall(PAGES[page].read_text()) if kind == language]


def commands(page):
    """The arguments of every call of gpubof, whether in a block or in the text."""
    text = PAGES[page].read_text().replace("\\\n", "")
    shell = [body for kind, body in _FENCE.findall(text) if kind != "python"]
    lines = "".join(shell).splitlines() + re.findall(r"`([^`]+)`", _FENCE.sub("", text))
    calls = [re.search(r"(?:^|/|-m )gpubof (.*)", line, re.DOTALL) for line in lines]
    found = [shlex.split(call[1].partition(" > ")[0], comments=True) for call in calls if call]
    # The text also names commands by their first words, as in `gpubof show`.
    return [c for c in found if c and not (c[-1] in SUBCOMMANDS or c[-1].endswith("="))]


def jobs_of(arguments):
    """Overrides that between them have every value of a sweep."""
    overrides = [argument for argument in quote_paths(arguments) if "=" in argument]
    columns = [
        [f"{one.get_key_element()}={value}" for value in one.sweep_string_iterator()]
        if one.is_sweep_override() and is_sweep(arguments)
        else [one.input_line]
        for one in OverridesParser.create().parse_overrides(overrides)
        if one.key_or_group not in ("seed", "repeat") or not is_sweep(arguments)
    ]
    count = max(map(len, columns), default=1)
    return [[column[at % len(column)] for column in columns] for at in range(count)]


class Parsed(Exception):
    """Ends a subcommand once its parser has accepted the arguments."""


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """The examples' `photos` folder, in the working directory."""
    monkeypatch.chdir(tmp_path)
    return write_folder(tmp_path / "photos", per_class=14)


# The how-to on tuning has sweeps that only a sweeper can expand, and a test that runs them all.
@pytest.mark.parametrize("page", [p for p in PAGES if commands(p) and p != "tune-and-report.md"])
def test_commands_are_valid(page, monkeypatch):
    for name in ("parse_args", "parse_intermixed_args"):

        def parse_and_stop(*arguments, parse=getattr(ArgumentParser, name)):  # noqa: B008
            raise Parsed(parse(*arguments))

        monkeypatch.setattr(ArgumentParser, name, parse_and_stop)
    for arguments in commands(page):
        if arguments[0] in SUBCOMMANDS:
            with pytest.raises(Parsed):
                import_module(f"gpubof.cli.{arguments[0]}").main(arguments[1:])
        else:
            assert {word for word in arguments if "=" not in word} <= {"-m", "--help"}, arguments
        if arguments[0] == "index":  # whose encoder exists only once its page has been run
            typed = [word for word in arguments if "=" in word and "encoder=" not in word]
            build_job(compose(["task=retrieval", *typed]))
        elif "my_rules" not in " ".join(arguments):  # those are run in full below
            for overrides in jobs_of(arguments):
                build_job(compose(overrides))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in RUN_IN_FULL]
)
def test_python_examples_run(photos, page):
    paths, names = sorted(photos.glob("*/*")), {}
    if page == "cnn.md":  # a local folder of the network's name stands in for its download
        import_module("networks").save_tiny_network("facebook/dinov2-small")
    for example in blocks(page, "python"):
        exec(example, names)
    if hasattr(model := names.get("model"), "classifier_"):
        assert model.predict(paths[0]) == "bars"


@pytest.mark.slow
def test_a_users_own_rule_is_swept_saved_and_loaded(photos, tmp_path):
    rule, loading = blocks("own-stages.md", "python")
    assert len(rule.splitlines()) <= 20
    (tmp_path / "my_rules.py").write_text(rule)
    sweep, predict = commands("own-stages.md")
    assert command(*sweep).returncode == 0
    results = [*results_of(tmp_path / "centre").values()]
    kept = {r["config"]["selection"]["radius"]: r["descriptors_per_image"]["kept"] for r in results}
    assert 0 < kept[0.25] < kept[0.4] < results[0]["descriptors_per_image"]["found"]

    done = python("-c", loading, cwd=tmp_path)
    assert done.stdout.strip() == "['bars']", done.stderr
    assert command(*predict).stdout.count(",bars,") == 14
    assert "--trust my_rules.NearCentre" in command(*predict[:-2]).stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{file}#{anchor}"
