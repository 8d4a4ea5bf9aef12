"""Good requests with random edits, through the templates, grammars and workers that libFuzzer's
scripted engine leaves out. RELIGHT_MANGLED_REQUESTS asks for a longer run."""

import copy
import json
import os
import random

from harness import ROOT

SEEDS = json.loads((ROOT / "tests/front/api/fuzz_seeds.json").read_bytes())
ROUNDS = int(os.environ.get("RELIGHT_MANGLED_REQUESTS", "600"))


def places(value):
    """Each (container, key) within it."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mangle(body, generator):
    body = copy.deepcopy(body)
    for _ in range(generator.randint(1, 2)):
        container, key = generator.choice(list(places(body)))
        donor = generator.choice(SEEDS["requests"])["body"]
        source, name = generator.choice(list(places(donor)))
        kind = generator.randrange(3)
        if kind == 0:
            container[key] = copy.deepcopy(generator.choice(SEEDS["odd_values"]))
        elif kind == 1:
            container[key] = copy.deepcopy(source[name])
        else:
            name = generator.choice(list(donor))
            body[name] = copy.deepcopy(donor[name])
    for limit in ("max_tokens", "max_output_tokens"):  # Without one, a reply fills the context.
        if body.get(limit) is None:
            body[limit] = 4
    return body


def test_the_seeds_are_good_requests(tiny):
    for seed in SEEDS["requests"]:
        reply = tiny.http.post(seed["path"], json=seed["body"])
        assert reply.status_code == 200, (seed["path"], reply.text)


def test_a_mangled_request_is_served_or_refused_and_harms_no_worker(tiny):
    generator = random.Random(0)
    served = 0
    for _ in range(ROUNDS):
        seed = generator.choice(SEEDS["requests"])
        body = mangle(seed["body"], generator)
        reply = tiny.http.post(seed["path"], json=body)
        assert reply.status_code in (200, 400, 404), (seed["path"], body, reply.text)
        for line in reply.content.split(b"\n"):
            if (text := line.removeprefix(b"data: ")).startswith(b"{"):
                error = json.loads(text).get("error")
                assert error["message"] if not reply.is_success else not error, (body, error)
        served += reply.is_success
    assert served > ROUNDS / 5
