"""Checks deploy/ with each format's own tool, and its queries with a real Prometheus.

`make check-deploy` runs it. It needs prometheus, promtool, systemd-analyze, kubernetes-validate
and hadolint on the PATH.
"""

import json
import math
import re
import shutil
import subprocess

import httpx
import pytest
from harness import RELIGHT, ROOT, Server, free_port, wait_until

DEPLOY = ROOT / "deploy"
TINY = ROOT / "tests/fixtures/tiny-llama"
# Debian removes old versions, so pinning packages would break the build; and a build stage may keep
# its package lists.
HADOLINT = ["hadolint", "--ignore=DL3008", "--ignore=DL3009"]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("image", ["cpu", "cuda"])
def test_dockerfiles(image):
    run(*HADOLINT, DEPLOY / f"docker/{image}.Dockerfile")


def test_kubernetes_manifests():
    said = run("kubernetes-validate", "--strict", DEPLOY / "kubernetes/relight.yaml")
    assert said.count("passed for resource") == 3, said


def test_systemd_unit(tmp_path):
    unit = (DEPLOY / "systemd/relight.service").read_text()
    (tmp_path / "relight.service").write_text(unit.replace("/usr/local/bin/relight", str(RELIGHT)))
    assert "relight.service" not in run("systemd-analyze", "verify", tmp_path / "relight.service")


def test_alerts():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", ROOT / "tests/deploy/alerts_test.yml")


@pytest.fixture(scope="module")
def server():
    with Server("--inject-fault", "crash-on-token=300", model=TINY) as server:
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Gets from the API of a Prometheus that has seen the server work and convict a request."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(DEPLOY / "prometheus/alerts.yml", folder)
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    config = config.replace("8000", str(server.port)).replace("10s", "500ms")
    (folder / "prometheus.yml").write_text("global: {evaluation_interval: 500ms}\n" + config)
    address = f"127.0.0.1:{free_port()}"
    process = subprocess.Popen(
        [
            "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={address}",
        ]
    )

    def get(path, **parameters):
        reply = httpx.get(f"http://{address}/api/v1/{path}", params=parameters, trust_env=False)
        return reply.raise_for_status().json()["data"]

    def has_sample(query):
        try:
            return get("query", query=query)["result"]
        except httpx.HTTPError:
            return False

    try:
        wait_until(lambda: has_sample("up == 1"), "the first scrape")
        server.complete([5, 6, 7], ignore_eos=True, logit_bias={300: -100})
        assert server.post("/v1/completions", prompt=[300]).status_code == 400
        wait_until(lambda: has_sample("ALERTS"), "an alert is raised")
        yield get
    finally:
        process.terminate()
        process.wait()


def test_every_alert_evaluates_and_only_the_right_one_fires(prometheus):
    (group,) = prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    firing = [rule["name"] for rule in group["rules"] if rule["state"] == "firing"]
    assert firing == ["RelightRequestCrashesWorker"]
    for rule in group["rules"]:
        without_thresholds = re.sub(r" (==|>) [\d.]+", "", rule["query"])
        assert prometheus("query", query=without_thresholds)["result"], rule["name"]


def test_every_query_of_the_dashboard_gives_numbers(prometheus):
    dashboard = json.loads((DEPLOY / "grafana/relight.json").read_text())
    variables = {"$job": "relight", "$instance": ".*", "$__rate_interval": "1m", "$__range": "1h"}
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
        values = [float(each["value"][1]) for each in prometheus("query", query=query)["result"]]
        assert values and all(map(math.isfinite, values)), query
