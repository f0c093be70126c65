"""Making small reports, and using one as a person does."""

import io

import numpy as np
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from monai_fss.io.ledger import Ledger
from monai_fss.report import save_thumbnail, write_segment_report
from tests.scoring.boxes import box

ODD_NAMES = [
    "<script>document.title=1",
    "<img src=x onerror=document.title=1>",
    "=1+1",
    "a\"b'&amp;#?%41",
    "{{7*7}}<!--",
]
PIXELS = np.full((1, 32, 32, 3), 150, np.uint8)
OBJECT = {255: "object"}


def row(name, confidence, status="ok", area=100, message="", **more):
    return {"image": name, "status": status, "confidence": confidence, "area_px": area, "message": message, **more}


def segment_report(output, rows, **parts):
    for each in rows:
        save_thumbnail(output, each["image"], PIXELS, box(5, 15)[None])
    return write_segment_report(Ledger(output), rows, parts.pop("labels", OBJECT), **parts)


class Report:
    def __init__(self, browser, path, width=900, height=600):
        self.browser, self.run = browser, browser.execute_script
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(path.as_uri())

    def each(self, selector, expression):
        return self.run(f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "node.textContent.trim()")

    def box(self, selector):
        """Left, top, width and height on the screen."""
        (found,) = self.each(selector, "node.getBoundingClientRect()")
        return [found[side] for side in ("left", "top", "width", "height")]

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    def wait(self, condition):
        return WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def inspect(self, selector="#gallery .picture"):
        self.find(selector).click()
        self.press()

    def press(self, *keys):
        """Press keys, and wait for whatever the viewer then loads."""
        ActionChains(self.browser).send_keys(*keys).perform()
        self.wait(lambda: self.each("#inspector", "node.ariaBusy") == ["false"])

    def close(self):
        self.press(Keys.ESCAPE)
        self.wait(lambda: not self.is_inspecting)
        self.run("return new Promise(requestAnimationFrame).then(() => new Promise(requestAnimationFrame))")

    def screen(self, selector):
        """What an element looks like, as (H, W, 3)."""
        self.picture_widths(selector)
        left, top, width, height = map(round, self.box(selector))
        pixels = np.array(Image.open(io.BytesIO(self.browser.get_screenshot_as_png())).convert("RGB"), int)
        return pixels[top : top + height, left : left + width]

    def picture_widths(self, within="body"):
        self.wait(lambda: not self.texts(".picture:empty"))
        script = """return Promise.all([...document.querySelectorAll(`${arguments[0]} img`)].map(
            image => image.decode().then(() => image.naturalWidth)))"""
        return self.run(script, within)

    def missing_files(self):
        """Take from the log the requests that failed, which must be all that it has."""
        messages = [entry["message"] for entry in self.browser.get_log("browser")]
        assert all("ERR_FILE_NOT_FOUND" in message for message in messages)
        return messages

    @property
    def is_inspecting(self):
        return self.each("#inspector", "node.open") == [True]

    @property
    def names(self):
        return self.texts("#gallery .name")

    @property
    def inspected(self):
        return self.texts("#heading .name")[0]
