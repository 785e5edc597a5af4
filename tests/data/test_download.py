"""The download, against a server on loopback that holds an archive laid out like Caltech-101's."""

import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import command, refusal, run


def caltech_like(folder, extra=None):
    with tarfile.open(fileobj=(inner := io.BytesIO()), mode="w:gz") as tar:
        tar.add(folder, "101_ObjectCategories")
        tar.addfile(tarfile.TarInfo("101_ObjectCategories/bars/tmp"))
        if extra:
            tar.addfile(extra)
    with zipfile.ZipFile(outer := io.BytesIO(), "w") as archive:
        archive.writestr("caltech-101/101_ObjectCategories.tar.gz", inner.getvalue())
        archive.writestr("../../../../../outside", "")
    return outer.getvalue()


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(body=caltech_like(folder), fault=None, faults=3, requests=0)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            fault = state.fault if state.requests <= state.faults else None
            self.send_response(403 if fault == "refused" else 200)
            self.send_header("Content-Length", len(state.body))
            self.end_headers()
            damaged = {"cut off": state.body[:999], "corrupt": state.body[::-1], "refused": b""}
            self.wfile.write(damaged.get(fault, state.body))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        state.settings = lambda: [
            f"data.url=http://127.0.0.1:{listener.server_port}/caltech-101.zip",
            f"data.md5='{hashlib.md5(state.body).hexdigest()}'",
            "split.train=5",
        ]
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        listener.shutdown()


def test_downloads_once(server, tmp_path):
    done = command("download", "caltech101", *server.settings())
    assert done.stdout.startswith(str(tmp_path / "cache"))
    result = run(tmp_path / "out", "data=caltech101", *server.settings())
    assert result["images"] == {"train": 15, "test": 9, "skipped": 0}
    assert server.requests == 1
    assert not list(tmp_path.parent.rglob("outside"))


@pytest.mark.parametrize("fault", ["cut off", "corrupt", "refused"])
def test_a_failed_download_leaves_nothing(server, tmp_path, fault):
    server.fault = fault
    message = refusal(tmp_path / "out", "data=caltech101", *server.settings())
    assert "data=caltech101 data.root=DIR" in message
    assert {path.suffix for path in (tmp_path / "cache/data").rglob("*")} <= {".lock"}
    assert server.requests == 3
    assert command("download", "caltech101", *server.settings()).returncode == 0


@pytest.mark.parametrize("fault", ["cut off", "corrupt", "refused"])
def test_a_passing_fault_is_retried(server, fault):
    server.fault, server.faults = fault, 2
    done = command("download", "caltech101", *server.settings())
    assert len(list(Path(done.stdout.strip()).glob("*/*.png"))) == 24


def test_an_archive_cannot_write_outside_its_folder(server, folder, tmp_path):
    server.body = caltech_like(folder, tarfile.TarInfo("../../../../escaped"))
    assert "outside the destination" in refusal(
        tmp_path / "out", "data=caltech101", *server.settings()
    )
    assert not list(tmp_path.rglob("escaped"))
