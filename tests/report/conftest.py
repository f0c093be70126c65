"""Chromium, which opens the reports from the disk with every host name made to fail."""

import shutil

import pytest
from selenium import webdriver

from tests.report.pages import Report


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in ("--headless=new", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(argument)
    options.add_argument("--disable-features=BackForwardCache")  # so that Back builds the page again
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def opened(chromium):
    yield lambda path, **screen: Report(chromium, path, **screen)
    chromium.execute_script("localStorage.clear()")
    assert chromium.get_log("browser") == []  # script errors, failed requests and whatever the page's policy refused
