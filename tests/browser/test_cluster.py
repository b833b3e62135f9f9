"""The pages while workers and the master come and go, and behind a proxy."""

import ssl
from urllib.parse import urljoin

import aiohttp
import pytest
import trustme
from aiohttp import web
from selenium.webdriver import Keys

from asyncmr.master.status.pages import page
from asyncmr.master.status.sign_in import link, view_key
from tests.browser.tab import NARROW
from tests.fleet import TOKEN, Background
from tests.status.samples import GATED, gates
from tests.status.stage import Stage

PREFIX = "/tools/asyncmr"


def test_a_lost_worker_is_named_and_kept_and_lost_contact_is_in_sight(fleet, tab, tmp_path):
    fleet.start_master()
    worker = fleet.start_worker(name="doomed")
    inputs, _ = gates(tmp_path, 1)
    (tmp_path / "gated.py").write_text(GATED)
    job = fleet.detach(tmp_path / "gated.py", inputs, "-o", tmp_path / "out")
    tab.resize(NARROW[0], 300)
    tab.open(link(fleet.url, TOKEN))
    tab.open(f"{fleet.url}/status/jobs/{job}/attempts/map-0-1")
    tab.find("#output", "waiting at the gate")
    worker.kill()
    tab.find("h1", "lost")
    assert tab.texts("#output h3") == ["Error", "Standard output"]

    tab.open(f"{fleet.url}/status/jobs/{job}")
    tab.find("[data-part=finding-lost]", "Worker doomed: 1 attempt lost")
    tab.evaluate("scrollTo(0, 10000)")
    fleet.master.kill()
    box = tab.evaluate("arguments[0].getBoundingClientRect()", tab.find("#connection", "does not answer"))
    assert tab.evaluate("scrollY") > 300 > box["bottom"] > box["top"] >= 0
    fleet.start_master()
    tab.open(f"{fleet.url}/status")
    assert "doomed" in tab.text("#lost") and "map-0-1" in tab.text("#lost")


def test_a_link_keeps_the_focus_while_jobs_end(site, tab, tmp_path):
    paths = []
    for name in ("older", "newer"):
        (tmp_path / name).mkdir()
        inputs, (path,) = gates(tmp_path / name, 1)
        site.submit(f"{name}-{tab.driver.name}", GATED, inputs=inputs)
        paths.append(path)
    tab.open(site.link)
    tab.focus("main a", f"newer-{tab.driver.name}")
    focused = tab.focused
    for name, path in zip(("older", "newer"), paths, strict=True):
        path.touch()
        tab.find("main tr:has(.badge.succeeded)", f"{name}-{tab.driver.name}")
        assert tab.focused == focused


def test_tasks_that_wait_for_a_slot_do_not_run_and_a_moved_one_is_no_retry(tab, tmp_path):
    def show():
        (tmp_path / "job.html").write_bytes(
            page("job", now=scene.now, job=scene.document(), form_proof="").body
        )
        tab.open((tmp_path / "job.html").as_uri())

    scene = Stage(slots=3)
    scene.submit(maps=1, reducers=8)
    scene.finish_all("map")
    reducers = scene.running("reduce")
    assert len(reducers) > 3  # The worker fetches ahead.
    for number, attempt in enumerate(reducers):
        scene.advance(attempt, "running" if number < 3 else "queued", slot=number % 3)
    show()
    assert "0 done · 3 running · 5 idle" in tab.text("[aria-label=Tasks]")
    assert f"3 running attempts, and {len(reducers) - 3} waiting" in tab.text("[data-part=running] h2")

    scene.now += 2
    scene.advance(reducers[-1], "queued", seconds=2)
    scene.join("spare", slots=4)
    scene.decide(scene.scheduler.tick)
    (moved,) = (each for each in scene.running("reduce") if each.number == 2)
    scene.advance(moved)
    show()
    assert tab.count(".lanes rect.reduce") == 4 and tab.count(".lanes rect.retry") == 0


@pytest.fixture
def proxy(site):
    """The address of an HTTPS server that passes on what is below `PREFIX`, and the paths that it refused."""
    strays, background = [], Background()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def forward(request):
        if not request.path.startswith(f"{PREFIX}/"):
            strays.append(request.path)
            raise web.HTTPNotFound
        url, headers = site.url + request.raw_path.removeprefix(PREFIX), request.headers.copy()
        headers["X-Forwarded-Proto"] = "https"
        options = {"headers": headers, "data": await request.read(), "allow_redirects": False}
        async with aiohttp.request(request.method, url, **options) as answer:
            return web.Response(status=answer.status, headers=answer.headers, body=await answer.read())

    async def start():
        runner = web.ServerRunner(web.Server(forward), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        return runner

    runner = background.start(start()).result()
    yield f"https://127.0.0.1:{runner.addresses[0][1]}{PREFIX}", strays
    background.start(runner.cleanup()).result()
    background.close()


def test_the_dashboard_works_over_tls_below_a_path_prefix(site, tab, proxy, tmp_path):
    root, strays = proxy
    inputs, paths = gates(tmp_path, 2)
    job = site.submit("proxied", GATED, "--maps", 2, inputs=inputs)
    tab.open(f"{root}/status/jobs/{job}")
    tab.find("#key").send_keys(view_key(TOKEN), Keys.ENTER)
    tab.find("[aria-label=Tasks]", "0 done")
    assert tab.url == f"{root}/status/jobs/{job}"
    assert [cookie["secure"] for cookie in tab.driver.get_cookies()] == [True]
    paths[0].touch()
    tab.find("[aria-label=Tasks]", "1 done")

    tab.click("summary", "Cancel…")
    tab.find("details[open]")
    tab.type(Keys.ESCAPE)
    assert (tab.count("details[open]"), tab.focused) == (0, "Cancel…")
    tab.click("summary", "Cancel…")
    tab.click("button", "Cancel this job")
    tab.find("h1", "cancelled")

    of_job = (f"/status/runs/{job}", f"/status/jobs/{job}", f"/status/jobs/{job}/attempts/map-0-1")
    for path in ("/", *of_job, "/status/jobs/none"):
        tab.open(root + path)
        hrefs = tab.evaluate("[...document.querySelectorAll('a[href]')].map(a => a.getAttribute('href'))")
        links = [urljoin(tab.url, href) for href in hrefs]
        assert links and all(each.startswith(f"{root}/") for each in links), path
    assert strays == []
