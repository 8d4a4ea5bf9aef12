"""Reloads, and several models in one server."""

import json
import shutil
import signal
import ssl

import httpx
import pytest
from certificates import certificate
from harness import RELIGHT, ROOT, Server, is_alive, refusal, relight, wait_until
from test_pinning import save_over
from tiny_model import TINY

FIXTURES = ROOT / "tests/fixtures"
STORY = {"prompt": [5, 6, 7], "max_tokens": 60, "ignore_eos": True, "logprobs": 0, "temperature": 0}
CHAT = {"model": str(TINY), "served-model-name": "chat"}
OTHER = {"model": str(FIXTURES / "qwen2"), "served-model-name": "other", "max-model-len": 64}


class Configured(Server):
    """A server whose flags are all in a file."""

    def __init__(self, folder, flags, **options):
        self.config = folder / "serve.yaml"
        self.config.write_text(json.dumps(flags))
        super().__init__("--config", self.config, model=None, **options)

    def reload_with(self, flags):
        self.config.write_text(json.dumps(flags))
        return self.reload()

    def story(self, **body):
        return self.stream(**STORY | body).finished().logprobs()

    def names(self, **headers):
        return [card["id"] for card in self.http.get("/v1/models", headers=headers).json()["data"]]


def test_new_keys_keep_the_streams_the_weights_and_a_teams_debt(tmp_path):
    poor = {"poor": {"keys": ["thin"], "tokens_per_minute": 1}}
    options = {"client": {"headers": {"x-api-key": "old"}}}
    with Configured(tmp_path, CHAT | {"api-key": "old", "teams": poor}, **options) as server:

        def status_for(key):
            return server.http.post(
                "/v1/completions", json=STORY, headers={"x-api-key": key}
            ).status_code

        calm, keepers, (front,) = server.story(), server.keepers(), server.fronts()
        assert status_for("thin") == 200
        with server.held():
            stream = server.stream(**STORY).started(10)
            server.config.write_text(json.dumps(CHAT | {"api-key": "new", "teams": poor}))
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: server.status("/v1/models") == 401, "the old key is refused")
            wait_until(lambda: not is_alive(front), "the front is replaced")
            assert stream.is_open
        assert stream.finished().logprobs() == calm
        assert [status_for(key) for key in ("old", "new", "thin")] == [401, 200, 429]
        assert "open to all" in server.reload_with(CHAT).stderr
        assert server.keepers() == keepers
        assert server.metric("relight:tenant_requests_total", tenant="poor") == 1
        assert server.front_restarts() == 0
        assert server.metric("relight:reloads_total", outcome="done") == 1


def test_a_bad_reload_says_why_and_changes_nothing(tmp_path):
    with Configured(tmp_path, CHAT) as server:
        calm, processes = server.story(), server.descendants()
        for flags, cause in [
            (CHAT | {"max-num-seqs": "plenty"}, "plenty"),
            (CHAT | {"api-key": ""}, "API key is empty"),
            (CHAT | {"uds": str(tmp_path / "s")}, "takes a restart"),
            (CHAT | {"model": str(tmp_path)}, "config.json"),
            (CHAT | {"api-key": "k", "kv-cache-memory-bytes": "900T"}, "beside its old weights"),
            (
                {"api-key": "k", "models": [CHAT, OTHER | {"max-model-len": "9M"}]},
                "'other' did not",
            ),
        ]:
            result = server.reload_with(flags)
            assert result.returncode == 1
            assert cause in result.stderr
            assert cause in server.http.get("/status").json()["reload"]["detail"]
        assert server.story() == calm
        wait_until(lambda: server.descendants() == processes, "all is as it was")


def test_a_reload_waits_for_start_up_and_needs_a_server(tmp_path):
    with Configured(tmp_path, CHAT | {"api-key": "k"}, wait=False) as server:
        wait_until(lambda: server.status("/health"), "it listens")
        assert "keeps its weights" in server.reload().stdout
    assert relight("reload", server.process.pid).returncode == 2


def test_open_streams_finish_on_the_old_weights_even_if_their_front_dies(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": 1, "VLLM_ENABLE_RESPONSES_API_STORE": 1}
    flags = CHAT | {"model": str(model), "enable-lora": True}
    with Configured(tmp_path, flags, env=env) as server:
        adapter = {"lora_name": "a", "lora_path": str(FIXTURES / "tiny-lora-a")}
        assert server.post("/v1/load_lora_adapter", **adapter).is_success
        calm, stored = server.story(), server.ok("/v1/responses", input="Hi", max_output_tokens=2)
        save_over(model)
        with server.held():
            stream = server.stream(**STORY).started(10)
            assert "'chat' was loaded anew" in server.reload().stdout
            assert len(server.keepers()) == 2
            assert server.metric("vllm:num_requests_running") == 1
            server.kill_front(stream)
        assert stream.finished().logprobs() == calm
        assert server.story() != calm
        assert server.names() == ["chat", "a"]
        assert server.http.get(f"/v1/responses/{stored['id']}").json() == stored
        wait_until(lambda: len(server.descendants()) == 3, "the old weights are freed")
        assert server.metric("vllm:generation_tokens_total") >= 3 * 60 + 2


def test_an_upgrade_follows_a_link_and_one_that_cannot_start_is_refused(tmp_path):
    def release(name):
        (folder := tmp_path / name).mkdir()
        shutil.copy(RELIGHT, folder)
        for program in RELIGHT.parent.glob("relight-*"):
            (folder / program.name).symlink_to(program)
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(folder)
        return folder

    release("one")
    with Configured(tmp_path, CHAT, program=tmp_path / "current/relight") as server:
        calm = server.story()
        with server.held():
            stream = server.stream(**STORY).started(10)
            front = release("broken") / "relight-front"
            front.unlink()
            front.symlink_to(shutil.which("false"))
            assert "does not start" in server.reload().stderr
            second = release("two")
            shutil.rmtree(tmp_path / "one")
            assert server.reload().returncode == 0
        assert stream.finished().logprobs() == server.story() == calm
        wait_until(lambda: len(server.descendants()) == 3, "the old programs have ended")
        assert all(each.cmdline()[0].startswith(str(second)) for each in server.descendants())


def test_a_new_certificate_serves_new_connections(tmp_path):
    (key, cert), (new_key, new_cert) = (certificate(tmp_path, name) for name in ("old", "new"))
    flags = CHAT | {"ssl-keyfile": str(key), "ssl-certfile": str(cert)}
    trust = {"verify": ssl.create_default_context(cafile=cert)}
    with Configured(tmp_path, flags, client=trust, wait=False) as server:
        server.http.base_url = url = f"https://127.0.0.1:{server.port}"
        with server.ready().held():
            stream = server.stream(**STORY).started()
            new_key.replace(key)
            shutil.copy(new_cert, cert)
            assert server.reload().returncode == 0
        stream.finished()
        new_trust = ssl.create_default_context(cafile=new_cert)
        assert httpx.get(f"{url}/health", verify=new_trust, trust_env=False).is_success


def test_models_share_a_port_and_a_teams_limit_but_not_their_faults(tmp_path):
    teams = {
        "all": {"keys": ["k"]},
        "few": {"keys": ["f"], "models": ["other"]},
        "poor": {"keys": ["p"], "tokens_per_minute": 1},
    }
    flags = {"teams": teams, "max-model-len": 256}
    options = {"client": {"headers": {"x-api-key": "k"}}}
    with Configured(tmp_path, flags | {"models": [CHAT]}, **options) as server:
        calm = server.story()
        assert "'other' was added" in server.reload_with(flags | {"models": [CHAT, OTHER]}).stdout
        assert (server.names(), server.names(**{"x-api-key": "f"})) == (
            ["chat", "other"],
            ["other"],
        )
        statuses = [
            server.post("/v1/completions", model=name, prompt=[5] * 100).status_code
            for name in ("chat", "other", "none")
        ]
        assert statuses == [200, 400, 404]
        poor = [
            server.http.post(
                "/v1/completions", json=STORY | {"model": name}, headers={"x-api-key": "p"}
            )
            for name in ("chat", "other")
        ]
        assert [reply.status_code for reply in poor] == [200, 429]
        assert server.http.get("/v1/models/other").json()["max_model_len"] == 64
        status = server.http.get("/status", params={"model": "other"}).json()
        assert [status["model"], *(each["model"] for each in status["models"])] == [
            "other",
            "chat",
            "other",
        ]

        other = server.story(model="other")
        with server.held():
            stream = server.stream(**STORY, model="other")
            server.kill_front(
                stream, index=[p.pid for p in server.fronts()].index(status["front_pid"])
            )
            assert [server.front_restarts(model_name=name) for name in ("chat", "other")] == [0, 1]
            assert "'other' was removed" in server.reload_with(flags | {"models": [CHAT]}).stdout
        assert stream.finished().logprobs() == other != calm
        assert server.names() == ["chat"]
        assert server.story() == calm
        wait_until(lambda: len(server.descendants()) == 3, "its processes have ended")


def test_a_model_that_is_given_up_takes_no_other_with_it_and_a_reload_brings_it_back(tmp_path):
    doomed = OTHER | {"inject-fault": "crash-always-after-step=1", "recovery-timeout": 0.3}
    with Configured(tmp_path, {"models": [doomed, CHAT]}) as server:
        assert server.post("/v1/completions", **STORY).status_code == 503
        wait_until(lambda: "is given up until a reload" in server.log(), "the edge knows")
        health = server.http.get("/ready")
        assert health.is_success and health.json()["detail"] == "The model 'other' is given up."
        assert server.story(model="chat")
        assert server.reload_with({"models": [OTHER, CHAT]}).returncode == 0
        assert server.story(model="other")


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ([CHAT, OTHER | {"served-model-name": "chat"}], "serve the name 'chat'"),
        ([CHAT | {"api_key": "k"}], "api_key in entry 1 of models is for the whole server"),
        ([CHAT, OTHER | {"max-num-seqs": "plenty"}], "max-num-seqs in entry 2 of models"),
        ([{"served-model-name": "m"}], "must be a list"),
        ([CHAT, OTHER | {"max-model-len": "9M"}], "--max-model-len"),
    ],
)
def test_a_bad_list_stops_start_up(models, cause):
    assert cause in refusal(model=f"--models={json.dumps(models)}")
