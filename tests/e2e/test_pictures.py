"""Pictures, through the real programs. Every URL here names the mock's own address and port."""

import base64
import json
import shutil
import threading

import anthropic
import openai
import pytest
from harness import ROOT, Server, concurrently, relight, wait_until
from mock_http import MockServer, Reply

FIXTURES = ROOT / "tests/fixtures"
PICTURES = FIXTURES / "pictures"
SEEING = sorted(path.parent.name for path in FIXTURES.glob("seeing-*/expected.json"))
QWEN = FIXTURES / "seeing-qwen3-vl"
CHAT = "/v1/chat/completions"
PLAIN = ("--dtype", "float32", "--reasoning-parser", "none", "--enable-prompt-tokens-details")
SCORED = {
    "temperature": 0,
    "max_tokens": 6,
    "ignore_eos": True,
    "logprobs": True,
    "return_token_ids": True,
    "allowed_token_ids": list(range(384)),
}


def encoded(name):
    return base64.b64encode((PICTURES / name).read_bytes()).decode()


def data_url(name):
    return f"data:image/png;base64,{encoded(name)}"


def picture(url):
    return {"type": "image_url", "image_url": {"url": url}}


def content(*parts):
    """Of texts, and of the names of files."""
    is_file = lambda part: part.endswith((".png", ".jpg"))  # noqa: E731
    return [picture(data_url(p)) if is_file(p) else {"type": "text", "text": p} for p in parts]


def said(parts):
    return [{"role": "user", "content": parts}]


def bits(reply):
    (choice,) = reply["choices"]
    return choice["token_ids"], [entry["logprob"] for entry in choice["logprobs"]["content"]]


def streamed_bits(stream):
    scored = [c["logprobs"]["content"] for c in stream.finished().choices() if c.get("logprobs")]
    return stream.token_ids(), [entry["logprob"] for part in scored for entry in part]


def tower_runs(server):
    return server.metric("relight:tower_runs_total")


def refusal_of(server, parts, **body):
    reply = server.post(CHAT, messages=said(parts), max_tokens=1, **body)
    assert reply.status_code == 400, reply.text
    return reply.json()["error"]["message"]


class PictureHost(MockServer):
    def __init__(self):
        super().__init__()
        self.release = threading.Event()

    def answer(self, asked):
        if asked.path == "/moved":
            return Reply(status=302, headers={"Location": "/wide.png"})
        if asked.path == "/slow":
            self.release.wait()
        return Reply((PICTURES / "wide.png").read_bytes())


@pytest.fixture(scope="module")
def qwen():
    flags = ["--allowed-media-domains", "127.0.0.1", "--allowed-local-media-path", PICTURES]
    flags += ["--limit-mm-per-prompt.image", 3, "--max-picture-bytes", 20000]
    env = {"VLLM_IMAGE_FETCH_TIMEOUT": 600}
    with Server(*PLAIN, *flags, "--served-model-name", "m", model=QWEN, env=env) as server:
        yield server
        assert server.restarts() == 0


@pytest.mark.parametrize("name", SEEING)
def test_answers_match_transformers_and_no_bit_depends_on_chunks_kills_or_hits(serve, name):
    calm = serve(*PLAIN, "--no-enable-prefix-caching", model=FIXTURES / name, wait=False)
    # A step has less than a view, and the workers have room for one view only.
    tight = ["--max-num-batched-tokens", 13, "--mm-processor-cache-gb", 0]
    busy = serve(*PLAIN, *tight, model=FIXTURES / name, wait=False)
    calm.ready()
    busy.ready()

    chats = json.loads((FIXTURES / name / "expected.json").read_text())["chats"]
    expected = []
    for chat in chats:
        reply = calm.chat(content(*chat["parts"]), **SCORED)
        assert reply["prompt_token_ids"] == chat["prompt"]
        assert bits(reply) == (chat["reply"], pytest.approx(chat["logprobs"], abs=1e-3))
        expected.append(bits(reply))

    with busy.held():
        asked = [said(content(*chat["parts"])) for chat in chats]
        streams = [busy.stream(CHAT, messages=messages, **SCORED) for messages in asked]
        busy.gate.run_until(lambda: tower_runs(busy) > 0, "a tower has begun")
        busy.kill_worker()
        steps = lambda: busy.metric("vllm:iteration_tokens_total_count")  # noqa: E731
        busy.gate.run_until(streams[1].token_ids, "a reply has begun", steps, steps=4)
        busy.kill_worker()
    assert [streamed_bits(stream) for stream in streams] == expected

    # The same prompt finds its KV, and one with another picture of that size does not.
    again = busy.chat(content(*chats[1]["parts"]), **SCORED)
    assert bits(again) == expected[1]
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > len(chats[1]["prompt"]) / 2
    for file in ("plain.png", "grey.png"):
        assert bits(busy.chat(content(file), **SCORED)) == bits(calm.chat(content(file), **SCORED))
    assert (calm.restarts(), busy.restarts()) == (0, 2)


@pytest.mark.parametrize(
    ("name", "flags"), [("seeing-qwen3-vl", ["-pp", 3]), ("seeing-gemma4", ["-pp", 1, "-tp", 2])]
)
def test_every_rank_that_reads_a_picture_has_it(serve, name, flags):
    server = serve(*PLAIN, *flags, model=FIXTURES / name)
    chat = json.loads((FIXTURES / name / "expected.json").read_text())["chats"][1]
    reply = server.chat(content(*chat["parts"]), **SCORED, prompt_logprobs=0)
    assert bits(reply) == (chat["reply"], pytest.approx(chat["logprobs"], abs=1e-3))


def test_a_tower_runs_once_for_a_picture_whatever_the_text_but_not_across_salts(qwen):
    before = tower_runs(qwen)
    texts = ["One", "Two", "Three"]
    concurrently(lambda text: qwen.chat(content(text, "palette.png"), n=2, temperature=1), texts)
    qwen.chat(content("Four", "palette.png", "palette.png"))
    wait_until(lambda: tower_runs(qwen) == before + 1, "one run is counted")
    qwen.chat(content("One", "palette.png"), cache_salt="other")
    wait_until(lambda: tower_runs(qwen) == before + 2, "a second run is counted")


def test_every_dialect_sees_the_same_picture(qwen):
    greedy = {"temperature": 0, "model": "m"}
    client = openai.OpenAI(base_url=f"{qwen.url}/v1", api_key="-", max_retries=0)
    chat = client.chat.completions.create(
        messages=said(content("wide.png", "Well?")), max_tokens=8, **greedy
    )
    expected = chat.choices[0].message.content, chat.usage.prompt_tokens
    assert (
        qwen.chat(content("tall.png", "Well?"), max_tokens=8)["choices"][0]["message"]["content"]
        != expected[0]
    )

    parts = [{"type": "input_image", "image_url": data_url("wide.png"), "detail": "auto"}]
    parts.append({"type": "input_text", "text": "Well?"})
    response = client.responses.create(input=said(parts), max_output_tokens=8, **greedy)
    assert (response.output_text, response.usage.input_tokens) == expected

    claude = anthropic.Anthropic(base_url=qwen.url, api_key="-", max_retries=0)
    source = {"type": "base64", "media_type": "image/png", "data": encoded("wide.png")}
    messages = said([{"type": "image", "source": source}, {"type": "text", "text": "Well?"}])
    message = claude.messages.create(
        messages=messages, max_tokens=8, model="m", extra_body={"temperature": 0}
    )
    assert message.content[0].text == expected[0]
    assert claude.messages.count_tokens(messages=messages, model="m").input_tokens == expected[1]
    assert qwen.ok("/tokenize", messages=said(content("wide.png", "Well?")))["count"] == expected[1]


def test_a_tool_may_return_a_picture(qwen):
    def by_messages(name):
        source = {"type": "base64", "media_type": "image/png", "data": encoded(name)}
        result = {
            "type": "tool_result",
            "tool_use_id": "c",
            "content": [{"type": "image", "source": source}],
        }
        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        messages = [*said("Look."), {"role": "assistant", "content": [call]}, *said([result])]
        return qwen.ok("/v1/messages", model="m", messages=messages, max_tokens=8, temperature=0)

    def by_responses(name):
        call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
        output = [{"type": "input_image", "image_url": data_url(name)}]
        items = [
            *said("Look."),
            call,
            {"type": "function_call_output", "call_id": "c", "output": output},
        ]
        return qwen.ok("/v1/responses", input=items, max_output_tokens=8, temperature=0)

    text = by_messages("wide.png")["content"][0]["text"]
    assert by_responses("wide.png")["output"][0]["content"][0]["text"] == text
    assert by_messages("tall.png")["content"][0]["text"] != text


def test_text_that_spells_a_pictures_token_stays_text(qwen):
    reply = qwen.chat(content("<|image_pad|>", "wide.png"), return_token_ids=True)
    alone = qwen.chat(content("wide.png"), return_token_ids=True)
    mark = json.loads((QWEN / "config.json").read_text())["image_token_id"]
    assert reply["prompt_token_ids"].count(mark) == alone["prompt_token_ids"].count(mark) > 0


def test_a_batch_takes_pictures(qwen, tmp_path):
    body = {"messages": said(content("wide.png", "Well?"))} | SCORED
    line = {"custom_id": "a", "method": "POST", "url": CHAT, "body": body}
    (tmp_path / "in.jsonl").write_text(json.dumps(line) + "\n")
    files = ["-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl"]
    assert relight("run-batch", *files, "--model", QWEN, *PLAIN).returncode == 0
    result = json.loads((tmp_path / "out.jsonl").read_text())
    assert bits(result["response"]["body"]) == bits(qwen.ok(CHAT, **body))


def test_fetched_pictures_and_files_are_those_of_data_urls(qwen):
    expected = bits(qwen.chat(content("wide.png"), **SCORED))
    with PictureHost() as host:
        for url in (f"{host.url}/moved", (PICTURES / "wide.png").as_uri()):
            assert bits(qwen.chat([picture(url)], **SCORED)) == expected

        # More hosts that do not answer than there are threads to prepare requests.
        slow = [
            qwen.stream(CHAT, messages=said([picture(f"{host.url}/slow")]), **SCORED)
            for _ in range(8)
        ]
        wait_until(lambda: len(host.asked) == 2 + len(slow), "all are being fetched")
        assert bits(qwen.chat(content("wide.png"), **SCORED)) == expected
        host.release.set()
        assert all(streamed_bits(stream) == expected for stream in slow)


def test_a_fetched_picture_survives_its_front_and_is_not_fetched_again(qwen):
    expected = bits(qwen.chat(content("wide.png"), **SCORED))
    with PictureHost() as host, qwen.held():
        stream = qwen.stream(CHAT, messages=said([picture(f"{host.url}/wide.png")]), **SCORED)
        qwen.kill_front(stream.started(2))
    assert streamed_bits(stream) == expected
    assert len(host.asked) == 1


def test_a_bad_picture_gets_a_400_that_says_which_and_why(qwen):
    def second(file):
        url = f"data:image/png;base64,{base64.b64encode(file).decode()}"
        message = refusal_of(qwen, [*content("wide.png"), picture(url)])
        assert message.startswith("Picture 2 of 2 in 'messages' cannot be used: ")
        return message

    gif = (PICTURES / "plain.gif").read_bytes()
    assert "not a PNG, JPEG, WebP or GIF" in second(b"%PDF-1.7")
    assert "broken" in second((PICTURES / "plain.jpg").read_bytes()[:-60])
    assert "--max-picture-bytes" in second(gif + bytes(20000))
    assert "65535 × 65535 pixels" in second(gif[:6] + b"\xff" * 4 + gif[10:])
    assert "to decode" in second(gif[:6] + b"\x00\x30" * 2 + gif[10:])
    assert "no file under" in refusal_of(qwen, [picture((QWEN / "config.json").as_uri())])
    assert "--limit-mm-per-prompt" in refusal_of(qwen, content(*["plain.png"] * 4))
    assert "no image_url.url" in refusal_of(qwen, [{"type": "image_url", "uuid": "a"}])
    assert "pictures take" in refusal_of(qwen, content("wide.png", "~" * 1000))
    assert "never truncated" in refusal_of(qwen, content("wide.png"), truncate_prompt_tokens=9)


def test_defaults_fetch_nothing_private_and_pictures_count_against_the_budget(serve):
    large = '{"min_pixels": 60000, "max_pixels": 64000}'
    flags = ["--mm-processor-kwargs", large, "--request-memory-bytes", "4M"]
    server = serve(*flags, "--hf-overrides", '{"max_position_embeddings": 8192}', model=QWEN)
    with PictureHost() as host:
        assert "not a public host" in refusal_of(server, [picture(f"{host.url}/wide.png")])
        assert host.asked == []
    local = picture((PICTURES / "wide.png").as_uri())
    assert "--allowed-local-media-path" in refusal_of(server, [local])
    assert "memory with its pictures" in refusal_of(server, content(*["plain.png"] * 7))
    server.chat(content("plain.png"), max_tokens=1)


def test_without_its_processor_or_tower_a_checkpoint_serves_text(serve, qwen, tmp_path):
    bare = shutil.copytree(QWEN, tmp_path / "bare")
    (bare / "preprocessor_config.json").unlink()
    servers = {
        "preprocessor_config.json": serve(*PLAIN, model=bare, wait=False),
        "--language-model-only": serve(*PLAIN, "--language-model-only", model=QWEN, wait=False),
    }
    for reason, server in servers.items():
        assert reason in refusal_of(server.ready(), content("wide.png"))
        assert bits(server.chat("Hello", **SCORED)) == bits(qwen.chat("Hello", **SCORED))


def test_a_crash_report_holds_no_pixel_and_is_replayed(serve, tmp_path):
    fault = ["--inject-fault", "crash-at-position=20"]
    flags = ["--max-num-batched-tokens", 8, "--crash-report-dir", tmp_path, *fault]
    server = serve(*flags, model=FIXTURES / "seeing-smolvlm")
    firsts = []
    for name in ("plain.png", "grey.png"):
        earlier = set(tmp_path.glob("*.json"))
        assert server.post(CHAT, messages=said(content(name)), cache_salt=name).status_code == 400
        firsts.append(min(set(tmp_path.glob("*.json")) - earlier))

    # Two pictures of one size leave the same account of their views.
    def views(report):
        rows = [row for step in json.loads(report.read_text())["steps"] for row in step["rows"]]
        assert any(row["looks"] for row in rows)
        return rows[-1]["views"], {key for row in rows for look in row["looks"] for key in look}

    assert views(firsts[0]) == views(firsts[1])
    assert views(firsts[0])[1] == {"view", "first_stage", "end_stage"}
    assert relight("replay", firsts[0], *fault).returncode == 1
    assert relight("replay", firsts[0]).returncode == 0
