import asyncio
import os
from unittest import mock

import pytest
from harness import Gate, wait_until
from python_support import FIXTURES, PROMPTS, SMALL, TINY, greedy, is_idle, metric, programs, tokens

from relight import AsyncEngineArgs, AsyncLLMEngine, PoolingParams, SamplingParams
from relight.lora.request import LoRARequest
from relight.sampling_params import RequestOutputKind
from relight.v1.engine.exceptions import EngineDeadError

ENDLESS = greedy(4000)


def start(**flags):
    return AsyncLLMEngine.from_engine_args(AsyncEngineArgs(model=TINY, **SMALL, **flags))


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    with mock.patch.dict(os.environ, gate.env):
        yield gate


@pytest.fixture(scope="module")
def engine(gate):
    with start(enable_lora=True) as engine:
        yield engine


async def collect(outputs):
    return [output async for output in outputs]


def run(engine, params, prompt=PROMPTS[0], **options):
    """Each call has a new event loop."""
    return asyncio.run(collect(engine.generate(prompt, params, "id", **options)))


def test_the_three_kinds_of_output_agree(engine):
    def outputs(kind):
        fields = {"n": 2, "seed": 3, "max_tokens": 300, "ignore_eos": True, "logprobs": 1}
        return run(engine, SamplingParams(output_kind=kind, **fields))

    (final,) = outputs(RequestOutputKind.FINAL_ONLY)
    cumulative, deltas = outputs(RequestOutputKind.CUMULATIVE), outputs(RequestOutputKind.DELTA)
    assert cumulative[-1].outputs == final.outputs
    for stream in (cumulative, deltas):
        assert [output.finished for output in stream] == [False] * (len(stream) - 1) + [True]
    for whole in final.outputs:
        parts = [c for output in deltas for c in output.outputs if c.index == whole.index]
        assert "".join(part.text for part in parts) == whole.text
        assert [token for part in parts for token in part.token_ids] == whole.token_ids
        assert [entry for part in parts for entry in part.logprobs] == whole.logprobs
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + ["length"]


def test_a_killed_worker_changes_no_stream(gate):
    async def streams(victim=None):
        open_streams = [engine.generate(p, greedy(200), str(i)) for i, p in enumerate(PROMPTS)]
        with gate.held():
            begun = asyncio.gather(*map(anext, open_streams))
            await asyncio.to_thread(gate.run_until, begun.done, "every stream has begun")
            if victim:
                victim.kill()
        return [tokens(each[-1:]) for each in await asyncio.gather(*map(collect, open_streams))]

    others = programs()
    with start() as engine:
        (worker,) = (each for each in programs() - others if "worker" in each.name())
        assert asyncio.run(streams(worker)) == asyncio.run(streams())
        assert metric(engine, "relight:worker_restarts_total") == 1
        assert not engine.errored


def test_abort_ends_the_stream_and_frees_the_id(engine, gate):
    async def aborted():
        outputs = engine.generate(PROMPTS[0], ENDLESS, "id")
        with gate.held():
            begun = asyncio.ensure_future(anext(outputs))
            await asyncio.to_thread(gate.run_until, begun.done, "it has begun")
            with pytest.raises(ValueError, match="already running"):
                await anext(engine.generate(PROMPTS[0], ENDLESS, "id"))
            await engine.abort(["unknown", "id"])
        return await collect(outputs)

    (last,) = asyncio.run(aborted())
    assert (last.finished, last.outputs[0].finish_reason) == (True, "abort")
    assert run(engine, greedy())[-1].finished


def test_cancelling_the_task_cancels_the_request(engine, gate):
    async def cancelled():
        task = asyncio.create_task(collect(engine.generate(PROMPTS[0], ENDLESS, "id")))
        while is_idle(engine) and not task.done():
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    wait_until(lambda: is_idle(engine), "the engine is idle")
    generated = metric(engine, "vllm:generation_tokens_total")
    with gate.held():
        asyncio.run(cancelled())
    wait_until(lambda: is_idle(engine), "the engine is idle")
    assert metric(engine, "vllm:generation_tokens_total") < generated + ENDLESS.max_tokens


def test_a_bad_request_raises_and_names_its_field(engine):
    with pytest.raises(ValueError, match="top_p") as raised:
        run(engine, SamplingParams(top_p=0))
    assert raised.value.parameter == "top_p"


def test_adapters_come_and_go(engine):
    adapter = LoRARequest("a", 1, FIXTURES / "tiny-lora-a")
    adapted = run(engine, greedy(16), lora_request=adapter)
    assert tokens(adapted[-1:]) != tokens(run(engine, greedy(16))[-1:])
    assert asyncio.run(engine.list_loras()) == {1}
    assert [asyncio.run(engine.remove_lora(1)) for _ in range(2)] == [True, False]


def test_encode():
    with start(runner="pooling") as engine:
        (output,) = asyncio.run(collect(engine.encode(PROMPTS[0], PoolingParams(), "id")))
    assert len(output.outputs.embedding) == 64


def test_shutdown_fails_the_open_requests():
    async def interrupted(engine):
        outputs = engine.generate(PROMPTS[0], ENDLESS, "id")
        await anext(outputs)
        await engine.check_health()
        engine.shutdown()
        await collect(outputs)

    with start() as engine, pytest.raises(EngineDeadError):
        asyncio.run(interrupted(engine))
    assert engine.errored
    with pytest.raises(EngineDeadError):
        asyncio.run(engine.check_health())
