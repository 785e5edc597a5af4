"""`gpubof show IMAGE [--model MODEL] [overrides] -o OUT.png`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from gpubof.cli.messages import print_any_name
from gpubof.cli.settings import build_model, compose
from gpubof.cli.trust import add_trust_option, trusted_classes
from gpubof.core.errors import UserError

if TYPE_CHECKING:
    from gpubof.engine import Engine

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
# A model's words stay valid under these, and under another selection rule.
_FREE = ("device", "backend", "threads", "seed", "data.max_side", "data.bands")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof show",
        description="Draw an image's points, found and kept, its saliency map, the pyramid's grid "
        "and, with a model, its words.",
    )
    parser.add_argument("image", help="a picture")
    parser.add_argument("overrides", nargs="*", default=[], help="such as selection=iks")
    parser.add_argument("--model", help="a model.safetensors, whose stages are shown")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.png", help="what to write")
    add_trust_option(parser)
    options = parser.parse_intermixed_args(arguments)
    image, output = Path(options.image).expanduser(), Path(options.output).expanduser()
    image.open("rb").close()  # a mistyped name is reported before torch has loaded
    if output.suffix.lower() not in _SUFFIXES:
        raise UserError(f"-o {output} must end in one of {', '.join(_SUFFIXES)}")
    if output.exists() and output.samefile(image):
        raise UserError(f"-o {output} would overwrite the image itself")

    from gpubof.engine import Engine
    from gpubof.estimator import engine_of
    from gpubof.report.figures import drawing, save
    from gpubof.report.inspection import inspect_image
    from gpubof.report.panels import draw_view

    engine = engine_of(build_model(compose(options.overrides)))
    if options.model:
        trusted = trusted_classes(options.trust)
        saved = Engine.load(options.model, engine.device, engine.backend, trusted)
        engine = _overridden(saved, engine, options.overrides)
    view = inspect_image(engine, image)
    output.parent.mkdir(parents=True, exist_ok=True)
    with drawing():
        save(draw_view(view), output)
    print_any_name()
    print(f"{len(view.found.scales)} points found, {len(view.kept.scales)} kept: wrote {output}")
    return 0


def _overridden(saved: "Engine", asked: "Engine", overrides: list[str]) -> "Engine":
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~")
        if key.partition(".")[0] == "selection":
            saved.channel.selection = asked.channel.selection
            vars(saved.channel).pop("selection_", None)
        elif key in _FREE:
            name = key.rpartition(".")[2]
            setattr(saved, name, getattr(asked, name))
        else:
            raise UserError(
                f"{override} cannot be used with --model, which fixes that. "
                f"What can still be set: selection, {', '.join(_FREE)}"
            )
    return saved
