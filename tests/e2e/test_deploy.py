"""What deploy/ assumes of the product. `make check-deploy` runs each format's own tool."""

import re

from harness import ROOT

DEPLOY = ROOT / "deploy"
TINY = ROOT / "tests/fixtures/tiny-llama"


def test_the_flags_probes_and_metrics_that_deployments_name_exist(serve, tmp_path):
    manifest = (DEPLOY / "kubernetes/relight.yaml").read_text()
    flags = re.findall(r"- (--\S+)", manifest.replace("/cache", str(tmp_path)))
    server = serve(*flags, "--config", DEPLOY / "systemd/serve.yaml", model=TINY)
    probes = set(re.findall(r"path: (/\w+)", manifest))
    assert {path: server.status(path) for path in probes} == {"/health": 200, "/ready": 200}

    served = set(re.findall(r"^[\w:]+", server.http.get("/metrics").text, re.MULTILINE))
    files = ["deploy/prometheus/alerts.yml", "deploy/grafana/relight.json", "docs/reliability.md"]
    for file in files:
        named = set(re.findall(r"\b(?:vllm|relight):\w+", (ROOT / file).read_text()))
        assert named and not {name for name in named if not {name, f"{name}_count"} & served}
