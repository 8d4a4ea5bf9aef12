"""Runs the real programs, and watches them from outside as a client or an operator would.

RELIGHT_BIN names the folder of the programs (build/bin). RELIGHT_TEST_PATIENCE multiplies every
deadline, for builds with sanitizers.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
RELIGHT = Path(os.environ.get("RELIGHT_BIN", ROOT / "build/bin")).absolute() / "relight"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = float(os.environ.get("RELIGHT_TEST_PATIENCE", "1"))
SANITIZER_REPORTS = ("AddressSanitizer", "LeakSanitizer", "ThreadSanitizer", "runtime error:")
# Tests crash workers on purpose, and a sanitizer would turn the signal into a report.
for options in ("ASAN_OPTIONS", "TSAN_OPTIONS"):
    os.environ.setdefault(options, "handle_segv=0")


def wait_until(condition, what, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting until {what}."
        time.sleep(0.01)
    return value


def concurrently(function, items):
    """Like a list of `map`, with a thread for each item."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def parent_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.ppid()
    return None


def environment(changes=None):
    """This process's, without settings that would change a server. A value of None unsets."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("VLLM_", "OTEL_"))}
    return {k: str(v) for k, v in (inherited | (changes or {})).items() if v is not None}


def relight(*arguments, env=None, stdin="", seconds=120):
    """Runs a command to its end, and returns its CompletedProcess."""
    result = subprocess.run(
        [RELIGHT, *map(str, arguments)],
        env=environment(env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=seconds * PATIENCE,
        check=False,
    )
    assert not any(report in result.stderr for report in SANITIZER_REPORTS), result.stderr
    return result


def refusal(*flags, model=SMOL, env=None):
    """The last line that a server logs when it refuses to start."""
    result = relight("serve", model, "--host", "127.0.0.1", "--port", 0, *flags, env=env)
    assert result.returncode > 0, result.stderr
    return result.stderr.splitlines()[-1]


class Gate:
    """Decides when workers run steps, so that a fault lands inside a request on any machine.

    It governs every worker that starts with `env`. See src/worker/loop/step_gate.h.
    """

    def __init__(self, folder):
        self._path = Path(folder) / "gate"
        os.mkfifo(self._path)
        self.env = {"RELIGHT_STEP_GATE": str(self._path)}
        self._fifo = None

    @property
    def is_held(self):
        return self._fifo is not None

    @contextlib.contextmanager
    def held(self):
        """Inside, the only steps that run are those that `run_until` lets through."""
        assert not self.is_held, "The gate is held already."
        with self._path.open("r+b", buffering=0) as self._fifo:
            try:
                yield self
            finally:
                self._fifo = None

    def run_until(self, condition, what, progress=lambda: None, steps=1):
        """Like `wait_until`. If the gate is held, it lets `steps` through at a time until then.

        A step's effect may be slow to show, so they get rarer while `progress()` stays the same.
        """
        seen, pause, due = progress(), 0.005, 0

        def attempt():
            nonlocal seen, pause, due
            if (value := condition()) or not self.is_held:
                return value
            if (latest := progress()) != seen:
                seen, pause, due = latest, 0.005, 0
            if time.monotonic() >= due and not select.select([self._fifo], [], [], 0)[0]:
                self._fifo.write(bytes(steps))
                pause = min(1.5 * pause, 0.25 * PATIENCE)
                due = time.monotonic() + pause
            return value

        return wait_until(attempt, what)


class Stream:
    """A streamed reply, which a thread reads as it comes."""

    def __init__(self, http, path, body, gate=None):
        self._run_until = gate.run_until if gate else lambda *wanted, **_: wait_until(*wanted)
        self.status = None
        self.chunks = []
        self.arrivals = []  # When each chunk came, by time.monotonic.
        self.comments = 0
        self.error = None  # The server's error object, or the client's exception.
        self.saw_done = False
        self._reader = threading.Thread(target=self._read, args=(http, path, body), daemon=True)
        self._reader.start()

    def _read(self, http, path, body):
        try:
            with http.stream("POST", path, json=body) as reply:
                self.status = reply.status_code
                if not reply.is_success:
                    self.error = json.loads(reply.read())["error"]
                    return
                unread = b""
                for piece in reply.iter_bytes():
                    *lines, unread = (unread + piece).split(b"\n")
                    for line in lines:
                        self._take(line)
        except (httpx.HTTPError, ValueError) as error:
            self.error = error

    def _take(self, line):
        if line.startswith(b":"):
            self.comments += 1
        elif line == b"data: [DONE]":
            self.saw_done = True
        elif line.startswith(b"data: "):
            chunk = json.loads(line.removeprefix(b"data: "))
            if chunk.get("error"):
                self.error = chunk["error"]
            else:
                self.arrivals.append(time.monotonic())
                self.chunks.append(chunk)

    @property
    def is_open(self):
        return self._reader.is_alive()

    def started(self, chunks=1):
        """Waits for that many chunks. A server that is held runs only the steps that they need."""
        wait_until(lambda: self.status or not self.is_open, "the request is accepted")
        self._run_until(
            lambda: len(self.chunks) >= chunks or not self.is_open,
            "the stream starts",
            progress=lambda: len(self.chunks),
        )
        assert len(self.chunks) >= chunks, f"The stream ended early: {self.error}"
        return self

    def ended(self):
        """Waits for the end, good or bad."""
        wait_until(lambda: not self.is_open, "the stream ends", 180)
        return self

    def finished(self):
        """Waits for the end, which must be a good one."""
        self.ended()
        assert (self.status, self.error, self.saw_done) == (200, None, True)
        return self

    def choices(self, index=0):
        return [c for chunk in self.chunks for c in chunk["choices"] if c["index"] == index]

    def text(self, index=0):
        parts = (
            c["delta"].get("content") if "delta" in c else c["text"] for c in self.choices(index)
        )
        return "".join(filter(None, parts))

    def token_ids(self, index=0):
        """Needs `return_token_ids`."""
        return [token for c in self.choices(index) for token in c.get("token_ids") or []]

    def logprobs(self, index=0):
        """Of a completion. Needs `logprobs`."""
        scored = (c["logprobs"] for c in self.choices(index) if c.get("logprobs"))
        return [logprob for part in scored for logprob in part["token_logprobs"]]

    def finish_reason(self, index=0):
        (reason,) = (c["finish_reason"] for c in self.choices(index) if c.get("finish_reason"))
        return reason


class Server:
    """`relight serve` on a free loopback port.

    `with Server(...) as server` waits until it is ready, unless `wait` is false. At the end it
    stops the server, and checks that no process is left and that no sanitizer complained.
    `prefix` is a command to run it under, and `client` has more arguments for httpx.Client.
    It makes a Gate of its own, unless it must share one with other hosts. With `output`, a file
    or a pipe, its log goes there. With `model=None`, the flags name the models.
    """

    def __init__(
        self,
        *flags,
        model=SMOL,
        env=None,
        wait=True,
        prefix=(),
        client=None,
        gate=None,
        program=RELIGHT,
        output=None,
        port=None,
    ):
        self.model = str(model)
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        defaults = {
            "base_url": self.url,
            "timeout": 180 * PATIENCE,
            "trust_env": False,
            "limits": httpx.Limits(max_connections=None, keepalive_expiry=2),
        }
        self.http = httpx.Client(**defaults | (client or {}))
        self._wait = wait
        self._descendants = set()
        self._folder = tempfile.TemporaryDirectory(prefix="relight-test-")
        self._log = Path(self._folder.name) / "server.log"
        self.gate = gate or Gate(self._folder.name)
        command = [*prefix, program, "serve", *([] if model is None else [model])]
        command += ["--host", "127.0.0.1", "--port", self.port]
        if PATIENCE > 1:
            command += ["--hang-timeout", 5 * PATIENCE, "--recovery-timeout", 60 * PATIENCE]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*map(str, command), *map(str, flags)],
                env=environment(self.gate.env | (env or {})),
                stdin=subprocess.DEVNULL,
                stdout=output or log,
                stderr=output or log,
            )

    def __enter__(self):
        try:
            return self.ready() if self._wait else self
        except BaseException:
            self.__exit__(AssertionError)
            raise

    def __exit__(self, failure=None, *_):
        self.descendants()
        try:
            if failure is None:
                self.stop()
        finally:
            self.process.kill()
            self.process.wait()
            for process in self._descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.http.close()
            self._final_log = self.log()
            self._folder.cleanup()
            print(self._final_log[-8000:])  # pytest shows it if the test fails.
        assert not any(report in self._final_log for report in SANITIZER_REPORTS)

    # Its life.

    def ready(self):
        # The first start may have to download the model.
        wait_until(
            lambda: self.process.poll() is not None or self.status("/ready") == 200,
            "it is ready",
            600,
        )
        assert self.process.poll() is None, f"The server exited:\n{self.log()[-2000:]}"
        self.descendants()
        return self

    def exited(self):
        """Waits for the server and then all its processes to end. Returns its exit status."""
        self.descendants()
        wait_until(lambda: self.process.poll() is not None, "the server exits")
        wait_until(lambda: not any(map(is_alive, self._descendants)), "no process is left", 10)
        return self.process.returncode

    def stop(self):
        """If it still runs, ends it as a deployment would."""
        was_running = self.process.poll() is None
        self.descendants()
        self.process.terminate()
        status = self.exited()
        assert not was_running or status in (0, -signal.SIGTERM, -signal.SIGKILL), self.log()

    # What an operator sees.

    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else self._final_log

    def status(self, path):
        """The status of a GET, or None if nothing answers."""
        with contextlib.suppress(httpx.TransportError):
            return self.http.get(path).status_code
        return None

    def metric(self, name, **labels):
        """The sum of the samples with that name and those labels. There must be one."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert values, f"There is no metric {name} with {labels}."
        return sum(values)

    def restarts(self, **labels):
        return self.metric("relight:worker_restarts_total", **labels)

    def front_restarts(self, **labels):
        return self.metric("relight:front_restarts_total", **labels)

    def reload(self):
        """The CompletedProcess of `relight reload`."""
        return relight("reload", self.process.pid)

    def open_requests(self):
        return self.http.get("/load").json()["server_load"]

    def idle(self):
        gauges = ("vllm:num_requests_running", "vllm:num_requests_waiting")
        wait_until(lambda: not any(map(self.metric, gauges)), "the server is idle")

    # Its processes, as psutil.Process.

    def descendants(self):
        found = []
        if self.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                found = psutil.Process(self.process.pid).children(recursive=True)
        self._descendants.update(found)
        # Process ids wrap around, so they only break ties.
        return sorted(filter(is_alive, found), key=lambda each: (each.create_time(), each.pid))

    def _named(self, prefix):
        named = []
        for process in self.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name().startswith(prefix):
                    named.append(process)
        return named

    def workers(self):
        """Oldest first."""
        return self._named("relight-worker")

    def keepers(self):
        return self._named("relight-keeper")

    def fronts(self):
        """Not the forks in which one tries a grammar."""
        return [p for p in self._named("relight-front") if parent_of(p) == self.process.pid]

    # Faults. Open the streams that one must strike inside `with server.held():`, and strike there.

    def held(self):
        return self.gate.held()

    def kill_worker(self, *streams, index=0, sig=signal.SIGKILL):
        """Signals a worker in the middle of these streams, and waits for the restart."""
        self._strike(lambda: self.workers()[index], streams, sig)

    def kill_keeper(self, *streams, sig=signal.SIGKILL):
        """Likewise."""
        self._strike(lambda: self.keepers()[0], streams, sig)

    def kill_front(self, *streams, index=0, sig=signal.SIGKILL):
        """Likewise, and waits until the next is ready."""
        self._strike(lambda: self.fronts()[index], streams, sig, self.front_restarts)
        wait_until(lambda: self.http.get("/health").json()["detail"] is None, "a front is ready")

    def _strike(self, find_victim, streams, sig, count=None):
        count = count or self.restarts
        assert self.gate.is_held or not streams, "This would race: use `with server.held():`."
        restarts = count()
        for stream in streams:
            stream.started()
        find_victim().send_signal(sig)
        assert all(s.is_open for s in streams), "A stream ended before its fault."
        self.gate.run_until(lambda: count() > restarts, "it is replaced")

    # Requests. None of them names a model unless the caller does.

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def ok(self, path, **body):
        """The JSON of a POST that must succeed."""
        reply = self.post(path, **body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def complete(self, prompt, **body):
        """Greedy and 16 tokens long, unless told otherwise."""
        return self.ok(
            "/v1/completions", **{"prompt": prompt, "temperature": 0, "max_tokens": 16} | body
        )

    def chat(self, content, **body):
        """Likewise. `content` is the user's message."""
        messages = [{"role": "user", "content": content}]
        return self.ok(
            "/v1/chat/completions",
            **{"messages": messages, "temperature": 0, "max_tokens": 16} | body,
        )

    def stream(self, path="/v1/completions", **body):
        return Stream(self.http, path, {"stream": True} | body, self.gate)
