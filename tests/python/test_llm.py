import json
import math
import re

import pytest
from harness import Server, concurrently, wait_until
from python_support import FIXTURES, PROMPTS, SMALL, TINY, greedy, is_idle, tokens

from relight import LLM, PoolingParams, SamplingParams, TokensPrompt
from relight.lora.request import LoRARequest
from relight.sampling_params import BeamSearchParams, GuidedDecodingParams, StructuredOutputsParams

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def llm():
    with LLM(TINY, enable_lora=True, max_loras=2, **SMALL) as llm:
        yield llm


def test_outputs_have_vllms_shape(llm):
    outputs = llm.generate(PROMPTS, greedy(5))
    assert [output.prompt for output in outputs] == PROMPTS
    assert len({output.request_id for output in outputs}) == len(PROMPTS)
    tokenizer = llm.get_tokenizer()
    for output in outputs:
        (choice,) = output.outputs
        assert output.finished
        assert output.prompt_token_ids == tokenizer.encode(output.prompt)
        assert (choice.index, len(choice.token_ids), choice.finish_reason) == (0, 5, "length")
        assert choice.text == tokenizer.decode(choice.token_ids, skip_special_tokens=True)
        assert (choice.logprobs, choice.cumulative_logprob, output.prompt_logprobs) == (None,) * 3


def test_every_form_of_a_prompt_agrees(llm):
    text = PROMPTS[0]
    ids = llm.get_tokenizer().encode(text)
    forms = [text, [text], iter([text]), {"prompt": text}, ids, [ids]]
    forms += [TokensPrompt(prompt_token_ids=ids, cache_salt="salt")]
    first, *others = (tokens(llm.generate(form, greedy())) for form in forms)
    assert others == [first] * len(others)
    assert llm.generate([]) == []


def test_agrees_with_the_server_bit_for_bit(llm):
    fields = {"temperature": 0.9, "top_p": 0.95, "seed": 7, "n": 2, "logprobs": 2, "max_tokens": 12}
    fields |= {"repetition_penalty": 1.1, "logit_bias": {40: 2.5}, "ignore_eos": True}
    (output,) = llm.generate(PROMPTS[0], SamplingParams(**fields))
    with Server("--max-model-len", 512, model=TINY) as server:
        served = server.complete(PROMPTS[0], return_token_ids=True, **fields)["choices"]
    for ours, theirs in zip(output.outputs, served, strict=True):
        assert (ours.text, ours.token_ids) == (theirs["text"], theirs["token_ids"])
        chosen = [
            at[token].logprob for at, token in zip(ours.logprobs, ours.token_ids, strict=True)
        ]
        assert chosen == pytest.approx(theirs["logprobs"]["token_logprobs"], rel=2**-24)
        assert ours.cumulative_logprob == pytest.approx(sum(chosen))


def test_prompt_logprobs_match_transformers():
    expected = json.loads((TINY / "expected.json").read_text())
    prompt = expected["prompt"]
    with LLM(TINY, dtype="float32", **SMALL) as llm:
        (output,) = llm.generate(prompt, greedy(1, prompt_logprobs=2, logprobs=3))
    first, *rest = output.prompt_logprobs
    assert first is None
    scores = [at[token].logprob for at, token in zip(rest, prompt[1:], strict=True)]
    assert scores == pytest.approx(expected["logprobs"], abs=1e-2)
    assert [entry.rank for entry in output.outputs[0].logprobs[0].values()] == [1, 2, 3]


def test_a_list_of_params_and_stops(llm):
    (plain,) = tokens(llm.generate(PROMPTS[0], greedy(8)))
    stop = plain[3]
    params = [greedy(2), greedy(8, stop_token_ids=[stop]), greedy(8, detokenize=False)]
    short, stopped, silent = (o.outputs[0] for o in llm.generate([PROMPTS[0]] * 3, params))
    assert short.token_ids == plain[:2]
    assert (stopped.finish_reason, stopped.stop_reason) == ("stop", stop)
    assert stopped.token_ids == plain[: plain.index(stop) + 1]
    assert (silent.text, silent.token_ids) == ("", plain)


def test_an_infinite_bias_bans_a_token(llm):
    ((likeliest,),) = tokens(llm.generate(PROMPTS[0], greedy(1)))
    banned = greedy(1, logit_bias={likeliest: -math.inf})
    assert tokens(llm.generate(PROMPTS[0], banned)) != [[likeliest]]


def test_chat_is_the_template_then_generate(llm):
    tools = [{"type": "function", "function": {"name": "look"}}]
    text = llm.get_tokenizer().apply_chat_template(
        HELLO, tools=tools, tokenize=False, add_generation_prompt=True
    )
    assert text.endswith("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n")
    assert '"look"' in text
    (one,) = llm.chat(HELLO, greedy(), tools=tools)
    assert one.prompt == text
    assert tokens([one]) == tokens(llm.generate(one.prompt_token_ids, greedy()))
    assert tokens(llm.chat([HELLO, HELLO], greedy(), tools=tools)) == tokens([one]) * 2
    template = "{{ greeting }} {{ messages[0].content }}"
    (own,) = llm.chat(HELLO, chat_template=template, chat_template_kwargs={"greeting": "Oh"})
    assert own.prompt == "Oh Hello"


def test_structured_output_by_both_names(llm):
    params = [
        SamplingParams(structured_outputs=StructuredOutputsParams(regex="[0-9]{3}")),
        SamplingParams(guided_decoding=GuidedDecodingParams(choice=["yes", "no"], backend="any")),
        SamplingParams(structured_outputs=StructuredOutputsParams(json={"enum": [1, 2]})),
    ]
    digits, word, document = (output.outputs[0].text for output in llm.generate(PROMPTS, params))
    assert re.fullmatch("[0-9]{3}", digits)
    assert word in ("yes", "no")
    assert json.loads(document) in (1, 2)


def test_a_constraint_waits_for_the_reasoning_and_its_budget():
    choice = StructuredOutputsParams(choice=["yes", "no"])
    params = SamplingParams(
        seed=1, max_tokens=64, structured_outputs=choice, thinking_token_budget=3
    )
    with LLM(TINY, reasoning_parser="qwen3", **SMALL) as llm:
        (output,) = llm.generate("Well?<think>", params)
    assert re.fullmatch(r".+</think>\s*(yes|no)", output.outputs[0].text, re.DOTALL)


def test_beam_search(llm):
    (output,) = llm.beam_search([{"prompt": PROMPTS[0]}], BeamSearchParams(3, 4, ignore_eos=True))
    prompt = llm.get_tokenizer().encode(PROMPTS[0])
    scores = [beam.cum_logprob for beam in output.sequences]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)
    for beam in output.sequences:
        assert beam.tokens[:-4] == prompt
        assert beam.text.startswith(llm.get_tokenizer().decode(prompt, True))
        (scored,) = llm.generate(beam.tokens, greedy(1, prompt_logprobs=0))
        pairs = zip(scored.prompt_logprobs[-4:], beam.tokens[-4:], strict=True)
        assert beam.cum_logprob == pytest.approx(sum(at[token].logprob for at, token in pairs))


def test_adapters_are_told_apart_by_id(llm):
    first = LoRARequest("same", 1, FIXTURES / "tiny-lora-a")
    second = LoRARequest("same", 2, FIXTURES / "tiny-lora-b")
    mixed = tokens(llm.generate([PROMPTS[0]] * 3, greedy(16), lora_request=[None, first, second]))
    assert len({tuple(ids) for ids in mixed}) == 3
    assert tokens(llm.generate(PROMPTS[0], greedy(16), lora_request=first)) == [mixed[1]]
    with pytest.raises(ValueError, match="absent"):
        llm.generate("a", lora_request=LoRARequest("absent", 9, FIXTURES / "absent"))


def test_embed():
    with LLM(FIXTURES / "tiny-bert") as llm:
        outputs = llm.embed(PROMPTS)
        (alone,) = llm.embed(PROMPTS[1])
        assert alone.outputs.embedding == outputs[1].outputs.embedding
        assert alone.outputs.embedding != outputs[0].outputs.embedding
        assert math.hypot(*alone.outputs.embedding) == pytest.approx(1)
        (cut,) = llm.embed(PROMPTS[1], pooling_params=PoolingParams(truncate_prompt_tokens=3))
        assert len(cut.prompt_token_ids) == 3


def test_score_and_classify_match_the_library():
    def first_call(name):
        return json.loads((FIXTURES / name / "expected.json").read_bytes())["calls"][0]

    call = first_call("bert-reranker")
    with LLM(FIXTURES / "bert-reranker", dtype="float32") as llm:
        outputs = llm.score(call["body"]["queries"], call["body"]["documents"] * 12)
        wanted = [score for (score,) in call["outputs"]] * 12
        assert [output.outputs.score for output in outputs] == pytest.approx(wanted, abs=1e-4)
        with pytest.raises(ValueError, match="2 queries"):
            llm.score(["a", "b"], ["c"])

    call = first_call("distilbert-classifier")
    with LLM(FIXTURES / "distilbert-classifier", dtype="float32") as llm:
        for output, probs in zip(llm.classify(call["body"]["input"]), call["outputs"], strict=True):
            assert output.outputs.probs == pytest.approx(probs, abs=1e-4)


def test_an_embedder_scores_by_cosine_and_can_give_each_token():
    with LLM(FIXTURES / "tiny-bert") as llm:
        query, *others = (output.outputs.embedding for output in llm.embed(PROMPTS))
        cosines = [sum(a * b for a, b in zip(query, other, strict=True)) for other in others]
        scores = [output.outputs.score for output in llm.score(PROMPTS[0], PROMPTS[1:])]
        assert scores == pytest.approx(cosines, abs=1e-5)
        with pytest.raises(ValueError, match="served for 'embed'"):
            llm.encode(PROMPTS, pooling_task="token_embed")
    with LLM(FIXTURES / "tiny-bert", pooler_config={"task": "token_embed"}) as llm:
        (output,) = llm.encode(PROMPTS[0], pooling_task="token_embed")
        assert [len(row) for row in output.outputs.data] == [32] * len(output.prompt_token_ids)


def test_unseeded_sampling_follows_the_engines_seed():
    def sample(seed):
        with LLM(TINY, seed=seed, **SMALL) as llm:
            return tokens(llm.generate([PROMPTS[0]] * 8, SamplingParams(ignore_eos=True)))

    first = sample(1)
    assert len({tuple(ids) for ids in first}) == 8
    assert sample(1) == first != sample(2)


@pytest.mark.parametrize(
    ("prompts", "params", "complaint"),
    [
        (PROMPTS, SamplingParams(top_p=2), "top_p"),
        (PROMPTS, SamplingParams(temperature=math.nan), "temperature"),
        (PROMPTS, SamplingParams(max_tokens="many"), "max_tokens"),
        (PROMPTS, SamplingParams(best_of=3), "best_of"),
        (PROMPTS, [greedy()], "3 prompts, but 1 of 'sampling_params'"),
        (["a", "b", ""], greedy(4000), "Prompt 2: .*empty"),
        (["a", [1] * 5000], greedy(4000), "Prompt 1: .*4096"),
        (["a", "\ud800"], greedy(), "Prompt 1"),
        ([[10**6]], greedy(), "vocabulary"),
        ({"prompt": "a", "multi_modal_data": {"video": []}}, greedy(), "video"),
    ],
)
def test_bad_input_raises_and_cancels_the_rest(llm, prompts, params, complaint):
    with pytest.raises(ValueError, match=complaint):
        llm.generate(prompts, params)
    wait_until(lambda: is_idle(llm), "the engine is idle")


def test_bytes_are_not_taken_for_token_ids(llm):
    with pytest.raises(TypeError, match="bytes"):
        llm.generate(b"text")


def test_bad_settings_raise():
    with pytest.raises(ValueError, match="Did you mean --max-model-len"):
        LLM(TINY, max_modle_len=5)
    with pytest.raises(ValueError, match="neither a folder"):
        LLM(FIXTURES / "absent")


def test_threads_share_it_and_a_full_queue_loses_nothing(llm):
    prompts = [f"Prompt number {i}" for i in range(40)]
    expected = tokens(llm.generate(prompts, greedy()))
    with LLM(TINY, max_num_queued_reqs=3, **SMALL) as narrow:
        results = concurrently(lambda _: tokens(narrow.generate(prompts, greedy())), range(4))
    assert results == [expected] * 4


def test_progress_bar(llm, capsys):
    llm.generate(PROMPTS, greedy())
    assert "3/3" in capsys.readouterr().err
    llm.generate(PROMPTS, greedy(), use_tqdm=False)
    assert capsys.readouterr().err == ""


def test_tokenizer(llm):
    tokenizer = llm.get_tokenizer()
    ids = tokenizer.encode("héllo<|im_end|>", add_special_tokens=False)
    assert (tokenizer.eos_token, tokenizer.eos_token_id) == ("<|im_end|>", ids[-1])
    assert tokenizer.batch_decode([ids], skip_special_tokens=True) == ["héllo"]
    assert tokenizer.convert_tokens_to_ids(tokenizer.convert_ids_to_tokens(ids)) == ids
    assert tokenizer(["héllo<|im_end|>"], add_special_tokens=False).input_ids == [ids]
    assert tokenizer.get_vocab()["<|im_end|>"] in tokenizer.all_special_ids
    rendered = tokenizer.apply_chat_template(HELLO, tokenize=False)
    assert tokenizer.apply_chat_template([HELLO]) == [tokenizer.encode(rendered, False)]
