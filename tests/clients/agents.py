"""Codex, Claude Code and opencode, unmodified and set up as docs/agents.md says, against a model
with a script. `make test-agents` installs them, and runs this in a network namespace that has
nothing but loopback. RELIGHT_AGENTS names the folder that they are installed in (build/agents).
"""

import json
import os
import platform
import socket
import subprocess
from pathlib import Path

import pytest
import scripted_model
from harness import PATIENCE, ROOT, Server
from scripted_model import call, reply

PACKAGES = Path(os.environ.get("RELIGHT_AGENTS", ROOT / "build/agents")).absolute() / "node_modules"
SYSTEM = "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"
KEY = "a-test-key"
QUESTION, NOTE, ANSWER = "What is in note.txt?", "periwinkle", "It names a colour."
THANKS, WELCOME = "Much obliged.", "You are welcome."


@pytest.fixture(autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("The agents could reach other hosts: run `make test-agents`.", pytrace=False)


class Agent:
    """A program with a home and a project of its own, and none of this process's variables."""

    def __init__(self, home):
        self.home = home
        self.project = home / "project"
        self.project.mkdir(parents=True)
        (self.project / "note.txt").write_text(f"{NOTE}\n")
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "RELIGHT_API_KEY": KEY}

    def configure(self, name, text):
        (self.home / name).parent.mkdir(parents=True)
        (self.home / name).write_text(text)

    def run(self, *command):
        result = subprocess.run(
            command,
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120 * PATIENCE,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()


class Codex(Agent):
    def connect(self, url, model="scripted"):
        self.configure(
            ".codex/config.toml",
            f"""
            model = "{model}"
            model_provider = "relight"
            model_context_window = 131072
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false

            [model_providers.relight]
            name = "Relight"
            base_url = "{url}/v1"
            env_key = "RELIGHT_API_KEY"
            """,
        )

    def say(self, text, again=False):
        command = [PACKAGES / ".bin/codex", "exec", "--skip-git-repo-check"]
        return self.run(*command, *["resume", "--last"] * again, text)


class ClaudeCode(Agent):
    def connect(self, url):
        self.env |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_MODEL": "scripted",
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "131072",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }
        for size in ("HAIKU", "SONNET", "OPUS"):
            self.env[f"ANTHROPIC_DEFAULT_{size}_MODEL"] = "scripted"

    def say(self, text, again=False):
        program = PACKAGES / f"@anthropic-ai/claude-code-{SYSTEM}/claude"
        return self.run(program, "--print", *["--continue"] * again, text)


class Opencode(Agent):
    def connect(self, url):
        for what in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            self.env[f"OPENCODE_DISABLE_{what}"] = "1"
        self.env["npm_config_offline"] = "true"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "{env:RELIGHT_API_KEY}"},
            "models": {"scripted": {"limit": {"context": 131072, "output": 8192}}},
        }
        config = {"model": "relight/scripted", "provider": {"relight": provider}}
        config |= {"enabled_providers": ["relight"], "share": "disabled"}
        self.configure(".config/opencode/opencode.json", json.dumps(config))

    def say(self, text, again=False):
        program = PACKAGES / f"opencode-{SYSTEM}/bin/opencode"
        return self.run(program, "run", *["--continue"] * again, text)


def serve(folder, script, *flags):
    folder.mkdir()
    model = scripted_model.write(folder, script)
    return Server(*scripted_model.FLAGS, "--api-key", KEY, *flags, model=model)


def assert_no_refusal(server):
    requests = [line for line in server.log().splitlines() if '"POST ' in line]
    assert requests
    assert [line for line in requests if '" 200 ' not in line] == []


@pytest.mark.parametrize(
    ("kind", "reading"),
    [
        (Codex, call("exec_command", cmd="cat note.txt")),
        (ClaudeCode, call("Read", file_path="note.txt")),
        (Opencode, call("read", filePath="note.txt")),
    ],
    ids=["codex", "claude_code", "opencode"],
)
def test_two_turns_with_a_tool_call_and_a_killed_worker(tmp_path, kind, reading):
    script = {
        QUESTION: reply("I should look.", reading),
        NOTE: reply("That was easy.", ANSWER),
        THANKS: reply("How polite.", WELCOME),
    }
    agent = kind(tmp_path / "home")
    with serve(tmp_path / "model", script) as server:
        agent.connect(server.url)
        assert agent.say(QUESTION) == ANSWER
        server.kill_worker()

        counters = ("vllm:prompt_tokens_total", "vllm:prompt_tokens_cached_total")
        before = [server.metric(name) for name in counters]
        assert agent.say(THANKS, again=True) == WELCOME
        prompt, cached = (server.metric(n) - b for n, b in zip(counters, before, strict=True))
        print(f"The second turn found {cached:.0f} of {prompt:.0f} tokens in the cache.")
        assert cached > prompt - 500 > 10_000
        assert_no_refusal(server)


def test_claude_code_finds_a_deferred_tool(tmp_path):
    script = {
        QUESTION: reply("I need a tool.", call("ToolSearch", query="select:NotebookEdit")),
        "notebook_path": reply("Now I see its schema.", ANSWER),
    }
    agent = ClaudeCode(tmp_path / "home")
    with serve(tmp_path / "model", script) as server:
        agent.connect(server.url)
        assert agent.say(QUESTION) == ANSWER
        assert_no_refusal(server)


def test_codex_finds_a_namespaced_tool_and_calls_a_custom_one(tmp_path):
    """It offers both only to a model whose name it knows."""
    patch = "*** Begin Patch\n*** Add File: new.txt\n+teal\n*** End Patch"
    script = {
        QUESTION: reply("I need a tool.", call("tool_search", query="get the current goal")),
        "goals__get_goal": reply("There it is.", call("goals__get_goal")),
        "remainingTokens": reply("Now for a patch.", call("apply_patch", input=patch)),
        "A new.txt": reply("That was easy.", ANSWER),
    }
    agent = Codex(tmp_path / "home")
    with serve(tmp_path / "model", script, "--served-model-name", "gpt-5.5") as server:
        agent.connect(server.url, "gpt-5.5")
        command = [PACKAGES / ".bin/codex", "exec", "--skip-git-repo-check"]
        assert agent.run(*command, "--sandbox", "workspace-write", QUESTION) == ANSWER
        assert (agent.project / "new.txt").read_text() == "teal\n"
        assert_no_refusal(server)
