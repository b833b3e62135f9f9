"""The pages in real Chromium. Any script error, blocked resource or dialog fails the test."""

import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from tests.fleet import TOKEN
from tests.status.samples import GATED, MARKUP, gates

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH: apt-get install chromium")
expect.set_options(timeout=60_000)


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *OFFLINE])
        page, problems = await browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield page
        await browser.close()
    assert problems == []


async def test_sign_in_by_the_form_and_open_a_failed_attempts_log(site, page):
    await page.goto(f"{site.url}/status/jobs/{site.failed}")
    for secret in ("wrong", TOKEN):
        await page.get_by_label("Key or token").fill(secret)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_have_count(int(secret != TOKEN))
    await expect(page.locator(".finding.error")).to_contain_text(f"ValueError: cannot take {MARKUP}")
    await page.get_by_role("link", name="Open the attempt").click()
    await expect(page.locator("#output")).to_contain_text(f"looking at {MARKUP}")
    await expect(page.locator("#output")).to_contain_text("about to fail")
    assert await page.locator("img").count() == 0


async def test_watch_a_job_progress_and_cancel_it_by_keyboard_but_not_from_another_site(site, page, tmp_path):
    inputs, paths = gates(tmp_path, 3)
    await page.goto(site.link)
    assert page.url == f"{site.url}/status"
    job = site.submit("gated", GATED, "--maps", 3, "--no-backups", inputs=inputs)
    await page.locator("#active").get_by_role("link", name="gated").click()
    tasks = page.get_by_label("Tasks")
    await expect(tasks).to_contain_text("0 done")

    # Another port of this host is the same site to a browser, so its form is sent with the cookie.
    async def other_page(_):
        form = f'<form method=post action="{site.url}/status/jobs/{job}/cancel"><button>Go</button></form>'
        return web.Response(text=form, content_type="text/html")

    other = web.Application()
    other.router.add_get("/", other_page)
    async with TestServer(other, host="127.0.0.1") as server:
        await page.goto(str(server.make_url("/")))
        await page.get_by_role("button").click()
        await expect(page.locator("body")).to_contain_text("did not come from the dashboard")

    await page.goto(f"{site.url}/status/jobs/{job}")
    await page.get_by_text("Cancel…").press("Enter")
    await page.keyboard.press("Tab")
    paths[0].touch()
    await expect(tasks).to_contain_text("1 done")
    await expect(page.get_by_role("heading", name="Task times")).to_be_visible()
    await expect(page.get_by_role("button", name="Cancel this job")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_contain_text("cancelled")
    assert site.fleet.status(job).state == "cancelled"


async def test_every_page_fits_a_phone_and_shows_markup_as_text(site, page, tmp_path):
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(site.link)
    (report := tmp_path / "report.html").write_bytes(site.fleet.get(f"/status/jobs/{site.skewed}/report"))
    job = f"{site.url}/status/jobs/{site.skewed}"
    for url in (f"{site.url}/status", job, f"{job}/attempts", report.as_uri()):
        await page.goto(url)
        await expect(page.locator("main")).to_contain_text(f"skewed {MARKUP}")
        assert await page.locator("img").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, url
    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
