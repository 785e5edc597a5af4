"""`gpubof show IMAGE [--model MODEL] [--label CLASS] [overrides] [-o OUT.png]`"""

import argparse
from itertools import count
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
        "and, with a model, its words, the prediction and a heat map of the evidence for it.",
    )
    parser.add_argument("image", help="a picture")
    parser.add_argument("overrides", nargs="*", default=[], help="such as selection=iks")
    parser.add_argument("--model", help="a model.safetensors, whose stages are shown")
    parser.add_argument(
        "--label",
        metavar="CLASS",
        help="also draw the evidence for this class, such as the true one",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT.png", help="what to write; by default a new show-N.png here"
    )
    add_trust_option(parser)
    options = parser.parse_intermixed_args(arguments)
    image, output = (
        Path(options.image).expanduser(),
        Path(options.output or _new_name()).expanduser(),
    )
    image.open("rb").close()  # a mistyped name is reported before torch has loaded
    if output.suffix.lower() not in _SUFFIXES:
        raise UserError(f"-o {output} must end in one of {', '.join(_SUFFIXES)}")
    if output.exists() and output.samefile(image):
        raise UserError(f"-o {output} would overwrite the image itself")
    if options.label is not None and not options.model:
        raise UserError("--label needs --model, whose classes it chooses from")

    from gpubof.engine import Engine
    from gpubof.estimator import engine_of
    from gpubof.report.figures import drawing, save
    from gpubof.report.inspection import inspect_image
    from gpubof.report.panels import draw_view, figures_of, prediction_of, sum_of

    engine = engine_of(build_model(compose(options.overrides)))
    if options.model:
        trusted = trusted_classes(options.trust)
        saved = Engine.load(options.model, engine.device, engine.backend, trusted)
        engine = _overridden(saved, engine, options.overrides)
    views = inspect_image(engine, image, options.label)
    output.parent.mkdir(parents=True, exist_ok=True)
    with drawing():
        save(draw_view(*views), output)
    print_any_name()
    counts = [f"{len(one.found.scales)} points found, {len(one.kept.scales)} kept" for one in views]
    if len(views) > 1:
        counts = [f"{one.extractor}: {text}" for one, text in zip(views, counts, strict=True)]
    print(f"{'; '.join(counts)}: wrote {output}")
    if explanations := views[0].explanations:
        best = explanations[0]
        print(f"predicted: {prediction_of(best)}")
        for one in explanations:
            parts = "" if one.shares is None else f" ({sum_of(one)})"
            print(f"{one.label}: {figures_of(one)}{parts}")
            if len(views) > 1 and one.shares is not None:
                for at, view in enumerate(views):
                    print(f"  {one.shares[one.channels == at].sum():+.3f} from {view.extractor}")
        if best.why_no_shares:
            print(f"There is no heat map, since {best.why_no_shares}.")
    return 0


def _new_name() -> str:
    return next(name for number in count(1) if not Path(name := f"show-{number}.png").exists())


def _overridden(saved: "Engine", asked: "Engine", overrides: list[str]) -> "Engine":
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~")
        if key.partition(".")[0] == "selection":
            for channel in saved.channels_:
                channel.selection = asked.channels[0].selection
                vars(channel).pop("selection_", None)
        elif key in _FREE:
            name = key.rpartition(".")[2]
            for engine in saved, saved.origin:  # a borrowed encoder has its own reading and seed
                setattr(engine, name, getattr(asked, name))
        else:
            raise UserError(
                f"{override} cannot be used with --model, which fixes that. "
                f"What can still be set: selection, {', '.join(_FREE)}"
            )
    return saved
