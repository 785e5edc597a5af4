"""What the pages share. Each is one file with its pictures inside, in which text stays text."""

import base64
from io import BytesIO
from pathlib import Path

import jinja2
from PIL import Image

from gpubof.core.errors import UserError
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import ReadingLike
from gpubof.report.formats import printable


def render(template: str, **values: object) -> str:
    """Fill in a template of this folder, escaping every value."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)


def _as_text(value: object) -> object:
    """What a macro has rendered is already safe, and a data address needs no cleaning."""
    return value if hasattr(value, "__html__") or str(value).isprintable() else printable(value)


def thumbnail(path: str | Path, max_side: ReadingLike) -> str:
    """The data address of a small copy of a picture, or "" if it cannot be read."""
    try:
        picture, jpeg = Image.fromarray(read_pixels(path, max_side, "RGB")), BytesIO()
        picture.save(jpeg, "JPEG", quality=80)
    except (OSError, UserError):
        return ""
    return data_address("jpeg", jpeg.getvalue())


def data_address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
