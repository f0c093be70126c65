"""Using OHIF's MONAI Label panel as a person does, and reading what OHIF then holds."""

import numpy as np
from nibabel.affines import from_matvec
from selenium.common.exceptions import JavascriptException, StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.label.clients.phantom import places_of

LPS = np.array([-1, -1, 1])
VIEWPORT = """services.cornerstoneViewportService.getCornerstoneViewport(
    services.viewportGridService.getState().activeViewportId)"""
LABELMAP = "services.segmentationService.getLabelmapVolume('1')"


class Ohif:
    """A study that is open in OHIF, connected to a server. Points are in RAS, and arrays are indexed (i, j, k)."""

    def __init__(self, browser, site, server):
        self.browser, self.site, self.server = browser, site, server
        # Without it, the panel would ask whatever listens on port 8000.
        browser.execute_cdp_cmd("Network.setCookie", {"url": site, "name": "MONAILABEL_SERVER_URL", "value": server})

    def open(self, study):
        self.browser.get(f"{self.site}/ohif/monai-label?StudyInstanceUIDs={study}")
        self.wait(lambda: self.value(f"cornerstone.cache.getVolume({VIEWPORT}.getVolumeId()).loadStatus.loaded"))
        assert self.find("//input[@id='monailabelServerURL']").get_attribute("value") == self.server
        self.press("//table[@class='settingsTable']//button")
        self.wait(lambda: self.value(f"{LABELMAP}.dimensions"))

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def wait(self, condition):
        not_yet = (JavascriptException, StaleElementReferenceException)
        return WebDriverWait(self.browser, 600, 0.3, not_yet).until(lambda _: condition())

    def find(self, xpath):
        return self.wait(lambda: self.browser.find_element(By.XPATH, xpath))

    def press(self, xpath):
        """By script, since notifications slide over the panel."""
        self.browser.execute_script("arguments[0].click()", self.find(xpath))

    def open_tab(self, title):
        self.tab = f"//div[@class='tab'][label='{title}']"
        self.press(f"{self.tab}/label")

    def model(self):
        return self.find(f"{self.tab}//select").get_attribute("value")

    def choose_label(self, name):
        self.press(f"{self.tab}//tr[td='{name}']")

    def click(self, point):
        """Go to the point's slice, and click on it with the mouse."""
        script = f"""const viewport = {VIEWPORT};
            viewport.jumpToWorld(arguments[0]);
            const [x, y] = viewport.worldToCanvas(arguments[0]), box = viewport.element.getBoundingClientRect();
            return [box.left + x, box.top + y]"""
        count = """cornerstoneTools.annotation.state.getAllAnnotations().filter(
            annotation => annotation.metadata.toolName == 'ProbeMONAILabel').length"""
        x, y = self.browser.execute_script(script, (LPS * point).tolist())
        before, actions = self.value(count), ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(round(x), round(y))
        actions.click().perform()
        self.wait(lambda: self.value(count) > before)

    def run(self):
        """Press Run, and wait until the panel's log says that it has taken the answer in."""

        def is_done():
            log = self.browser.get_log("browser")
            assert not [entry for entry in log if entry["level"] == "SEVERE" and "/infer/" in entry["message"]]
            return any("updated the segmentation's scalar data" in entry["message"] for entry in log)

        self.press(f"{self.tab}//button[.='Run']")
        self.wait(is_done)

    def places(self):
        """Where OHIF shows each voxel."""
        keys = ("dimensions", "direction", "spacing", "origin")
        shape, direction, spacing, origin = (self.value(f"[...{LABELMAP}.{key}]") for key in keys)
        return places_of(from_matvec(np.reshape(direction, (3, 3)).T * spacing, origin), shape) * LPS

    def segment(self, name):
        segments = self.value("Object.values(services.segmentationService.getSegmentations()[0].config.segments)")
        (index,) = (segment["segmentIndex"] for segment in segments if segment["label"] == name)
        voxels = self.value(f"[...{LABELMAP}.voxelManager.getCompleteScalarDataArray()]")
        return np.reshape(voxels, self.value(f"{LABELMAP}.dimensions"), order="F") == index
