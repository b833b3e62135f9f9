"""Starts the system's Chromium or Firefox through WebDriver, with no way out but loopback."""

import os
import shutil
import socket
from contextlib import contextmanager

import pytest
from selenium import webdriver

# The names that a browser may have on PATH, and its driver.
PROGRAMS = {
    "chromium": (("chromium", "chromium-browser"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}


@contextmanager
def launched(name):
    """Selenium's driver. The browser looks no name up, and sends other hosts' requests to a dead end."""
    names, driver_name = PROGRAMS[name]
    program, driver_path = next(filter(None, map(shutil.which, names)), None), shutil.which(driver_name)
    if not (program and driver_path):
        pytest.skip(f"needs {name} and {driver_name} on PATH")
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))  # It does not listen, so it refuses every connection.
        port = dead_end.getsockname()[1]
        if name == "chromium":
            start, options, service = webdriver.Chrome, _chromium_options(port), webdriver.ChromeService
        else:
            start, options, service = webdriver.Firefox, _firefox_options(port), webdriver.FirefoxService
        options.binary_location, options.enable_bidi = program, True
        options.accept_insecure_certs = True  # Tests make their own.
        with start(options=options, service=service(driver_path)) as driver:
            yield driver


def _chromium_options(proxy_port):
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--proxy-server=127.0.0.1:{proxy_port}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return options


def _firefox_options(proxy_port):
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    for name, value in {
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": proxy_port,
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
    }.items():
        options.set_preference(name, value)
    return options
