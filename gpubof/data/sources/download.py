"""Fetching a named data set into the cache, once."""

import logging
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from gpubof.core.errors import UserError
from gpubof.runtime.files import cache_folder

log = logging.getLogger("gpubof")
_RETRIES = 2  # after a failed transfer or a wrong checksum, with a pause of a second or two


def download(name: str, url: str, md5: str, folder: str) -> Path:
    """The archive's `folder` of classes. It appears in the cache only once it is whole."""
    home = cache_folder() / "data" / f"{name}-{md5[:8]}"
    if home.is_dir():
        return home
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not home.is_dir():
            drafts = Path(f"{home}.part")
            shutil.rmtree(drafts, ignore_errors=True)
            try:
                _fetch(url, md5, folder, drafts).rename(home)
            except (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
                raise UserError(
                    f"could not download {name} from {url}: {error}\n"
                    f"To use a local copy, pass data={name} data.root=DIR (the folder of classes)."
                ) from None
            finally:
                shutil.rmtree(drafts, ignore_errors=True)
    return home


def _fetch(url: str, md5: str, folder: str, drafts: Path) -> Path:
    import pooch

    log.info("downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    name = Path(urlsplit(url).path).name
    source = pooch.Pooch(drafts, "", {name: f"md5:{md5}"}, {name: url}, retry_if_failed=_RETRIES)
    archive = source.fetch(name, progressbar=sys.stderr.isatty())
    contents = drafts / "contents"
    _unpack(Path(archive), contents)
    for inner in list(contents.glob(f"*/{folder}.tar*")):  # Caltech-101 is a tar inside a zip
        _unpack(inner, contents)
    if not (contents / folder).is_dir():
        raise ValueError(f"the archive has no folder {folder}")
    return contents / folder


def _unpack(archive: Path, target: Path) -> None:
    """Neither way writes outside `target`."""
    if archive.suffix == ".zip":
        shutil.unpack_archive(archive, target)
    else:
        shutil.unpack_archive(archive, target, "tar", filter="data")
