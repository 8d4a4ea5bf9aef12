"""A served model on two cards, one of which fails."""

import re

import pytest
from common import (
    DEVICE,
    STAND_IN,
    assert_follows,
    generate,
    random_tokens,
    report,
    run_until_restart,
    small_server,
)
from harness import relight

COUNT = 24 if STAND_IN else 200


def has_two_cards():
    findings = relight("doctor").stdout
    if DEVICE == "cuda":
        return "(GPU 1," in findings
    return STAND_IN or len(re.findall(r"^ok +Vulkan", findings, re.MULTILINE)) > 1


@pytest.mark.parametrize("layout", ["--tensor-parallel-size", "--pipeline-parallel-size"])
def test_a_group_that_loses_a_rank_names_it_and_loses_no_token(layout):
    if not has_two_cards():
        report(f"{layout} 2", "not run: there is only one card")
        pytest.skip("There is only one card.")
    prompt = random_tokens(20, 0)
    with small_server(layout, 2, "--inject-fault", "corrupt-kv-then-crash=6") as server:
        with server.held():
            stream = generate(server, prompt, COUNT)
            run_until_restart(server, [stream])
        assert_follows(server, prompt, stream, COUNT)
        assert server.restarts() == server.restarts(cause="device_error") == 1
        assert "rank 1" in server.log().lower()
