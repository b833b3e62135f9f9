import json
from urllib.error import HTTPError

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fleet import wait_until
from tests.status.samples import GATED, MARKUP, SKEWED_TEXT, gates


def metrics(site):
    families = text_string_to_metric_families(site.fleet.get("/metrics").decode())
    return [sample for family in families for sample in family.samples]


def test_a_job_has_the_figures_of_its_input_and_its_receipt(site):
    job, receipt = site.api(f"/jobs/{site.skewed}"), json.loads((site.folder / "skewed/_SUCCESS").read_text())
    assert job["data"]["input"]["bytes"] == len(SKEWED_TEXT)
    assert job["data"]["shuffle"]["records"] == job["data"]["shuffle"]["reduced_records"] == 4000
    assert job["data"]["output"] == {"bytes": sum(it["bytes"] for it in receipt["files"]), "records": 1001}
    assert sum(job["partitions"]["bytes"]) == job["data"]["shuffle"]["bytes"]
    assert (job["hot_keys"][0]["key"], job["hot_keys"][0]["records"]) == ("'the'", 3000)
    findings = {finding["kind"]: finding["title"] for finding in job["findings"]}
    assert findings["skew"].endswith("mostly key 'the'")
    assert findings["skipped"] == "1 bad record skipped"
    assert [(it["record"], it["reason"]) for it in job["skipped_records"]] == [
        (repr(MARKUP), "ValueError: markup")
    ]
    assert {site.skewed, site.failed} <= {each["id"] for each in site.api("/jobs")["jobs"]}


def test_json_stays_strict_with_nan_and_lone_surrogates(site):
    counters = msgspec.json.decode(site.fleet.get(f"/api/jobs/{site.skewed}"))["counters"]
    assert counters["undefined"] is None
    assert counters["odd \\udcff name"] == 1


def test_metrics_agree_with_the_api(site):
    samples = [sample for sample in metrics(site) if sample.labels.get("job_id") == site.skewed]
    moved = {sample.labels["flow"]: sample.value for sample in samples if sample.name == "asyncmr_job_bytes"}
    assert moved == {flow: each["bytes"] for flow, each in site.api(f"/jobs/{site.skewed}")["data"].items()}
    assert "odd \\udcff name" in {sample.labels.get("counter") for sample in samples}


@pytest.mark.parametrize("root", ["/api", "/status"])
def test_bad_requests_get_short_answers(site, root):
    job = f"{root}/jobs/{site.failed}"
    missing = ["/attempts/map-0-9", "/attempts/map-1-1", "/attempts/-", "/attempts?task=map-%C2%B2"]
    expected = {f"{root}/jobs/%FF": 404} | {job + path: 404 for path in missing}
    expected |= {f"{job}/attempts?offset=-1": 400, f"{job}/attempts?only=x": 400}
    for path, status in expected.items():
        with pytest.raises(HTTPError) as refused:
            site.fleet.get(path)
        with refused.value:
            assert refused.value.code == status, path
            is_page = root == "/status" and status == 404
            assert refused.value.headers.get_content_type() == ("text/html" if is_page else "text/plain")


@pytest.mark.long
def test_a_lost_worker_shows_with_its_task_whose_log_outlives_it_and_the_master(fleet, tmp_path):
    fleet.start(workers=1)
    inputs, _ = gates(tmp_path, 3)
    (tmp_path / "gated.py").write_text(GATED)
    job = fleet.detach(tmp_path / "gated.py", inputs, "-o", tmp_path / "out", "--maps", 3)

    def api(path):
        return json.loads(fleet.get(f"/api{path}"))

    def printed():
        return api(f"/jobs/{job}/attempts?only=printed")["attempts"]

    wait_until(lambda: any("at the gate" in each["output_tail"] for each in printed()))
    fleet.workers[0].kill()
    wait_until(lambda: not api("/workers")["workers"])
    (held,) = api("/workers")["lost_workers"][0]["attempts"]
    assert held["name"].encode() in fleet.get("/status")
    assert b"\nasyncmr_waiting_tasks 3.0\n" in fleet.get("/metrics")
    assert [finding["kind"] for finding in api(f"/jobs/{job}")["findings"]] == ["waiting", "lost"]
    fleet.master.kill()
    fleet.start_master()
    assert b"waiting at the gate" in fleet.get(f"/status/jobs/{job}/attempts/{held['name']}")
