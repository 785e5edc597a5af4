"""`--trust`: opening a model that uses a user's own stages."""

import argparse
from pkgutil import resolve_name

from gpubof.core.errors import UserError


def add_trust_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="append", default=[], metavar="MODULE.CLASS",
        help="a stage of your own that the model may use; repeat for several",
    )  # fmt: skip


def trusted_classes(names: list[str]) -> list[type]:
    try:
        trusted = [resolve_name(name) for name in names]
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"--trust {' '.join(names)} cannot be imported: {error}") from None
    if not all(isinstance(cls, type) for cls in trusted):
        raise UserError(f"--trust takes classes, as in my_module.MyRule, not {' '.join(names)}")
    return trusted
