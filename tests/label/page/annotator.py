"""Using the annotation page as a person does."""

import io

import numpy as np
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder

from tests.report.pages import Report

SCENE = "#viewer .scene"


class Annotator(Report):
    """Points are (x, y) in the pixels of the image, whose (width, height) is `size`."""

    def __init__(self, browser, url, width=1200, height=760, wait=True):
        self.browser, self.run, self.size = browser, browser.execute_script, None
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.set_script_timeout(110)  # within the driver's own limit
        browser.get(url)
        if wait:
            self.settle()

    def text(self, selector):
        return self.texts(selector)[0]

    def wait_for(self, selector, text=""):
        """Until there is such an element with a text that starts so. Polling would take the server's processor."""
        script = """
            const [selector, text, done] = arguments;
            const isThere = () => document.querySelector(selector)?.textContent.startsWith(text);
            const look = () => isThere() && done(watch.disconnect());
            const watch = new MutationObserver(look);
            watch.observe(document, { subtree: true, childList: true, attributes: true });
            look()"""
        self.browser.execute_async_script(script, selector, text)

    def settle(self):
        self.wait_for("#editor[aria-busy=false]")
        for size in self.each(f"{SCENE} svg", "[node.viewBox.baseVal.width, node.viewBox.baseVal.height]"):
            self.size = tuple(size)

    def press(self, *keys):
        ActionChains(self.browser, 0).send_keys(*keys).perform()
        self.settle()

    def press_with(self, modifier, *keys):
        ActionChains(self.browser, 0).key_down(modifier).send_keys(*keys).key_up(modifier).perform()
        self.settle()

    def push(self, selector):
        self.find(selector).click()
        self.settle()

    def open(self, name):
        self.press("/")
        self.press_with(Keys.CONTROL, "a")
        self.press(name, Keys.ENTER)
        assert self.text("#name") == name, self.text("#error")

    def reload(self):
        self.browser.refresh()
        self.settle()

    def drag(self, *points, button=0):
        """With one point it is a click."""
        left, top, width, height = self.box(SCENE)
        places = (np.add(points, 0.5) / self.size * (width, height) + (left, top)).round().astype(int).tolist()
        actions = ActionBuilder(self.browser, duration=0)
        actions.pointer_action.move_to_location(*places[0]).pointer_down(button)
        for place in places[1:]:
            actions.pointer_action.move_to_location(*place)
        actions.pointer_action.pointer_up(button)
        actions.perform()
        self.settle()

    def go_to_slice(self, index):
        script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
        self.run(script, self.find(".slices input"), index + 1)

    def mask(self, layer=0):
        """The (H, W) places of the labels that are outlined on the screen."""
        script = """
            const [selector, layer, width, height] = arguments, values = new Uint8Array(width * height);
            const colours = [...document.querySelectorAll("#labels .swatch")].map((each) => each.style.color);
            for (const path of document.querySelectorAll(`${selector} svg`)[layer].querySelectorAll(":not(.shadow)")) {
              const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
              context.fill(new Path2D(path.getAttribute("d")));
              const { data } = context.getImageData(0, 0, width, height);
              const place = colours.indexOf(path.style.color) + 1 || 1;
              values.forEach((_, index) => data[4 * index + 3] && (values[index] = place));
            }
            return values.join("")"""
        digits = self.run(script, SCENE, layer, *self.size)
        return (np.frombuffer(digits.encode(), np.uint8) - ord("0")).reshape(self.size[::-1])

    def picture(self):
        """The image on the screen, without its outlines, as (H, W) grey levels of its own size."""
        self.press("o")
        self.picture_widths(SCENE)
        left, top, width, height = self.box(SCENE)
        screen = Image.open(io.BytesIO(self.browser.get_screenshot_as_png())).convert("L")
        self.press("o")
        return np.array(screen.resize(self.size, box=(left, top, left + width, top + height)))
