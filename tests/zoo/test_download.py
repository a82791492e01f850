import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

import udctoolbox
from udctoolbox.zoo import download
from udctoolbox.zoo.download import pull


@pytest.fixture
def server(model_file):
    """Serves the tiny model on the loopback address, whole or as ``fault`` says."""
    content = model_file.read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            busy = httpd.fault == "busy" and len(httpd.requests) == 1
            self.send_response(404 if httpd.fault == "missing" else 503 if busy else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            httpd.requests.append(self.path)
            if httpd.fault != "silent":
                self.answer()
            if httpd.fault in ("silent", "stalled"):
                httpd.over.wait()
                return
            self.wfile.write({"cut": content[:1000], "changed": content[::-1]}.get(httpd.fault, content))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.fault, httpd.requests, httpd.url = None, [], f"http://127.0.0.1:{httpd.server_port}"
        httpd.over = threading.Event()
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.over.set()
        httpd.shutdown()


@pytest.fixture
def publish(model_file, monkeypatch):
    def write(source, encoding="utf-8", **changes):
        checksum = hashlib.sha256(model_file.read_bytes()).hexdigest()
        entry = dict(kind="restorer", source=str(source), sha256=checksum, licence="CC0", scores={"PSNR": 1.5})
        Path("index.json").write_text(json.dumps({"format": 1, "models": {"mine": entry | changes}}), encoding)
        monkeypatch.setenv("UDCTOOL_ZOO", "index.json")

    return write


def cached():
    return [path for path in Path(".cache").rglob("*") if path.is_file()]


def test_any_command_fetches_a_model_once(server, publish, udctool, pairs):
    publish(f"{server.url}/tiny.safetensors")
    assert udctool("restore", "mine", pairs / "LQ", "-o", "out").code == 0
    assert udctool("zoo", "pull", "mine").out.strip() == str(cached()[0].resolve())
    assert len(server.requests) == 1
    cached()[0].write_bytes(b"rotten")
    assert udctoolbox.load("mine") and len(server.requests) == 2


@pytest.fixture(params=["url", "hub"])
def published(request, server, publish, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    file = "tiny.safetensors"
    publish(f"hf://lab/models@v1/{file}" if request.param == "hub" else f"{server.url}/lab/models/resolve/v1/{file}")


@pytest.mark.parametrize("fault", ["cut", "changed", "missing", "silent", "stalled"])
def test_a_failed_download_leaves_no_file(server, published, udctool, fault, monkeypatch):
    server.fault = fault
    with monkeypatch.context() as patch:
        patch.setattr(download, "TIMEOUT_S", 0.05)
        code, _, error = udctool("zoo", "pull", "mine")
    assert code == 1 and "Could not fetch mine" in error and not cached()
    server.fault = None
    assert udctool("zoo", "pull", "mine").code == 0


def test_a_busy_server_is_asked_again_and_others_can_read_the_file(server, published, model_file, request):
    server.fault, umask = "busy", os.umask(0o022)
    request.addfinalizer(lambda: os.umask(umask))
    assert pull("mine").read_bytes() == model_file.read_bytes() and pull("mine").stat().st_mode & 0o777 == 0o644
    assert server.requests == ["/lab/models/resolve/v1/tiny.safetensors"] * 2


def test_downloads_can_share_a_cache(server, publish, model_file):
    publish(f"{server.url}/tiny.safetensors")
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(pull, ["mine"] * 4))
    assert [path.read_bytes() for path in paths] == [model_file.read_bytes()] and len(cached()) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_list_and_info(publish, udctool, model_file, encoding):
    publish(model_file, encoding, description="[bold]größe")
    assert "[bold]größe" in udctool("zoo", "list").out
    assert "licence: CC0" in (info := udctool("zoo", "info", "mine").out) and "PSNR: 1.5" in info
    assert "Did you mean 'mine'" in udctool("zoo", "info", "mien").err


@pytest.mark.parametrize(
    ("changes", "cause"), [(dict(sha256="0" * 64), "checksum"), (dict(sha256="../x"), "64"), (dict(url=""), "'url'")]
)
def test_a_wrong_entry_is_refused(publish, udctool, model_file, changes, cause):
    publish(model_file, **changes)
    code, _, error = udctool("zoo", "pull", "mine")
    assert code == 2 and cause in error
