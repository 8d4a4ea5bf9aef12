"""KV in host memory and on disk, as a client and an operator see it."""

import json
import random
import resource
import shutil
import stat
import struct
import subprocess

import pytest
from harness import ROOT, Server, refusal, wait_until
from tiny_model import TINY

FIXTURES = ROOT / "tests/fixtures"
SMALL = ["--max-model-len", 256, "--num-gpu-blocks-override", 20, "--enable-prompt-tokens-details"]
HIT = 192  # The whole blocks of a prompt.


def text(seed, length=200):
    return [5 + (seed * 131 + i * (i + seed)) % 300 for i in range(length)]


def ask(server, prompt=None, key=None, **body):
    """How many of its tokens were cached, and the reply's logprobs."""
    body = {"prompt": prompt or text(1), "max_tokens": 6, "temperature": 0, "logprobs": 0} | body
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    reply = server.http.post("/v1/completions", json=body | {"ignore_eos": True}, headers=headers)
    assert reply.status_code == 200, reply.text
    cached = (reply.json()["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return cached, reply.json()["choices"][0]["logprobs"]["token_logprobs"]


def evict(server):
    for seed in range(10, 14):
        ask(server, text(seed, 240))


def with_disk(folder, *flags, model=TINY, **options):
    return Server(*SMALL, "--kv-cache-dir", folder, *flags, model=model, **options)


def run_once(folder, *flags, model=TINY, **options):
    with with_disk(folder, *flags, model=model, **options) as server:
        return ask(server)


def files_in(folder):
    return sorted(folder.glob("relight-kv/*.kv"))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kv")
    cached, logprobs = run_once(folder)
    assert cached == 0
    return folder, logprobs


@pytest.fixture
def cold(first_run):
    return first_run[1]


@pytest.fixture
def saved(first_run, tmp_path):
    """A folder in which a clean shutdown left one prompt."""
    return shutil.copytree(first_run[0], tmp_path / "kv")


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ("tiny-llama", ["-tp", 2]),
        ("gemma3", ["-pp", 2]),
        ("tiny-hybrid", []),
        ("deepseek-v3", ["--kv-cache-dtype", "fp8"]),
    ],
)
def test_a_prefix_outlives_eviction_a_worker_a_keeper_and_a_restart(tmp_path, model, layout):
    flags = [*layout, "--kv-offloading-size", 0.05]
    with with_disk(tmp_path, *flags, model=FIXTURES / model) as server:
        _, cold = ask(server)
        evict(server)
        server.kill_worker()
        assert ask(server) == (HIT, cold)
        assert server.metric("relight:kv_restored_tokens_total") == HIT
        assert server.metric("vllm:external_prefix_cache_hits_total") == HIT
        assert server.metric("vllm:kv_offload_load_bytes_total") > 0
        assert server.metric("vllm:kv_offload_tiering_read_bytes_total") == 0

        wait_until(lambda: not server.metric("vllm:kv_offload_cpu_cache_usage_perc"), "it is saved")
        server.kill_keeper()
        assert ask(server) == (HIT, cold)
        assert server.metric("vllm:kv_offload_tiering_read_bytes_total") > 0
        _, last = ask(server, text(2))
    with with_disk(tmp_path, *flags, model=FIXTURES / model) as server:
        assert ask(server, text(2)) == (HIT, last)
        assert server.metric("relight:damaged_kv_blocks_total") == 0


@pytest.mark.parametrize(
    ("model", "flags"), [("tiny-llama", ["--no-enable-prefix-caching"]), ("tiny-hybrid", [])]
)
def test_swapping_changes_no_bit_even_with_a_kill(serve, model, flags):
    server = serve(*SMALL, "--swap-space", 1, *flags, model=FIXTURES / model)
    prompts = [text(seed, 40) for seed in range(4)]
    alone = [ask(server, prompt, max_tokens=150, cache_salt="alone")[1] for prompt in prompts]
    assert server.metric("vllm:kv_offload_store_bytes_total") == 0
    body = {"max_tokens": 150, "temperature": 0, "ignore_eos": True, "logprobs": 0}
    with server.held():
        streams = [server.stream(prompt=prompt, **body) for prompt in prompts]
        wait_until(lambda: server.open_requests() == len(prompts), "all are open")
        server.gate.run_until(
            lambda: server.metric("vllm:kv_offload_store_bytes_total"), "one is swapped", steps=8
        )
        server.kill_worker()
    assert [stream.finished().logprobs() for stream in streams] == alone
    assert server.metric("relight:kv_restored_tokens_total") > 0


def test_replicas_each_find_their_own_and_requests_go_where_it_is(tmp_path):
    with with_disk(tmp_path, "-dp", 2) as server:
        wait_until(lambda: server.metric("relight:serving") == 2, "both serve")
        cold = [ask(server, text(seed))[1] for seed in range(3)]
    with with_disk(tmp_path, "-dp", 2) as server:
        wait_until(lambda: server.metric("relight:serving") == 2, "both serve")
        assert [ask(server, text(seed)) for seed in (1, 0, 2)] == [
            (HIT, cold[seed]) for seed in (1, 0, 2)
        ]


def test_a_new_front_finds_what_is_on_the_device_and_in_host_memory(serve):
    server = serve(*SMALL, "--kv-offloading-size", 0.05, "-tp", 2, model=FIXTURES / "tiny-hybrid")
    _, first = ask(server)
    evict(server)
    _, last = ask(server, text(2))
    server.kill_front()
    assert ask(server, text(2)) == (HIT, last)
    assert server.metric("relight:kv_restored_tokens_total") == 0
    assert ask(server) == (HIT, first)


def test_flags_that_change_no_bit_keep_the_files(saved, cold):
    flags = ["--max-model-len", 300, "--num-gpu-blocks-override", 64, "--kv-cache-dir-size", 1]
    flags += ["--max-num-batched-tokens", 48, "--served-model-name", "other"]
    assert run_once(saved, *flags, env={"VLLM_CPU_OMP_THREADS_BIND": "0"}) == (HIT, cold)


def test_whatever_changes_a_bit_is_a_miss(saved, tmp_path):
    retrained = shutil.copytree(TINY, tmp_path / "retrained")
    weights = bytearray((retrained / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (retrained / "model.safetensors").write_bytes(weights)
    assert run_once(saved, model=retrained)[0] == 0
    assert run_once(saved, "--quantization", "int8")[0] == 0
    assert run_once(saved, "--hf-overrides", '{"rms_norm_eps": 0.01}')[0] == 0
    assert run_once(saved)[0] == HIT


def test_keys_salts_and_adapters_are_told_apart_by_what_they_are_and_not_by_their_order(tmp_path):
    def start(keys, adapters):
        modules = [f"{name}={FIXTURES}/tiny-lora-{files}" for name, files in adapters]
        return with_disk(tmp_path, "--api-key", *keys, "--enable-lora", "--lora-modules", *modules)

    with start(["one", "two"], [("x", "a"), ("y", "b")]) as server:
        _, plain = ask(server, key="one")
        _, adapted = ask(server, key="one", model="x")
    with start(["two", "one"], [("x", "b"), ("y", "a")]) as server:
        assert ask(server, key="two") == (0, plain)
        assert ask(server, key="one", cache_salt="s") == (0, plain)
        assert ask(server, key="one", model="x")[0] == 0
        assert ask(server, key="one", model="y") == (HIT, adapted)
        assert ask(server, key="one") == (HIT, plain)


def test_a_teams_name_does_not_pass_its_files_on_to_other_keys(tmp_path):
    for keys, cached in [(["a", "b"], 0), (["b", "a"], HIT), (["c"], 0)]:
        with with_disk(tmp_path, "--teams", json.dumps({"acme": {"keys": keys}})) as server:
            assert ask(server, key=keys[0])[0] == cached


def test_files_are_private_and_hold_no_token(first_run):
    own = first_run[0] / "relight-kv"
    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    for file in own.iterdir():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        for width in "HIQ":
            assert struct.pack(f"<4{width}", *text(1)[16:20]) not in file.read_bytes()


@pytest.mark.parametrize("harm", ["a flipped bit", "cut short", "noise", "another secret"])
def test_a_harmed_file_is_a_miss_and_is_mended(saved, cold, harm):
    (file,) = files_in(saved)
    contents = bytearray(file.read_bytes())
    if harm == "a flipped bit":
        contents[len(contents) // 3 // 4096 * 4096] ^= 1
    elif harm == "cut short":
        del contents[len(contents) // 3 :]
    elif harm == "noise":
        contents = random.Random(0).randbytes(len(contents))
    else:
        (file.parent / "secret").write_bytes(b"short")
    file.write_bytes(contents)
    cached, logprobs = run_once(saved)
    assert cached < HIT
    assert logprobs == cold
    assert run_once(saved) == (HIT, cold)


def test_the_limit_holds_for_the_whole_folder_and_spares_what_is_not_relights(saved):
    (old,) = files_in(saved)
    (saved / "notes.kv").write_text("mine")
    limit = 2 * old.stat().st_size
    with with_disk(saved, "--kv-cache-dir-size", limit / 2**30, "--dtype", "float16") as server:
        evict(server)
        _, last = ask(server)
    assert not old.exists()
    assert sum(file.stat().st_size for file in files_in(saved)) <= limit
    assert (saved / "notes.kv").read_text() == "mine"
    assert run_once(saved, "--kv-cache-dir-size", limit / 2**30, "--dtype", "float16") == (
        HIT,
        last,
    )


def test_two_servers_may_share_a_folder(saved, cold):
    with with_disk(saved) as first, with_disk(saved) as second:
        assert sorted([ask(first), ask(second)]) == [(0, cold), (HIT, cold)]
    assert len(files_in(saved)) == 2


def test_a_full_disk_fails_no_request(tmp_path, cold):
    # The limit would cut a log that is a file.
    with (
        subprocess.Popen("cat", stdin=subprocess.PIPE) as log,
        with_disk(tmp_path, output=log.stdin) as server,
    ):
        server.workers()[0].rlimit(resource.RLIMIT_FSIZE, (1, 1))
        ask(server)
        evict(server)
        failures = "vllm:kv_offload_tiering_cascade_job_failures_total"
        wait_until(lambda: server.metric(failures), "a write fails")
        assert ask(server) == (HIT, cold)
        assert server.restarts() == 0


def test_a_disk_that_never_answers_stalls_no_request_and_no_recovery(saved, cold):
    with with_disk(saved, "--inject-fault", "slow-disk=3600000") as server:
        assert ask(server) == (0, cold)
        assert server.metric("relight:kv_disk_stalls_total") == 1
        evict(server)
        server.kill_worker()
        assert ask(server) == (HIT, cold)
        server.process.kill()  # A clean shutdown would wait for the disk, up to its limit.
        server.exited()


def test_flags_that_cannot_work_are_refused_by_name(tmp_path):
    def refused(*flags):
        return refusal(*SMALL, *flags, model=TINY)

    (tmp_path / "relight-kv").symlink_to(tmp_path)
    assert "--kv-cache-dir cannot be used" in refused("--kv-cache-dir", tmp_path)
    folder = ["--kv-cache-dir", tmp_path / "new"]
    assert "needs --enable-prefix-caching" in refused(*folder, "--no-enable-prefix-caching")
    assert "--kv-cache-dir-size holds 0 blocks" in refused(*folder, "--kv-cache-dir-size", 1e-6)
    assert "needs --kv-cache-dir" in refused("--kv-cache-dir-size", 1)
    assert "raise --kv-offloading-size" in refused("--kv-offloading-size", 1e-6)
    assert "lower it" in refused("--kv-offloading-size", 900_000)
