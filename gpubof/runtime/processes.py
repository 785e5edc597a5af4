"""Starting one of gpubof's own modules in a new interpreter."""

import os
import subprocess
import sys
from typing import Any


def start_module(name: str, *arguments: object, **streams: Any) -> "subprocess.Popen[bytes]":
    """As `python -m`, with this very gpubof, however it came to be on the path."""
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    command = [sys.executable, "-P", "-m", name, *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, "PYTHONPATH": paths}, **streams)
