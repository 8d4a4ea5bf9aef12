"""What started is what runs, whatever becomes of it on disk."""

import json
import mmap
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import psutil
import pytest
from harness import RELIGHT, ROOT, free_port, is_alive, refusal, relight, wait_until
from long_streams import LLAMA, held_open, outcome, start
from second_host import SECRET, host_flags, second_host

FIXTURES = ROOT / "tests/fixtures"
WEIGHTS = "model.safetensors"
CHILDREN = ("relight-front", "relight-keeper", "relight-worker")
RUNTIME_ADAPTERS = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": 1}


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(LLAMA, tmp_path / "model")


def read_tensors(file):
    """The header, and the data."""
    raw = file.read_bytes()
    (length,) = struct.unpack_from("<Q", raw)
    header = json.loads(raw[8 : 8 + length])
    header.pop("__metadata__", None)
    return header, raw[8 + length :]


def fine_tuned(file):
    """The file's bytes with one matrix changed, as after merging an adapter."""
    header, data = read_tensors(file)
    raw = bytearray(file.read_bytes())
    matrix = next(entry for name, entry in header.items() if "down_proj" in name)
    begin, end = (len(raw) - len(data) + offset for offset in matrix["data_offsets"])
    raw[begin:end] = raw[begin + 4 : end] + raw[begin : begin + 4]
    return bytes(raw)


def save_over(model):
    (model / "new").write_bytes(fine_tuned(model / WEIGHTS))
    (model / "new").replace(model / WEIGHTS)


def put_another_model(model):
    shutil.rmtree(model)
    shutil.copytree(FIXTURES / "qwen2", model)


def edit_config_and_touch_weights(model):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    (model / WEIGHTS).touch()


def overwrite_and_restore_times(model):
    file = model / WEIGHTS
    before, raw = file.stat(), fine_tuned(file)
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
        mapped[:] = raw
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(model):
    os.truncate(model / WEIGHTS, 0)


@pytest.mark.parametrize(
    "change", [shutil.rmtree, save_over, put_another_model, edit_config_and_touch_weights]
)
def test_a_new_worker_front_and_keeper_need_no_path(serve, model, change):
    server = serve(model=model)
    calm = outcome(start(server, 40))
    change(model)
    for kill in (server.kill_worker, server.kill_front, server.kill_keeper):
        with held_open(server, 40) as streams:
            kill(*streams)
        assert outcome(streams) == calm
    assert server.restarts() == 2


@pytest.mark.parametrize("change", [overwrite_and_restore_times, truncate])
def test_weights_changed_in_place_fail_only_when_they_must_be_read(serve, model, change):
    server = serve("-dp", 2, model=model)
    calm = outcome(start(server, 40))
    change(model)
    with held_open(server, 40) as streams:
        server.kill_worker(*streams)
    assert outcome(streams) == calm
    wait_until(lambda: server.metric("relight:serving") == 2, "both replicas serve")

    with held_open(server, 40) as streams:
        server.keepers()[0].kill()
        assert server.exited() == 1
    for stream, (tokens, _) in zip(streams, calm, strict=True):
        assert stream.ended().error["code"] == 503
        assert f"{WEIGHTS} has been overwritten" in stream.error["message"]
        assert stream.token_ids() == tokens[: len(stream.token_ids())]


def test_the_values_that_every_worker_reads_are_copies(serve, tmp_path):
    """This checkpoint's order of columns is in its tensors."""
    model = shutil.copytree(FIXTURES / "ct-w4a16-reordered-experts", tmp_path / "model")
    server = serve(model=model)
    calm = server.complete([5, 6, 7], logprobs=0)["choices"]
    truncate(model)
    server.kill_worker()
    assert server.complete([5, 6, 7], logprobs=0)["choices"] == calm


def adapted(server):
    answers = [server.complete([5, 6, 7], model=name, logprobs=0)["choices"] for name in "ab"]
    assert answers[0] != answers[1]
    return answers


def serve_with_adapters(serve, folder, *flags, env=None, **options):
    """`a` is loaded at start-up. The caller loads `b`."""
    for name in "ab":
        shutil.copytree(FIXTURES / f"tiny-lora-{name}", folder / name)
    adapters = ["--enable-lora", "--lora-modules", f"a={folder / 'a'}"]
    return serve(*adapters, *flags, env=RUNTIME_ADAPTERS | (env or {}), **options)


def load_b_and_spoil_both(server, folder):
    assert server.post(
        "/v1/load_lora_adapter", lora_name="b", lora_path=str(folder / "b")
    ).is_success
    shutil.rmtree(folder / "a")
    os.truncate(folder / "b/adapter_model.safetensors", 0)


def copied_folders(pid):
    links = (os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())
    return sum("memfd:relight-files" in link for link in links)


def test_adapters_outlast_their_files_and_are_freed_when_unloaded(serve, tmp_path):
    server = serve_with_adapters(serve, tmp_path, model=LLAMA)
    before = copied_folders(server.process.pid)
    load_b_and_spoil_both(server, tmp_path)
    calm = adapted(server)
    server.kill_front()
    server.kill_keeper()
    assert adapted(server) == calm

    assert server.post("/v1/unload_lora_adapter", lora_name="b").is_success
    wait_until(lambda: copied_folders(server.process.pid) == before, "its copy is freed")


def test_another_host_keeps_its_own_files_and_adapters(serve, model, tmp_path):
    port = free_port()
    flags = ["-pp", 2, "--nnodes", 2, "--master-port", port]
    server = serve_with_adapters(serve, tmp_path, *flags, model=LLAMA, env=SECRET, wait=False)
    with second_host(port, server.gate, model) as host:
        load_b_and_spoil_both(server.ready(), tmp_path)
        calm = adapted(server)
        put_another_model(model)
        keeper, worker = psutil.Process(host.pid).children(recursive=True)
        keeper.kill()
        wait_until(lambda: not is_alive(worker), "its worker has gone with it")
        assert adapted(server) == calm

        assert server.post("/v1/unload_lora_adapter", lora_name="b").is_success
        wait_until(lambda: copied_folders(host.pid) == 2, "the host keeps only the model and a")


def test_a_host_with_other_weights_is_refused(serve, model):
    save_over(model)
    port = free_port()
    server = serve(
        "-pp", 2, "--nnodes", 2, "--master-port", port, model=LLAMA, env=SECRET, wait=False
    )
    relight(*host_flags(port, model), env=SECRET)
    assert server.exited() == 2
    assert f"{model / WEIGHTS} on this host is not the file" in server.log()


def test_an_upgrade_changes_no_replacement(serve, tmp_path):
    programs, libraries = tmp_path / "bin", tmp_path / "bin/../libs"
    programs.mkdir()
    libraries.mkdir()
    for name in ("relight", *CHILDREN):
        shutil.copy(RELIGHT.with_name(name), programs)
    # A wheel's programs find their libraries by such a path.
    needed = subprocess.check_output(["ldd", programs / "relight-worker"], text=True)
    library = Path(shutil.copy(re.search(r"=> (\S+/libcrypto\S+)", needed)[1], libraries))
    server = serve(model=LLAMA, program=programs / "relight", env={"LD_LIBRARY_PATH": libraries})
    calm = outcome(start(server, 40))

    (programs / "relight-keeper").unlink()
    (programs / "relight-front").unlink()
    for replaced in (programs / "relight-worker", library):
        replaced.unlink()
        replaced.write_text("Another build")
    with held_open(server, 40) as streams:
        server.kill_front(*streams)
        server.kill_keeper(*streams)
    assert outcome(streams) == calm
    names = {(each.name(), each.cmdline()[0]) for each in server.descendants()}
    assert names == {(name, str(programs / name)) for name in CHILDREN}


def split_into_shards(model, count):
    """One tensor in each of the first shards, and none in the rest."""
    header, data = read_tensors(model / WEIGHTS)
    tensors = {name: (entry, data[slice(*entry["data_offsets"])]) for name, entry in header.items()}
    (model / WEIGHTS).unlink()
    weight_map = {}
    for number in range(count):
        name, (entry, values) = tensors.popitem() if tensors else (f"none.{number}", (None, b""))
        part = {name: entry | {"data_offsets": [0, len(values)]}} if entry else {}
        text = json.dumps(part).encode()
        weight_map[name] = f"model-{count - number:05}.safetensors"
        (model / weight_map[name]).write_bytes(struct.pack("<Q", len(text)) + text + values)
    (model / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize(("limits", "holds_all"), [("128:2048", True), ("256:256", False)])
def test_hundreds_of_shards_fit_the_limit_of_open_files(serve, model, limits, holds_all):
    split_into_shards(model, 400)
    server = serve("-tp", 2, model=model, prefix=["prlimit", f"--nofile={limits}"])
    calm = server.complete([5, 6, 7], logprobs=0)["choices"]
    assert ("Raise `ulimit -n`" in server.log()) != holds_all
    if holds_all:
        shutil.rmtree(model)
    server.kill_front()
    server.kill_keeper()
    assert server.complete([5, 6, 7], logprobs=0)["choices"] == calm


def test_a_pipe_in_place_of_a_file_is_refused_and_not_waited_for(model):
    (model / WEIGHTS).unlink()
    os.mkfifo(model / WEIGHTS)
    assert f"{WEIGHTS} is not a file" in refusal(model=model)
