"""The command line: help, chat, complete and collect-env."""

import json
import re

import pytest
from harness import ROOT, free_port, relight
from mock_http import MockServer, Reply


def events(*data):
    return Reply("".join(f"data: {each}\n\n" for each in data).encode())


class Parrot(MockServer):
    """Streams the last thing that it was told, in capitals."""

    reply = None  # Instead, if set.

    def answer(self, asked):
        if asked.path == "/v1/models":
            return Reply(b'{"data": [{"id": "first"}, {"id": "second"}]}')
        body = json.loads(asked.body)
        said = (body.get("prompt") or body["messages"][-1]["content"]).upper()
        chunks = ({"choices": [{"text": c, "delta": {"content": c}}]} for c in said)
        return self.reply or events(*map(json.dumps, chunks), "[DONE]")

    def run(self, command, *flags, **options):
        return relight(command, "--url", f"{self.url}/v1/", *flags, **options)


@pytest.fixture
def parrot():
    with Parrot() as parrot:
        yield parrot


def test_every_command_has_help():
    commands = re.findall(r"^  (\S+)", relight("--help").stdout, flags=re.MULTILINE)
    assert {"serve", "chat", "complete", "collect-env"} <= set(commands)
    for command in commands:
        result = relight(command, "--help")
        assert (result.returncode, f"relight {command}" in result.stdout) == (0, True), command


def test_version_and_mistakes():
    assert re.fullmatch(r"relight \d+\.\d+\.\d+\n", relight("--version").stdout)
    assert relight().returncode == 2
    typo = relight("serv")
    assert (typo.returncode, "Did you mean serve?" in typo.stderr) == (2, True)


def test_help_can_be_searched():
    found = relight("serve", "--help=max_model").stdout
    assert "--max-model-len" in found
    assert "--port" not in found


def test_the_page_of_flags_matches_the_table():
    page = relight("serve", "--help=markdown").stdout
    assert (ROOT / "docs/flags.md").read_text() == page, "Run `make docs`."


def test_chat_keeps_the_history(parrot):
    result = parrot.run("chat", "--system-prompt", "Be loud.", stdin="héllo\r\n\nbye")
    assert (result.returncode, result.stdout) == (0, "HÉLLO\nBYE\n")
    body = json.loads(parrot.asked[-1].body)
    assert body["model"] == "first"
    assert [(message["role"], message["content"]) for message in body["messages"]] == [
        ("system", "Be loud."),
        ("user", "héllo"),
        ("assistant", "HÉLLO"),
        ("user", "bye"),
    ]


def test_complete_sends_its_flags(parrot):
    flags = ("--model-name", "second", "--max-tokens", 3, "-q", "once")
    result = parrot.run("complete", *flags, env={"OPENAI_API_KEY": "key"}, stdin="unread")
    assert result.stdout == "ONCE\n"
    (asked,) = parrot.asked
    assert (asked.path, asked.headers["authorization"]) == ("/v1/completions", "Bearer key")
    expected = {"prompt": "once", "model": "second", "stream": True, "max_tokens": 3}
    assert json.loads(asked.body) == expected


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (Reply(b'{"error": {"message": "Too long."}}', 400), "answered 400: Too long."),
        (Reply(b"Bad Gateway", 502), "answered 502: Bad Gateway"),
        (events('{"error": {"message": "It broke."}}'), "The stream failed: It broke."),
        (events('{"choices": []}'), "The stream ended early."),
    ],
)
def test_a_servers_failure_is_reported(parrot, reply, complaint):
    parrot.reply = reply
    result = parrot.run("chat", "-q", "hello")
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


def test_a_server_that_is_not_there_is_named():
    url = f"http://127.0.0.1:{free_port()}/v1"
    result = relight("chat", "--url", url, "-q", "hello")
    assert (result.returncode, url in result.stderr) == (1, True)


def test_chat_and_complete_print_what_the_server_says(server):
    flags = ("--url", f"{server.url}/v1", "--max-tokens", 4, "-q", "The capital of France is")
    before = server.metric("vllm:request_success_total")
    for command in ("chat", "complete"):
        result = relight(command, *flags)
        assert (result.returncode, result.stdout.endswith("\n")) == (0, True), result.stderr
    server.idle()
    assert server.metric("vllm:request_success_total") == before + 2


def test_collect_env_hides_secrets():
    secrets = {"HF_TOKEN": "hush", "VLLM_API_KEY": "hush", "HF_ENDPOINT": "http://me:hush@mirror"}
    report = relight("collect-env", env=secrets | {"NCCL_DEBUG": "INFO", "OTHER": "hush"}).stdout
    assert "hush" not in report
    for fact in ("HF_TOKEN=(hidden)", "NCCL_DEBUG=INFO", "relight-keeper", "glibc", "GiB"):
        assert fact in report
