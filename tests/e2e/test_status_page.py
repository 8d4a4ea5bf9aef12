"""The status page, in Chromium: the one on the PATH, or RELIGHT_TEST_CHROMIUM."""

import json
import os
import shutil

import pytest
from harness import PATIENCE, ROOT, Server
from playwright.sync_api import expect, sync_playwright

TINY = ROOT / "tests/fixtures/tiny-llama"
CHROMIUM = os.environ.get("RELIGHT_TEST_CHROMIUM") or shutil.which("chromium")
KEY = "open-sesame"
MARKUP = "<img src=x onerror=alert(1)></script>"

expect.set_options(timeout=20_000 * PATIENCE)


@pytest.fixture(scope="module")
def guarded():
    flags = ["--api-key", KEY, "--root-path", "/llm", "--served-model-name", MARKUP]
    with Server(*flags, model=TINY, client={"headers": {"x-api-key": KEY}}) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("There is no Chromium. `scripts/setup browser` installs it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, or the content security policy blocks anything."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        yield page
    assert not problems


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Show status").click()


@pytest.fixture
def unlocked(page, guarded):
    page.goto(guarded.url)
    give_key(page, KEY)
    expect(page.locator("#health")).to_have_text("Healthy")
    return page


def test_the_page_is_public_and_its_data_is_not(guarded):
    def get(path):
        return guarded.http.get(path, headers={"x-api-key": "wrong"})

    assert get("/").status_code == 200
    assert "onerror=alert" not in get("/").text
    assert get("/status").status_code == get("/status/faults/1").status_code == 401
    assert guarded.status("/status/faults/1") == 404


def test_it_asks_for_the_key_and_loads_nothing_from_elsewhere(page, guarded):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{guarded.url}/llm")
    give_key(page, "wröng 東")
    expect(page.get_by_text("That key is wrong.")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()

    give_key(page, KEY)
    expect(page.locator("#about")).to_contain_text(MARKUP)
    expect(page.locator("#workers")).to_contain_text(str(guarded.workers()[0].pid))
    page.reload()
    expect(page.locator("#health")).to_have_text("Healthy")
    assert set(urls) == {f"{guarded.url}/llm", f"{guarded.url}/llm/status"}


def test_the_models_words_stay_text_and_move_the_plots(unlocked):
    def force_markup(route):
        body = route.request.post_data_json | {"structured_outputs": {"choice": [MARKUP]}}
        route.continue_(post_data=json.dumps(body))

    latency = unlocked.locator("section", has_text="Latency").locator("b").last
    expect(latency).to_have_text("–")
    unlocked.route("**/v1/chat/completions", force_markup)
    unlocked.get_by_label("Try a prompt").fill("Hi")
    unlocked.keyboard.press("Enter")
    expect(unlocked.locator("#reply")).to_have_text(MARKUP)
    expect(unlocked.locator("#timing")).to_contain_text("tokens in")
    expect(unlocked.locator("img")).to_have_count(0)
    expect(latency).to_contain_text("s")


def test_a_refused_prompt_says_why(unlocked):
    unlocked.get_by_label("Try a prompt").fill("東" * 9000)
    unlocked.get_by_role("button", name="Send").click()
    expect(unlocked.locator("#reply-error")).to_contain_text("maximum context length")


def test_a_fault_shows_with_its_report_and_without_the_prompt(unlocked, guarded):
    with guarded.held():
        stream = guarded.stream(prompt="a private matter", max_tokens=100, ignore_eos=True)
        guarded.kill_worker(stream)
    stream.finished()
    fault = unlocked.locator("#faults li")
    expect(fault).to_contain_text("paused")
    expect(fault).to_contain_text("1 request waited")
    expect(unlocked.locator("#workers")).to_contain_text(str(guarded.workers()[0].pid))
    with unlocked.expect_download() as download:
        fault.get_by_role("button", name="Crash report").click()
    report = download.value.path().read_text()
    assert json.loads(report)["steps"]
    assert "private" not in report + unlocked.locator("body").inner_text()

    unlocked.set_viewport_size({"width": 360, "height": 740})
    assert unlocked.evaluate("document.documentElement.scrollWidth") == 360


def test_a_server_that_is_gone_is_not_called_healthy(page, serve):
    server = serve(model=TINY)
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Healthy")
    server.stop()
    expect(page.locator("#health")).to_have_text("Unreachable")
