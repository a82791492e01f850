import os
import shutil

import pytest

HEIGHT = 800
# Without these, Chromium calls its maker's servers at every start.
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def find(*names):
    """Given a driver's path, Selenium downloads nothing."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


def start(name):
    webdriver = pytest.importorskip("selenium.webdriver")
    if name == "firefox":
        options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(find("geckodriver"))
        options.binary_location, options.enable_bidi = find("firefox-esr", "firefox"), True
        options.add_argument("--headless")
        return webdriver.Firefox(options, service)
    options, service = webdriver.ChromeOptions(), webdriver.ChromeService(find("chromedriver"))
    options.binary_location, options.enable_bidi = find("chromium", "chromium-browser"), True
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in ("--headless", "--disable-gpu", "--no-first-run", *CHROMIUM_FLAGS, *["--no-sandbox"] * as_root):
        options.add_argument(flag)
    return webdriver.Chrome(options, service)


class Browser:
    """Selenium's driver, with the few calls that the tests make of it."""

    def __init__(self, driver):
        self.driver, self.errors = driver, []
        driver.script.add_javascript_error_handler(self.errors.append)

    def open(self, path, width=1280):
        viewport = {"width": width, "height": HEIGHT}  # a window cannot be made as narrow as a phone
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, viewport)
        self.driver.get(path.resolve().as_uri())

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression):
        """The values of a JavaScript expression in ``e``, for each element that matches."""
        return self.driver.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
        )

    def one(self, selector, expression):
        return self.each(selector, expression)[0]

    def wait_for(self, selector, expression):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.driver, 20, 0.05).until(lambda _: all(self.each(selector, expression)))


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def running_browser(request):
    with start(request.param) as driver:
        yield Browser(driver)


@pytest.fixture
def browser(running_browser):
    running_browser.errors.clear()
    yield running_browser
    assert not running_browser.errors
