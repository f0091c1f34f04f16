import os
import shutil

import pytest
from selenium import webdriver

FLAGS = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def chromium():
    browser, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    assert browser and driver, "install Chromium and its driver (Debian: chromium chromium-driver)"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*FLAGS, "--disable-dev-shm-usage", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver
