"""A browser's tab as tests use it. Elements are named by CSS selectors, and steps wait for them."""

from contextlib import suppress

from selenium.common import ElementNotInteractableException, StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from tests.fleet import wait_until

WIDE, NARROW = (1280, 900), (360, 700)

_FIND = """
const [selector, text] = arguments;
const hasText = each => (each.innerText ?? each.textContent).includes(text);
return [...document.querySelectorAll(selector)].find(hasText);
"""


class Tab:
    """`driver` is Selenium's, for whatever else a test needs."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)

    @property
    def url(self):
        return self.driver.current_url

    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, viewport)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def find(self, selector, text=""):
        """The first such element that shows the text, once there is one."""
        try:
            return wait_until(lambda: self.driver.execute_script(_FIND, selector, text))
        except AssertionError:
            raise AssertionError(f"no {selector} with {text!r} in:\n{self.text('body')}") from None

    def text(self, selector="main"):
        """What all such elements show now."""
        return "\n".join(self.texts(selector))

    def texts(self, selector):
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map(each => each.innerText ?? each.textContent)",
            selector,
        )

    def count(self, selector):
        return len(self.driver.find_elements(By.CSS_SELECTOR, selector))

    def click(self, selector, text=""):
        def clicked():
            with suppress(StaleElementReferenceException, ElementNotInteractableException):
                self.find(selector, text).click()
                return True

        wait_until(clicked, what=f"a click on {selector}")

    def focus(self, selector, text=""):
        self.evaluate("arguments[0].focus()", self.find(selector, text))

    @property
    def focused(self):
        """The text of the element that has the focus."""
        return self.evaluate("document.activeElement.innerText")

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def overflows(self):
        """Whether the page scrolls sideways."""
        return self.evaluate("document.documentElement.scrollWidth > innerWidth")

    def screenshot(self, path):
        """Of the whole page."""
        width, height = self.evaluate("[innerWidth, innerHeight]")
        self.resize(width, self.evaluate("document.documentElement.scrollHeight"))
        self.driver.save_screenshot(path)
        self.resize(width, height)
