"""Downloads, from a mock of the Hugging Face hub.

The mock's weights are noise, so start-up ends just after the download.
"""

import hashlib
import json
import random
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from harness import concurrently, refusal, relight
from mock_http import MockServer, Reply
from tiny_model import TINY

REPO = "org/model"
COMMIT, NEWER = "c" * 40, "d" * 40
FOUND = "not in the safetensors format"
WEIGHTS = random.Random(0).randbytes(300_000)
NEEDED = {
    "config.json": (TINY / "config.json").read_bytes(),
    "generation_config.json": b"{}",
    "tokenizer.json": b'{"a": 1}',
    "tokenizer_config.json": b'{"b": 2}',
    "model.safetensors": WEIGHTS,
}
UNNEEDED = {"README.md": b"#", "pytorch_model.bin": b"pickle", "onnx/model.safetensors": b"onnx"}


def entry(path, data):
    git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    listed = {"type": "file", "path": path, "size": len(data), "oid": git_hash}
    if path.endswith(".safetensors"):
        sha256 = hashlib.sha256(data).hexdigest()
        listed["lfs"] = {"oid": sha256, "size": len(data), "pointerSize": 130}
    return listed


class Hub(MockServer):
    def __init__(self):
        super().__init__()
        self.files = NEEDED | UNNEEDED
        self.revisions = {"main": COMMIT}
        self.refuse = None  # A reply to every request.
        self.first_replies = []  # These answer the next requests, but for each None.
        self.weights_replies = []  # These answer the next requests for the weights.

    def answer(self, asked):
        if self.refuse:
            return self.refuse
        if self.first_replies and (reply := self.first_replies.pop(0)):
            return reply
        url = urlsplit(asked.path)
        if url.path.startswith(f"/api/models/{REPO}/tree/"):
            return self.listing(url)
        if url.path.startswith(f"/api/models/{REPO}/revision/"):
            siblings = [{"rfilename": path} for path in self.files]
            return Reply(json.dumps({"id": REPO, "sha": COMMIT, "siblings": siblings}).encode())
        if not url.path.startswith(f"/{REPO}/resolve/"):
            return Reply(status=404, headers={"X-Error-Code": "RepoNotFound"})
        revision, path = map(unquote, url.path.removeprefix(f"/{REPO}/resolve/").split("/", 1))
        commit = self.revisions.get(revision, revision)
        if commit not in self.revisions.values():
            return Reply(status=404, headers={"X-Error-Code": "RevisionNotFound"})
        return self.file(asked, commit, path)

    def listing(self, url):
        """In two pages."""
        entries = [entry(path, data) for path, data in self.files.items()]
        if url.query == "page=2":
            return Reply(json.dumps(entries[2:]).encode())
        link = f'<{self.url}{url.path}?page=2>; rel="next"'
        return Reply(json.dumps(entries[:2]).encode(), headers={"Link": link})

    def file(self, asked, commit, path):
        headers = {"X-Repo-Commit": commit}
        if path not in self.files:
            return Reply(status=404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if path == "model.safetensors" and self.weights_replies:
            return self.weights_replies.pop(0)
        listed = entry(path, self.files[path])
        headers["ETag"] = f'"{listed.get("lfs", listed)["oid"]}"'
        start = int(asked.headers.get("range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        return Reply(self.files[path][start:], 206 if start else 200, headers)

    def weights_ranges(self):
        asked = (each for each in self.asked if each.path.endswith("/model.safetensors"))
        return [each.headers.get("range") for each in asked]


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def environment(hub, tmp_path):
    unset = ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
    unset += ["HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_CACHE"]
    return dict.fromkeys(unset) | {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path}


@pytest.fixture
def start(environment):
    """Runs `relight serve` against the mock, and returns the line with which it stops."""
    return lambda *flags, model=REPO, **env: refusal(*flags, model=model, env=environment | env)


def snapshot(cache, commit=COMMIT):
    folder = cache / "models--org--model/snapshots" / commit
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_downloads_only_what_is_needed_and_only_once(hub, start, tmp_path):
    assert FOUND in start()
    assert snapshot(tmp_path / "hub") == NEEDED
    hub.asked.clear()
    assert FOUND in start(HF_HUB_OFFLINE=1)
    assert FOUND in start("--revision", COMMIT)
    assert hub.asked == []
    assert FOUND in start()
    assert [asked.method for asked in hub.asked] == ["HEAD"]


MISTRAL = {
    "params.json": (TINY.parent / "native-mixtral/params.json").read_bytes(),
    "tekken.json": b"{}",
    "consolidated.safetensors": WEIGHTS + b"Mistral's",
}


@pytest.mark.parametrize("choice", ["transformers", "flags", "only Mistral's"])
def test_downloads_one_of_a_mistral_repositorys_two_sets(hub, start, tmp_path, choice):
    shared = {"generation_config.json": b"{}"}
    hub.files = MISTRAL | (shared if choice == "only Mistral's" else NEEDED)
    names = ["--config-format", "--load-format", "--tokenizer-mode"] if choice == "flags" else []
    flags = [f"{name}=mistral" for name in names]
    assert FOUND in start(*flags)
    assert snapshot(tmp_path / "hub") == (NEEDED if choice == "transformers" else MISTRAL | shared)
    assert FOUND in start(*flags, HF_HUB_OFFLINE=1)


def test_a_cached_branch_is_resolved_again(hub, start):
    assert COMMIT in start()
    hub.revisions["main"] = NEWER
    hub.weights_replies = [Reply(status=403)]
    hub.files = NEEDED | {"model.safetensors": WEIGHTS + b"newer"}
    assert f"`--revision {COMMIT}` would use what is cached" in start()
    assert COMMIT in start(HF_HUB_OFFLINE=1)
    assert NEWER in start()
    assert NEWER in start(HF_HUB_OFFLINE=1)
    hub.revisions = {}
    assert "no revision 'main'" in start()


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_cached_model_does_not_wait_for_a_hub_that_refuses(hub, start, status):
    start()
    hub.asked.clear()
    hub.refuse = Reply(status=status, headers={"Retry-After": 300})
    assert FOUND in start()
    assert len(hub.asked) == 1


@pytest.mark.parametrize(
    ("changes", "flags", "named"),
    [
        ({"architectures": ["NoSuchForCausalLM"]}, [], "NoSuchForCausalLM"),
        ({"quantization_config": {"quant_method": "no_such"}}, [], "no_such"),
        ({}, ["--quantization", "awq"], "not quantized"),
        ({}, ["-tp", 3], "sizes that work"),
    ],
)
def test_no_weight_is_downloaded_for_a_model_that_cannot_run(hub, start, changes, flags, named):
    config = json.dumps(json.loads(NEEDED["config.json"]) | changes)
    hub.files = NEEDED | {"config.json": config.encode()}
    assert named in start(*flags)
    assert hub.weights_ranges() == []


def test_the_revision_reaches_the_tokenizer(hub, start, tmp_path):
    hub.revisions["v2"] = NEWER
    assert NEWER in start("--tokenizer", REPO, "--revision", "v2", model=TINY)
    flags = ["--tokenizer", REPO, "--revision", "v2", "--tokenizer-revision", "main"]
    assert COMMIT in start(*flags, model=TINY)


def test_a_rate_limit_and_a_dropped_connection_are_waited_out(hub, environment):
    limit = {"RateLimit": '"resolvers"; r=0; t=0', "Retry-After": 300}
    hub.first_replies = [Reply(status=429, headers=limit), None, Reply(b"[{}]", hang_up_after=1)]
    hub.weights_replies = [Reply(status=408, headers={"Retry-After": 0})]
    log = relight("serve", REPO, "--host", "127.0.0.1", "--port", 0, env=environment).stderr
    assert log.count("Trying again in 1 s (1 of 5)") == 3
    assert FOUND in log


def test_a_hub_that_stays_busy_gives_the_status_that_is_restarted(hub, environment):
    hub.refuse = Reply(status=429, headers={"Retry-After": 0})
    assert (
        relight("serve", REPO, "--host", "127.0.0.1", "--port", 0, env=environment).returncode == 1
    )
    assert len(hub.asked) == 6


def test_a_whole_file_beats_a_stale_index_and_paths_may_hold_variables(hub, start, tmp_path):
    index = json.dumps({"weight_map": {"a": "model-1.safetensors"}}).encode()
    hub.files = NEEDED | {"model.safetensors.index.json": index, "model-1.safetensors": b"old"}
    assert FOUND in start(HF_HUB_CACHE="${VOLUME}/$NAME", VOLUME=tmp_path, NAME="models")
    assert "model-1.safetensors" not in snapshot(tmp_path / "models")
    assert snapshot(tmp_path / "models")["model.safetensors"] == WEIGHTS


def test_huggingface_hub_reads_our_cache(start, tmp_path):
    start()
    found = huggingface_hub.try_to_load_from_cache(REPO, "model.safetensors", tmp_path / "hub")
    assert found.endswith(f"{COMMIT}/model.safetensors")
    assert huggingface_hub.scan_cache_dir(tmp_path / "hub").warnings == []


def test_reads_the_cache_of_huggingface_hub(hub, start, tmp_path):
    huggingface_hub.snapshot_download(
        REPO, cache_dir=tmp_path / "hub", endpoint=hub.url, token=False
    )
    hub.asked.clear()
    assert FOUND in start()
    assert [asked.method for asked in hub.asked] == ["HEAD"]


def test_follows_the_index_of_a_sharded_model(hub, start, tmp_path):
    shards = {"model-1.safetensors": b"one", "model-2.safetensors": b"two"}
    index = json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}).encode()
    wanted = {"config.json": NEEDED["config.json"], "model.safetensors.index.json": index, **shards}
    hub.files = wanted | {"consolidated.safetensors": b"the same again"}
    start()
    assert snapshot(tmp_path / "hub") == wanted


def test_revision_and_download_dir(hub, start, tmp_path):
    hub.revisions["refs/pr/1"] = NEWER
    start("--revision", "refs/pr/1", "--download-dir", tmp_path / "else where")
    assert snapshot(tmp_path / "else where", NEWER) == NEEDED
    assert "no revision 'v9'" in start("--revision", "v9")


def test_resumes_a_download_that_is_cut_short(hub, start, tmp_path):
    hub.weights_replies = [Reply(WEIGHTS, hang_up_after=100_000)]
    start()
    assert hub.weights_ranges() == [None, "bytes=100000-"]
    assert snapshot(tmp_path / "hub") == NEEDED


def test_starts_over_if_the_server_ignores_the_range(hub, start, tmp_path):
    hub.weights_replies = [Reply(WEIGHTS, hang_up_after=100_000), Reply(WEIGHTS)]
    start()
    assert snapshot(tmp_path / "hub") == NEEDED


def test_replaces_a_damaged_part_that_an_earlier_run_left(hub, start, tmp_path):
    blobs = tmp_path / "hub/models--org--model/blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{hashlib.sha256(WEIGHTS).hexdigest()}.incomplete").write_bytes(bytes(500))
    start()
    assert hub.weights_ranges() == ["bytes=500-", None]
    assert snapshot(tmp_path / "hub") == NEEDED


def test_never_keeps_a_file_with_the_wrong_checksum(hub, start, tmp_path):
    hub.weights_replies = [Reply(WEIGHTS[::-1])]
    assert "wrong checksum" in start()
    assert "model.safetensors" not in snapshot(tmp_path / "hub")
    assert FOUND in start()


def test_servers_that_start_together_share_one_download(hub, start, tmp_path):
    assert all(FOUND in line for line in concurrently(lambda _: start(), range(4)))
    assert hub.weights_ranges() == [None]
    assert snapshot(tmp_path / "hub") == NEEDED


def test_the_flags_token_beats_the_variable_which_beats_the_file(hub, start, tmp_path):
    hub.refuse = Reply(status=401)
    (tmp_path / "token").write_text("stored\r\n")
    start()
    start(HF_TOKEN="variable")
    start("--hf-token", "flag", HF_TOKEN="variable")
    sent = [asked.headers["authorization"] for asked in hub.asked]
    assert sent == ["Bearer stored", "Bearer variable", "Bearer flag"]


def test_the_token_does_not_follow_a_redirect_to_another_server(hub, start, tmp_path):
    with Hub() as storage:
        location = f"{storage.url}/{REPO}/resolve/main/model.safetensors"
        hub.weights_replies = [Reply(status=302, headers={"Location": location})]
        start(HF_TOKEN="secret")
    assert ["authorization" in asked.headers for asked in storage.asked] == [False]
    assert snapshot(tmp_path / "hub") == NEEDED


def test_a_listed_path_cannot_leave_the_snapshot(hub, start, tmp_path):
    hub.files = NEEDED | {"../../escaped.safetensors": b"x"}
    assert "malformed list" in start()
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (Reply(status=401, headers={"X-Error-Code": "GatedRepo"}), "is gated: ask for access"),
        (Reply(status=404), "check the name, and set HF_TOKEN"),
        (Reply(b"<html>Sign in to the Wi-Fi</html>"), "check HF_ENDPOINT and any proxy"),
    ],
)
def test_a_refusal_names_its_cure(hub, start, reply, complaint):
    hub.refuse = reply
    assert complaint in start()


def test_other_mistakes_are_named(hub, start, tmp_path):
    assert "HF_HUB_OFFLINE forbids a download" in start(HF_HUB_OFFLINE=1)
    assert "neither a folder nor a hub name" in start(model=tmp_path / "absent")
    assert "nor a hub name" in start(model="org--model")  # Its cache would be org/model's.
    (tmp_path / "model.gguf").touch()
    assert "is a file; name the folder" in start(model=tmp_path / "model.gguf")
    assert hub.asked == []
    hub.files = {"config.json": b"{}", "pytorch_model.bin": b"pickle"}
    assert "no weights as safetensors" in start()
