"""The status page in real Chromium, the metrics and the QA summary."""

import csv
import os
import re
import time
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.load import fill
from photopeak.daemon.node.store import Store
from tests.support import camera
from tests.support.data import program
from tests.support.peers import ENGINES, Node, Pacs, until
from tests.support.running import cli

HOSTILE = "=<script>alert(1)</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def study(number, accession, alive=1):
    scan = camera.encode({window: views * alive for window, views in camera.windows().items()}, study=number)
    scan.AccessionNumber, scan.ManufacturerModelName = accession, HOSTILE
    return [*camera.ct(study=number), scan]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Pacs() as pacs, Node(tmp_path_factory.mktemp("status"), pacs.destination, ENGINES) as node:
        node.send(*study(1, "MARKED-1"), *study(2, "MARKED-2", np.arange(48)[:, None, None] != 5))
        assert [job["state"] for job in node.settle()] == ["done", "held"]
        url, token = re.findall(r": +(\S+)", cli("status", "--config", node.config).out)
        yield node, pacs, url, token
    assert "MARKED" not in node.log.read_text().upper()
    assert token not in node.log.read_text()


@pytest.fixture
def page(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page, troubles = browser.new_page(base_url=site[2], viewport={"width": 1240, "height": 640}), []
        page.on("dialog", lambda dialog: troubles.append(dialog.message))
        page.on("console", lambda message: "Security Policy" in message.text and troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith((site[2], "data:")) or troubles.append(request.url))
        yield page
        browser.close()
    assert not troubles


def sign_in(page, token):
    page.goto("/")
    page.fill("#token", token)
    page.click("button")


def photograph(page, name):
    if folder := os.environ.get("PHOTOPEAK_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_nothing_is_shown_without_the_token(site, page):
    node, _, _, token = site
    for path in ("/", "/jobs/1", "/qa", "/metrics"):
        assert "MARKED" not in (text := page.request.get(path).text())
        assert "Sign in" in text or "Give the token" in text
    assert page.request.get("/health").json() == {"status": "ok"}
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not this node's token")
    assert node.events("operator_refused")

    metrics = page.request.get("/metrics", headers={"Authorization": f"Bearer {token}"}).text()
    assert 'photopeak_jobs{state="held"} 1.0' in metrics
    assert "MARKED" not in metrics


def test_an_operator_finds_a_held_job_and_releases_it(site, page):
    node, pacs, _, token = site
    sign_in(page, token)
    expect(page.get_by_text(HOSTILE)).to_have_count(2)
    page.fill("[name=q]", "marked-2")
    page.keyboard.press("Enter")
    expect(page.locator("td a")).to_have_text(["Job 2"])
    page.click("td a")
    expect(page.locator(".banner")).to_contain_text("Weakest view against its neighbour: 0.0%")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1080, timeout=30_000)
    expect(page.locator("dl")).to_contain_text("SHA-256")
    photograph(page, "job")

    # Another site's form would carry the cookie at most, never the page's own secret.
    assert page.request.post("/jobs/2/release", form={"csrf": "guess"}).status == 403
    assert page.request.get("/jobs/2/release").status == 405
    assert len(pacs.stored) == 1
    page.get_by_role("button", name="Release").click()
    until(lambda: len(pacs.stored) == 2)
    assert pacs.stored[1].SeriesDescription.startswith("QC! dead view")
    assert until(lambda: node.events("operator_released"))[0]["job"] == 2
    cli("release", 2, "--config", node.config).refused("no held result")


def test_a_broken_destination_shows_why_and_recovers(site, page):
    node, pacs, _, token = site
    pacs.stop()
    node.send(*study(3, "MARKED-3"))
    until(lambda: node.events("delivery_failed"))
    sign_in(page, token)
    expect(page.locator("tr", has_text="failing")).to_contain_text("does not answer")
    photograph(page, "overview")
    pacs.start()
    page.get_by_role("button", name="Test").click()
    expect(page.get_by_role("status")).to_have_text("pacs answers.")
    node.job_in("done")
    page.goto("/qa")
    expect(page.locator("h2")).to_have_text(HOSTILE)
    photograph(page, "qa")

    steps = [
        event["event"]
        for event in node.events("job_queued", "job_started", "result_made", "job_done", "delivery_sent")
        if event["job"] == 3
    ]
    assert sorted(steps) == ["delivery_sent", "job_done", "job_queued", "job_started", "result_made"]
    (row,) = csv.DictReader(StringIO(cli("qa", "--config", node.config, "--format", "csv").out))
    assert (row["Scanner"], row["Jobs"], row["Flagged"]) == ("'" + HOSTILE, "3", "1")


def test_the_qa_summary(tmp_path):
    fill(tmp_path / "data", 10)
    (config := tmp_path / "c.toml").write_text('node.data_dir = "data"')
    with Store(tmp_path / "data") as store:
        write, record = store.database.one, '{"quality": [{"name": "counts_per_view", "verdict": "pass", "value": %d}]}'
        write("UPDATE jobs SET scanner = 'Camera', created = ? - 86400 * (10 - id)", time.time())
        write("UPDATE jobs SET state = 'failed' WHERE id = 10")
        write("UPDATE results SET record = printf(?, iif(job_id > 5, 30000, 40000))", record)
        write("UPDATE deliveries SET finished = id WHERE id < 10")
    (row,) = csv.DictReader(StringIO(cli("qa", "--config", config, "--format", "csv").out))
    assert list(row.values()) == [
        "Camera",
        "10",
        "0.3",
        "9",
        "0",
        "0",
        "1",
        "5.0",
        "8.6",
        "counts_per_view: 40,000.0 to 30,000.0",
    ]
    assert cli("qa", "--config", config, "--since", time.strftime("%Y-%m-%d")).out.splitlines()[1].split()[:2] == [
        "Camera",
        "1",
    ]
    assert cli("qa", "--config", config, "--format", "html", "--out", tmp_path / "qa.html").code == 0
    assert "data:image/png" in (tmp_path / "qa.html").read_text()
    cli("qa", "--config", config, "--since", "2999-01-01").refused("--since")
