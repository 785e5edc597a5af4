"""`gpubof encode MODEL PATH... -o FILE.npz`"""

import os
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

from gpubof.cli.applying import Applying, parser_for
from gpubof.cli.messages import print_any_name
from gpubof.core.errors import UserError
from gpubof.runtime.files import naming, replacing


def main(arguments: list[str]) -> int:
    parser = parser_for("encode", "Write pictures' vectors, as the arrays `paths` and `vectors`.")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.npz", help="what to write")
    options = parser.parse_intermixed_args(arguments)
    output = Path(options.output).expanduser()
    if output.suffix != ".npz" or output.is_dir():
        raise UserError(f"-o {output} must name a file that ends in .npz")
    job = Applying(options)
    read = map(os.path.expanduser, [options.model, *job.paths])
    if output.exists() and any(map(output.samefile, read)):
        raise UserError(f"-o {output} would overwrite one of the inputs")
    output.parent.mkdir(parents=True, exist_ok=True)

    paths, length = list[str](), job.engine.vector_length
    # An array's header comes first and counts its rows, which unreadable files make fewer.
    with naming(output), tempfile.TemporaryFile(dir=output.parent) as rows:
        for names, part in job.batches(job.engine.vectors):
            paths += names
            rows.write(part.vectors.float().contiguous().numpy(force=True).data)
        if paths:
            _write_archive(output, paths, rows, length)
            print_any_name()
            lengths = " + ".join(f"{one.vector_length:,}" for one in job.engine.channels_)
            print(f"{len(paths):,} vectors of {lengths} entries: wrote {output}")
    return job.report()


def _write_archive(output: Path, paths: list[str], rows: BinaryIO, length: int) -> None:
    """As `numpy.savez` would, with the float32 vectors copied from a file a little at a time."""
    import numpy as np

    header = {"descr": np.dtype("f4").str, "fortran_order": False, "shape": (len(paths), length)}
    with replacing(output) as draft, ZipFile(draft, "w") as archive:
        with archive.open("paths.npy", "w", force_zip64=True) as entry:
            np.save(entry, np.array(paths, str))
        with archive.open("vectors.npy", "w", force_zip64=True) as entry:
            np.lib.format.write_array_header_1_0(entry, header)
            rows.seek(0)
            shutil.copyfileobj(rows, entry)
