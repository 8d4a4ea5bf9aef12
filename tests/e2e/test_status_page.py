"""The status page, in Chromium: the one on the PATH, or RELIGHT_TEST_CHROMIUM."""

import json
import os
import re
import shutil
import signal

import psutil
import pytest
from harness import PATIENCE, ROOT, Server, free_port, wait_until
from playwright.sync_api import expect, sync_playwright
from second_host import SECRET, second_host
from tls_proxy import tls_proxy

TINY = ROOT / "tests/fixtures/tiny-llama"
CHROMIUM = os.environ.get("RELIGHT_TEST_CHROMIUM") or shutil.which("chromium")
KEY = "open-sesame"
MARKUP = "<img src=x onerror=alert(1)></script>"
DASH = "–"
PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
CLOCK_TIME = re.compile(r"\d\d:\d\d:\d\d GMT\+9")

expect.set_options(timeout=20_000 * PATIENCE)
on_both = pytest.mark.parametrize("screen", [PHONE, DESKTOP], ids=["phone", "desktop"])


@pytest.fixture(scope="module")
def guarded():
    flags = ["--api-key", KEY, "--root-path", "/llm", "--served-model-name", MARKUP]
    flags += ["--hang-timeout", 60]
    with Server(*flags, model=TINY, client={"headers": {"x-api-key": KEY}}) as server:
        yield server


@pytest.fixture(scope="module")
def battered():
    """It served a stream through 37 faults, the last of them its front's, and then reloaded."""
    with Server(model=TINY) as server:
        wait_until(lambda: samples(server), "it has taken a sample")
        with server.held():
            stream = server.stream(prompt="a private matter", max_tokens=200, ignore_eos=True)
            for kills in range(1, 37):
                server.kill_worker(stream)
                stream.started(len(stream.choices()) + 2)
                assert server.restarts() == kills
            wait_until(lambda: status(server)["faults"][-1]["has_report"], "the edge has it all")
            server.kill_front(stream)
        stream.finished()
        assert server.reload().returncode == 0
        yield server


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("There is no Chromium. `scripts/setup browser` installs it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def screen():
    return PHONE


@pytest.fixture
def page(browser, screen):
    """Fails its test if a script throws, or the content security policy blocks anything."""
    problems = []
    reader = {"timezone_id": "Asia/Tokyo", "locale": "en-US", "ignore_https_errors": True}
    with browser.new_context(**screen, **reader) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        yield page
    assert not problems


def status(server):
    return server.http.get("/status", params={"since": 0}).json()


def samples(server):
    history = status(server)["models"][0]["history"]
    return [dict(zip(history["columns"], row, strict=True)) for row in history["rows"]]


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Show status").click()


def plot(page, title):
    return page.locator("#plots section", has=page.get_by_role("heading", name=title))


def open_page(page, url):
    page.goto(url)
    expect(page.locator("#health")).to_have_text("Healthy")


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
    assert guarded.status("/status?since=yesterday") == 400


def test_it_asks_for_the_key_loads_nothing_from_elsewhere_and_fills_no_log(page, guarded):
    urls = []
    logged = guarded.log().count("/status")
    page.on("request", lambda request: urls.append(request.url.partition("?")[0]))
    page.goto(f"{guarded.url}/llm")
    for key, why in [("a\x01b", "control character"), ("k" * 10**5, "too long"), ("ö 東", "wrong")]:
        give_key(page, key)
        expect(page.locator("#login-error")).to_contain_text(why)
        expect(page.locator("#health")).to_have_text("Locked")
    expect(page.locator("main")).to_be_hidden()

    give_key(page, KEY)
    expect(page.locator("#models")).to_contain_text(MARKUP)
    expect(page.locator("#workers")).to_contain_text(str(guarded.workers()[0].pid))
    page.reload()
    expect(page.locator("#health")).to_have_text("Healthy")
    assert set(urls) == {f"{guarded.url}/llm", f"{guarded.url}/llm/status"}
    assert guarded.log().count("/status") == logged + 1, "Only the wrong key is logged."


def test_the_models_words_stay_text_and_sending_keeps_the_focus(unlocked):
    def force_markup(route):
        body = route.request.post_data_json | {"structured_outputs": {"choice": [MARKUP]}}
        route.continue_(post_data=json.dumps(body))

    unlocked.route("**/v1/chat/completions", force_markup)
    unlocked.get_by_label("Try a prompt").fill("Hi")
    unlocked.locator("#send").click()
    expect(unlocked.locator("#reply")).to_have_text(MARKUP)
    expect(unlocked.locator("#timing")).to_contain_text("tokens in")
    expect(unlocked.locator("#send")).to_be_focused()
    expect(unlocked.locator("img")).to_have_count(0)
    expect(plot(unlocked, "Latency").locator("b").last).to_contain_text("s")


def test_refusals_show_and_a_refused_prompt_says_why(unlocked):
    unlocked.get_by_label("Try a prompt").fill("東" * 9000)
    unlocked.keyboard.press("Enter")
    expect(unlocked.locator("#reply-error")).to_contain_text("maximum context length")
    expect(unlocked.locator("#notices")).to_contain_text("in the last minute: 1 refused.")


def test_a_freeze_is_not_called_healthy_and_shows_no_latency(unlocked, guarded):
    with guarded.held():
        stream = guarded.stream(prompt="Hello", max_tokens=20, ignore_eos=True).started(3)
        expect(unlocked.locator("#health")).to_have_text(re.compile(r"No token for \d+ s"))
        expect(plot(unlocked, "Latency").locator("b")).to_have_text([DASH, DASH])
    stream.finished()
    expect(unlocked.locator("#health")).to_have_text("Healthy")


@on_both
def test_the_first_screen_tells_of_an_incident_that_is_over(page, battered, screen):
    open_page(page, battered.url)
    for part, text in [
        ("#models", "CPU"),
        ("#reload", "Reloaded on"),
        ("#fault-count", "37 faults since the start"),
        ("#latest-faults", "Front: killed"),
    ]:
        expect(page.locator(part)).to_contain_text(text)
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator("#faults li")).to_have_count(32)
    expect(page.locator("#faults-cut")).to_contain_text("the latest 32 of 37")
    assert page.evaluate("document.documentElement.scrollWidth") == screen["viewport"]["width"]
    sizes = [button.bounding_box() for button in page.get_by_role("button").all()]
    assert min(min(size["width"], size["height"]) for size in sizes) >= 44


@on_both
def test_the_plots_have_a_past_with_marks_and_values(page, battered, screen):
    wait_until(lambda: sum(s["generated_tokens"] for s in samples(battered)) > 0, "it is sampled")
    busiest = max(samples(battered), key=lambda sample: sample["generated_tokens"])
    open_page(page, battered.url)
    output = plot(page, "Output")
    expect(output.locator(".rule.fault")).to_have_count(32)
    expect(page.locator("#period")).to_contain_text(CLOCK_TIME)

    page.get_by_role("button", name="5 min", exact=True).click()
    # A pixel is about a second, so stop the clock while pointing.
    page.route("**/status?*", lambda _: None)
    output.scroll_into_view_if_needed()
    now, area = status(battered)["time"], output.locator(".u-over").bounding_box()
    values = set()
    for x in range(1, int((now - busiest["time"] + 3) / 300 * area["width"])):
        point = (area["x"] + area["width"] - x, area["y"] + 20)
        page.touchscreen.tap(*point) if screen is PHONE else page.mouse.move(*point)
        values.add(output.locator("b").inner_text())
    expect(output.locator(".moment")).to_have_text(CLOCK_TIME)
    assert values - {DASH, "0"}


def test_a_report_outlives_its_front_and_holds_no_prompt(page, battered):
    open_page(page, battered.url)
    fault = page.locator("#faults li", has_text="Worker: killed").first
    expect(fault).to_contain_text("1 request waited")
    with page.expect_download() as download:
        fault.get_by_role("button", name="Crash report").click()
    report = download.value.path().read_text()
    assert json.loads(report)["steps"]
    assert "private" not in report + page.locator("body").inner_text()


def test_behind_a_proxy_it_sees_a_server_give_up_and_the_next_one_says_why(page, serve, tmp_path):
    flags = ["--crash-report-dir", tmp_path / "reports"]
    port = free_port()
    doom = ["--recovery-timeout", 1, "--inject-fault", "crash-always-after-step=20"]
    with tls_proxy(tmp_path, port, "/llm") as url:
        server = serve(*flags, *doom, model=TINY, port=port)
        open_page(page, url)
        server.stream(prompt="Hello", max_tokens=100, ignore_eos=True).ended()
        assert server.exited() == 1
        expect(page.locator("#health")).to_have_text("Unreachable")
        expect(page.locator("#notices")).to_contain_text(CLOCK_TIME)
        for claims in ("#models .state", "#workers", "#plots b"):
            assert set(page.locator(claims).all_inner_texts()) == {DASH}

        serve(*flags, model=TINY, port=port)
        expect(page.locator("#notices")).to_contain_text("An earlier run gave up")
        expect(page.locator("#notices")).to_contain_text("did not recover within 1 s")
        expect(page.locator("#health")).to_have_text("Healthy")
        page.get_by_label("Try a prompt").fill("Hi")
        page.keyboard.press("Enter")
        expect(page.locator("#timing")).to_contain_text("tokens in")
        with page.expect_download() as download:
            page.get_by_role("button", name="Crash report").first.click()
        assert json.loads(download.value.path().read_text())["gave_up"]


def test_a_locked_page_sees_the_server_go_and_a_prompt_says_so(page, serve):
    server = serve("--api-key", KEY, model=TINY)
    locked = page.context.new_page()
    locked.goto(server.url)
    expect(locked.locator("#health")).to_have_text("Locked")
    page.goto(server.url)
    give_key(page, KEY)
    page.get_by_label("Try a prompt").fill("Hi")
    server.stop()
    page.keyboard.press("Enter")
    expect(page.locator("#reply-error")).to_have_text("The server does not answer.")
    expect(locked.locator("#health")).to_have_text("Unreachable")


def test_a_worker_on_a_lost_host_has_no_process(page, serve):
    port = free_port()
    flags = ["-pp", 2, "--nnodes", 2, "--master-port", port, "--recovery-timeout", 60]
    server = serve(*flags, model=TINY, env=SECRET, wait=False)
    with second_host(port, server.gate, TINY) as host:
        open_page(page, server.ready().url)
        _keeper, worker = psutil.Process(host.pid).children(recursive=True)
        remote = page.locator("#workers li", has_text="rank 1")
        expect(remote).to_contain_text(f"127.0.0.1 · process {worker.pid}")
        host.send_signal(signal.SIGKILL)
        expect(remote).to_contain_text("no process")
        expect(page.locator("#health")).to_have_text("Recovering")
    with second_host(port, server.gate, TINY):
        expect(page.locator("#health")).to_have_text("Healthy")
        server.stop()


def test_each_model_is_shown_and_can_be_chosen(page, serve, tmp_path):
    models = [
        {"model": str(TINY), "served-model-name": "chat"},
        {"model": str(TINY.with_name("tiny-bert")), "served-model-name": "embed"},
    ]
    (tmp_path / "serve.yaml").write_text(json.dumps({"models": models}))
    server = serve("--config", tmp_path / "serve.yaml", model=None)
    open_page(page, server.url)
    workers = {it["model"]: it["workers"][0]["pid"] for it in status(server)["models"]}
    expect(page.locator("#workers")).to_contain_text(f"process {workers['chat']} ")
    page.get_by_role("button", name="embed").click()
    expect(page.locator("#workers")).to_contain_text(f"process {workers['embed']} ")
    expect(page.locator("#try")).to_be_hidden()
