"""Signing in, watching and cancelling a job, and reading on a phone."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from selenium.webdriver import Keys

from tests.browser.tab import NARROW
from tests.fleet import TOKEN
from tests.status.samples import GATED, MARKUP, gates


def test_sign_in_by_the_form_and_open_a_failed_attempts_log(site, tab):
    tab.open(f"{site.url}/status/jobs/{site.failed}")
    tab.find("#key").send_keys("wrong", Keys.ENTER)
    tab.find("[role=alert]", "not this master's key")
    tab.find("#key").send_keys(TOKEN, Keys.ENTER)
    tab.find(".finding.error", f"ValueError: cannot take {MARKUP}")
    tab.click("a", "Open the attempt")
    tab.find("#output", f"looking at {MARKUP}")
    assert "about to fail" in tab.text("#output")
    assert tab.count("img") == 0


def test_watch_a_job_progress_and_cancel_it_by_keyboard_but_not_from_another_site(site, tab, tmp_path):
    inputs, paths = gates(tmp_path, 3)
    tab.open(site.link)
    assert tab.url == f"{site.url}/status"
    job = site.submit("gated", GATED, "--maps", 3, "--no-backups", inputs=inputs)
    tab.find("#runs a", "gated")

    # Another port of this host is the same site to a browser, so its form is sent with the cookie.
    form = f'<form method=post action="{site.url}/status/jobs/{job}/cancel"><button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        tab.open(f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    tab.click("button")
    tab.find("body", "did not come from the dashboard")

    tab.open(f"{site.url}/status/jobs/{job}")
    tab.find("[aria-label=Tasks]", "0 done")
    tab.focus("summary", "Cancel…")
    tab.type(Keys.ENTER, Keys.TAB)
    paths[0].touch()
    tab.find("[aria-label=Tasks]", "1 done")
    tab.find("h2", "Task times")
    assert tab.focused == "Cancel this job"
    tab.type(Keys.ENTER)
    tab.find("h1", "cancelled")
    assert site.fleet.status(job).state == "cancelled"


def test_every_page_fits_a_phone_and_shows_markup_as_text(site, tab, tmp_path):
    tab.resize(*NARROW)
    tab.open(site.link)
    (report := tmp_path / "report.html").write_bytes(site.fleet.get(f"/status/jobs/{site.skewed}/report"))
    job = f"{site.url}/status/jobs/{site.skewed}"
    for url in (f"{site.url}/status", job, f"{job}/attempts", report.as_uri()):
        tab.open(url)
        tab.find("main", f"skewed {MARKUP}")
        assert tab.count("img") == 0
        assert tab.evaluate("innerWidth") == NARROW[0]
        assert not tab.overflows(), url


def test_pages_follow_the_systems_dark_setting(site, tab):
    if tab.driver.name == "firefox":
        pytest.skip("Firefox cannot be told to change its setting")
    tab.open(site.link)
    backgrounds = set()
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        tab.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
