"""One model on several workers. tests/cluster has those that need a network of their own."""

import ipaddress
import json
import shutil
import signal
import time

import psutil
import pytest
from harness import (
    PATIENCE,
    RELIGHT,
    Gate,
    free_port,
    is_alive,
    refusal,
    relight,
    wait_until,
)
from long_streams import LLAMA, MIXTRAL, faults, held_open, outcome, start
from second_host import SECRET, host_flags, second_host

QUICK_TO_JUDGE = ["--hang-timeout", PATIENCE]
PROMPT = list(range(5, 75))


def prompt_logprobs(server):
    (choice,) = server.complete(PROMPT, max_tokens=1, echo=True, logprobs=0)["choices"]
    return choice["logprobs"]["token_logprobs"][1:-1]


def listening_addresses(server):
    processes = [psutil.Process(server.process.pid), *server.descendants()]
    sockets = [socket for process in processes for socket in process.net_connections()]
    return [socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN]


@pytest.mark.parametrize("model", [LLAMA, MIXTRAL], ids=lambda folder: folder.name)
def test_every_layout_computes_the_same_model(serve, model):
    whole = prompt_logprobs(serve("--dtype", "float32", model=model))
    # Four ranks are more than the KV heads.
    for layout in (["-tp", 2], ["-tp", 4], ["-tp", 2, "-pp", 2]):
        sharded = prompt_logprobs(serve("--dtype", "float32", *layout, model=model))
        assert sharded == pytest.approx(whole, abs=1e-3), layout
    # These change no sum.
    for layout in (["-pp", 2], ["-dp", 2]):
        assert prompt_logprobs(serve("--dtype", "float32", *layout, model=model)) == whole, layout


def test_one_layout_gives_the_same_bits_whatever_the_batch(serve):
    layout = ["-tp", 2, "-pp", 2]
    together = serve(*layout, model=MIXTRAL)
    apart = serve(*layout, "--max-num-seqs", 1, "--max-num-batched-tokens", 7, model=MIXTRAL)
    assert outcome(start(together, 40)) == outcome(start(apart, 40))


@pytest.mark.parametrize(
    ("layout", "victim", "named"),
    [
        (["-tp", 2], 1, (0, 1)),
        (["-pp", 2], 0, (0, 0)),
        (["-tp", 2, "-pp", 2, "-q", "int8"], 2, (0, 2)),
        (["-dp", 2], 1, (1, 0)),
    ],
    ids=["tensor", "pipeline", "both-quantized", "data"],
)
def test_a_killed_and_a_frozen_rank_change_nothing(serve, tmp_path, layout, victim, named):
    server = serve(*layout, *QUICK_TO_JUDGE, "--crash-report-dir", tmp_path, model=MIXTRAL)
    calm = outcome(start(server))
    for count, sig in enumerate([signal.SIGKILL, signal.SIGSTOP], 1):
        with held_open(server) as streams:
            server.workers()[victim].send_signal(sig)
        assert outcome(streams) == calm
        assert faults(server, count)[-1][:2] == named
        assert server.restarts() == count

    reports = [json.loads(file.read_text()) for file in tmp_path.glob("*.json")]
    assert [report["fault"]["rank"] for report in reports] == [named[1]] * 2
    assert all(report["steps"] for report in reports), "A fault missed the streams."


def test_a_rank_that_spins_is_named_and_not_those_that_wait_for_it(serve):
    server = serve("-tp", 4, *QUICK_TO_JUDGE, "--inject-fault", "hang-on-token=300", model=LLAMA)
    assert server.post("/v1/completions", prompt=[5, 300], max_tokens=1).status_code == 400
    assert set(faults(server, 2)) == {(0, 3, "hang")}


def test_another_host_keeps_its_weights_and_kv_when_the_front_is_replaced(serve, tmp_path):
    gate, port = Gate(tmp_path), free_port()
    flags = ["-pp", 2, "--nnodes", 2, "--master-port", port, "--enable-prompt-tokens-details"]
    with second_host(port, gate) as host:
        server = serve(*flags, model=LLAMA, env=SECRET, gate=gate)
        calm, keepers = outcome(start(server, 40)), psutil.Process(host.pid).children()
        server.complete([7] * 40)
        with held_open(server, 40) as streams:
            server.kill_front(*streams)
            assert "keeps its weights" in server.reload().stdout
        assert outcome(streams) == calm
        assert psutil.Process(host.pid).children() == keepers
        assert server.complete([7] * 40)["usage"]["prompt_tokens_details"]["cached_tokens"] == 32
        server.stop()
        assert host.wait(60) == 0


def test_requests_move_on_from_a_lost_host_which_may_return_at_any_time(serve, tmp_path):
    gate = Gate(tmp_path)
    port = free_port()
    flags = ["-dp", 2, "--nnodes", 2, "--master-port", port, "--recovery-timeout", 2 * PATIENCE]
    with second_host(port, gate) as host:
        server = serve(*flags, *QUICK_TO_JUDGE, model=LLAMA, env=SECRET, gate=gate)
        calm = outcome(start(server))
        with held_open(server) as streams:
            _keeper, worker = psutil.Process(host.pid).children(recursive=True)
            host.kill()
            wait_until(lambda: not is_alive(worker), "its worker has gone with it")
        assert outcome(streams) == calm
    time.sleep(2 * PATIENCE)  # Past the recovery timeout.
    assert (server.restarts(), server.status("/ready")) == (1, 200)

    with second_host(port, gate):
        assert faults(server, 1) == [(1, 0, "keeper_lost")]
        served = server.metric("vllm:generation_tokens_total", engine="1")
        assert outcome(start(server)) == calm
        assert server.metric("vllm:generation_tokens_total", engine="1") > served


def test_a_replica_that_cannot_restart_holds_nothing_up_and_may_return_at_any_time(serve, tmp_path):
    for name in ("relight", "relight-front", "relight-keeper", "relight-worker"):
        shutil.copy(RELIGHT.with_name(name), tmp_path)
    flags = ["-dp", 2, "--enable-lora", "--recovery-timeout", 2 * PATIENCE]
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": 1}
    server = serve(*flags, model=LLAMA, env=env, program=tmp_path / "relight")
    calm = outcome(start(server))
    with held_open(server) as streams:
        (tmp_path / "relight-worker").chmod(0o644)
        server.workers()[1].kill()
    assert outcome(streams) == calm
    time.sleep(3 * PATIENCE)  # Past the recovery timeout.
    assert server.metric("relight:serving") == 1

    adapter = {"lora_name": "a", "lora_path": str(LLAMA.with_name("tiny-lora-a"))}
    assert server.post("/v1/load_lora_adapter", **adapter).status_code == 200
    adapted = server.complete(PROMPT, model="a", logprobs=0)["choices"]

    (tmp_path / "relight-worker").chmod(0o755)
    wait_until(lambda: server.metric("relight:serving") == 2, "the replica returns")
    served = server.metric("vllm:generation_tokens_total", engine="1")
    for salt in "xy":  # Replicas take turns.
        assert server.complete(PROMPT, model="a", logprobs=0, cache_salt=salt)["choices"] == adapted
    assert server.metric("vllm:generation_tokens_total", engine="1") > served


def test_an_impossible_split_lists_the_sizes_that_work():
    assert "The sizes that work are 1, 2, 4." in refusal("-tp", 3, model=LLAMA)
    assert "Sizes from 1 to 2 work." in refusal("-pp", 3, model=LLAMA)


def test_one_host_opens_no_port_but_the_servers(serve):
    server = serve("-tp", 2, "-pp", 2, model=LLAMA)
    server.complete(PROMPT)
    assert listening_addresses(server) == [("127.0.0.1", server.port)]


@pytest.mark.parametrize("layout", ["-tp", "-pp"])
def test_two_hosts_give_the_bits_of_one_and_survive_a_remote_rank(serve, layout):
    calm = outcome(start(serve(layout, 2, model=LLAMA)))
    port = free_port()
    flags = [layout, 2, "--nnodes", 2, "--master-port", port]
    server = serve(*flags, model=LLAMA, env=SECRET, wait=False)

    stranger = relight(*host_flags(port), env={"RELIGHT_CLUSTER_SECRET": "open barley"})
    assert (stranger.returncode, "different secrets" in stranger.stderr) == (2, True)
    with second_host(port, server.gate) as host:
        with held_open(server.ready()) as streams:
            _keeper, worker = psutil.Process(host.pid).children(recursive=True)
            worker.kill()
        assert outcome(streams) == calm
        assert faults(server, 1) == [(0, 1, "killed")]
        assert all(ipaddress.ip_address(ip).is_loopback for ip, _ in listening_addresses(server))

        server.stop()
        wait_until(lambda: host.poll() is not None, "the host is dismissed")
        assert host.returncode == 0
