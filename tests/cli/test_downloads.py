"""Downloads, against two servers on loopback: a hub, and the storage that it redirects to."""

import hashlib
import http.server
import io
import json
import threading
import zipfile
from urllib.parse import unquote

import pytest
from tools import assay, refused, result, shared, start

COMMIT = "c0ffee" * 6 + "abcd"
WIKITEXT = "wikitext-2-raw-v1.zip"


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, name = self.server.hub, unquote(self.path).split("/")[-1]
        stored = self.server is hub.storage
        hub.requests.append((stored, self.command, self.path, dict(self.headers)))
        content = hub.files.get(name)
        if hub.busy:
            hub.busy -= 1
            return self.reply(429, {"Retry-After": hub.wait})
        if hub.status or content is None:
            return self.reply(hub.status or 404, {})
        if not name.endswith(".safetensors"):
            tag = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            return self.reply(200, {"ETag": f'W/"{tag}"', "X-Repo-Commit": COMMIT}, content)
        if not stored:
            described = {
                "Location": f"{hub.address(hub.storage)}/{name}",
                "X-Linked-ETag": f'"{hashlib.sha256(content).hexdigest()}"',
                "X-Linked-Size": len(content),
            }
            return self.reply(302, described)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        body, last = hub.damage(content[start:]), len(content) - 1
        part = {"Content-Range": f"bytes {start}-{last}/{last + 1}"} if start else {}
        return self.reply(206 if start else 200, part | {"Content-Length": last + 1 - start}, body)


class Hub:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.requests, self.status, self.ranges, self.damage = [], None, True, lambda body: body
        self.busy, self.wait = 0, 1
        self.front, self.storage = self.serve(), self.serve()

    def serve(self):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def address(self, server):
        return f"http://127.0.0.1:{server.server_port}"

    def stop(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def fetches(self):
        return [headers for stored, _, _, headers in self.requests if stored]


@pytest.fixture
def hub(checkpoint, tmp_path, monkeypatch):
    hub = Hub(checkpoint("qwen2"))
    monkeypatch.setenv("HF_ENDPOINT", hub.address(hub.front) + "/")
    monkeypatch.setenv("ASSAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    yield hub
    hub.stop()


def assert_downloaded(hub, tmp_path):
    folder = tmp_path / "cache/hub/me/tiny/snapshots" / COMMIT
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == hub.files


def test_the_token_stays_with_the_hub(hub, tmp_path):
    keys = result("info", "hf:me/tiny@refs/pr/1", env={"HF_TOKEN": "sesame"})["metadata"]
    assert keys["general.source.repo_url"] == "https://huggingface.co/me/tiny"
    assert hub.requests[0][2] == "/me/tiny/resolve/refs%2Fpr%2F1/config.json"
    assert hub.fetches()
    for stored, _, _, headers in hub.requests:
        assert headers.get("Authorization") == (None if stored else "Bearer sesame")
    assert_downloaded(hub, tmp_path)


def test_nothing_is_fetched_twice_and_no_network_is_needed(hub):
    expected = result("info", "hf:me/tiny")
    hub.requests.clear()
    assert result("info", "hf:me/tiny") == expected
    assert {method for _, method, _, _ in hub.requests} == {"HEAD"}
    hub.stop()
    done = assay("info", "hf:me/tiny", "--json", "-")
    assert json.loads(done.stdout) == expected and "earlier download" in done.stderr
    refused("127.0.0.1", "info", "hf:me/other", status=3)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(hub, tmp_path, ranges):
    hub.damage = lambda body: body[:1000]
    refused(".safetensors", "info", "hf:me/tiny", status=3)
    assert not list(tmp_path.rglob("*.safetensors"))
    hub.damage, hub.ranges, hub.requests = lambda body: body, ranges, []
    assay("info", "hf:me/tiny")
    assert hub.fetches()[0]["Range"] == "bytes=5000-"
    assert_downloaded(hub, tmp_path)


def test_a_wrong_hash_is_not_kept(hub, tmp_path):
    hub.damage = lambda body: body[:-1] + bytes([body[-1] ^ 1])
    refused("the hash is", "info", "hf:me/tiny", status=3)
    assert not list(tmp_path.rglob("model-*"))


def test_hugging_faces_cache_is_reused_if_sound(hub, tmp_path):
    blobs = tmp_path / "hf/hub/models--me--tiny/blobs"
    blobs.mkdir(parents=True)
    shards = [content for name, content in hub.files.items() if name.endswith(".safetensors")]
    for index, content in enumerate(shards):
        (blobs / hashlib.sha256(content).hexdigest()).write_bytes(content if index else b"rotten")
    assay("info", "hf:me/tiny")
    assert len(shards) > 1 and len(hub.fetches()) == 1
    assert_downloaded(hub, tmp_path)


def test_an_unknown_family_is_refused_before_its_weights(hub):
    hub.files["config.json"] = b'{"model_type": "mamba"}'
    refused("mamba", "info", "hf:me/tiny")
    assert not hub.fetches()


ADVICE = {
    401: "HF_TOKEN if it is private",
    403: "terms accepted",
    404: "the revision",
    500: "later",
}


@pytest.mark.parametrize("code", ADVICE)
def test_http_errors(hub, code):
    hub.status = code
    for words in (f"HTTP {code}", ADVICE[code]):
        refused(words, "info", "hf:me/tiny", status=3 if code == 500 else 2)


def test_a_busy_hub_is_waited_for_but_not_for_long(hub):
    hub.busy, hub.wait = 2, 9999
    refused("HTTP 429; too many requests", "info", "hf:me/tiny", status=3)
    assert len(hub.requests) == 1
    hub.wait = 1
    assert "HTTP 429); trying again in 1 s" in assay("info", "hf:me/tiny").stderr


def test_a_dropped_download_leaves_nothing_under_its_name(hub, tmp_path):
    hub.damage = lambda body: body[:100]
    done = assay("info", "hf:me/tiny", status=3)
    assert ".safetensors: Transferred a partial file" in done.stderr
    assert not list(tmp_path.rglob("*.safetensors"))
    hub.damage = lambda body: body
    assay("info", "hf:me/tiny")
    assert_downloaded(hub, tmp_path)
    assert not list(tmp_path.rglob("*partial"))


def test_two_downloads_share_the_cache(hub, tmp_path):
    both = [start("info", "hf:me/tiny") for _ in range(2)]
    assert [(process.communicate(), process.returncode)[1] for process in both] == [0, 0]
    assert_downloaded(hub, tmp_path)
    assert not list(tmp_path.rglob("*partial"))


def test_an_index_cannot_reach_outside_the_cache(hub, tmp_path):
    hub.files["model.safetensors.index.json"] = (
        b'{"weight_map": {"a": "../../../../../x.safetensors"}}'
    )
    hub.files["x.safetensors"] = b"content"
    refused("outside the folder", "info", "hf:me/tiny")
    assert not list(tmp_path.rglob("x.safetensors*"))


@pytest.mark.parametrize(
    "spec", ["hf:tiny", "hf:me/../x", "hf:../x", "hf:me/tiny@../x", "hf:a b/c"]
)
def test_bad_names(hub, spec):
    refused("expected hf:OWNER/NAME", "info", spec)
    assert not hub.requests


def archive(content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("wikitext-2-raw/wiki.test.raw", content)
    return out.getvalue()


def test_wikitext_is_fetched_checked_and_cached(hub, converted, tmp_path):
    text, model = shared("data/wiki.test.raw"), converted("gpt2")
    hub.files[WIKITEXT] = archive(text.read_bytes())
    expected = assay("tokenize", model, "--text", text).stdout
    for _ in range(2):
        assert assay("tokenize", model).stdout == expected
    assert [path for _, _, path, _ in hub.requests] == [
        f"/datasets/ggml-org/ci/resolve/main/{WIKITEXT}"
    ]
    (tmp_path / "cache/datasets/wiki.test.raw").write_text("damaged")
    assert assay("tokenize", model).stdout == expected


@pytest.mark.parametrize("served", [archive(b"x" * 1_290_590), b"<html>", None], ids=range(3))
def test_another_text_is_never_taken_for_wikitext(hub, converted, tmp_path, served):
    hub.files[WIKITEXT] = served
    refused("wikitext2 cannot be fetched", "ppl", converted("gpt2"), status=3)
    assert not list((tmp_path / "cache/datasets").iterdir())
