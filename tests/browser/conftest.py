"""Each test that takes `tab` runs in Chromium and in Firefox. A script error or a blocked load fails it."""

import pytest

from tests.browser.browsers import PROGRAMS, launched
from tests.browser.tab import WIDE, Tab
from tests.status.conftest import site  # noqa: F401

_REPORT_VIOLATIONS = """() => addEventListener(
    "securitypolicyviolation", event => console.error("Blocked: " + event.violatedDirective)
)"""


@pytest.fixture(scope="session", params=PROGRAMS)
def browser(request):
    """Selenium's driver, and the list to which its pages' problems are added."""
    with launched(request.param) as driver:
        problems = []
        driver.script.add_preload_script(_REPORT_VIOLATIONS)
        driver.script.add_javascript_error_handler(problems.append)
        driver.script.add_console_message_handler(problems.append)
        yield driver, problems


@pytest.fixture
def tab(browser):
    """Wide, and signed in nowhere. An open dialog makes its next step raise."""
    driver, problems = browser
    tab = Tab(driver)
    tab.resize(*WIDE)
    problems.clear()
    yield tab
    tab.open("about:blank")
    driver.storage.delete_cookies()
    assert problems == []
