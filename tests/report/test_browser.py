"""The reports in Chromium, opened from the disk with every host name made to fail."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from monai_fss.io.ledger import Ledger
from monai_fss.report import page, save_thumbnail, write_segment_report
from monai_fss.scoring import evaluate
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


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in ("--headless=new", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Report:
    def __init__(self, browser, path):
        self.browser = browser
        browser.get(path.as_uri())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent.trim())"
        return self.browser.execute_script(script, selector)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    @property
    def names(self):
        return self.texts("#gallery .name")

    @property
    def picture_widths(self):
        script = """return Promise.all([...document.images].map(image => {
            image.loading = "eager"; return image.decode().then(() => image.naturalWidth); }))"""
        return self.browser.execute_script(script)


@pytest.fixture
def opened(chromium):
    yield lambda path: Report(chromium, path)
    assert chromium.get_log("browser") == []  # script errors, failed requests and whatever the page's policy refused


def row(name, confidence, status="ok", area=100, message=""):
    return {"image": name, "status": status, "confidence": confidence, "area_px": area, "message": message}


def segment_report(output, rows, **parts):
    for each in rows:
        save_thumbnail(output, each["image"], PIXELS, box(5, 15)[None])
    return write_segment_report(Ledger(output), rows, parts.pop("labels", OBJECT), **parts)


def test_gallery_starts_with_the_worst_and_sorts_and_filters(opened, tmp_path):
    rows = [
        row("n10", 0.9, area=5),
        row("n2", 0.8, area=0),
        row("low", 0.3, "review"),
        row("bad", None, "failed", None),
    ]
    report = opened(segment_report(tmp_path, rows))
    assert report.names == ["bad", "low", "n2", "n10"]
    assert report.texts(".figures dd") == ["4", "2", "1", "1", "0.80"]
    assert report.picture_widths == [224] * 3
    assert len(report.texts(".plot circle")) == 3
    report.choose("#sort", "name")
    assert report.names == ["bad", "low", "n2", "n10"]
    report.choose("#sort", "area (px)")
    assert report.names == ["n2", "n10", "low", "bad"]
    report.find("#reverse").click()
    assert report.names == ["low", "n10", "n2", "bad"]
    report.choose("[name=status]", "ok")
    assert report.names == ["n10", "n2"]
    report.find("#search").send_keys("N2")
    assert report.names == ["n2"]


def test_users_text_stays_text_in_a_segment_report(opened, tmp_path):
    closing = "</script><script>document.title=1</script>"
    rows = [row(name, index / 10, message=closing) for index, name in enumerate(ODD_NAMES)]
    support = SimpleNamespace(
        name=closing, thumbnail=PIXELS[0], mask=box(5, 15), fiedler=np.eye(4), kept=False, note=closing
    )
    parts = {"labels": {255: closing}, "notes": [closing], "warnings": [closing], "examples": [support]}
    report = opened(segment_report(tmp_path, rows, **parts))
    assert report.browser.title == "Segmentation report"
    assert report.names == ODD_NAMES
    for place in (".warning[role]", ".notes li", ".legend span", ".supports .name"):
        assert report.texts(place)[0] == closing
    assert report.picture_widths == [224] * (len(rows) + 2)
    assert len(report.texts("script")) == 2


def test_evaluation_report_has_tables_plots_and_text_as_text(opened, tmp_path):
    for folder, more in (("truth", None), ("<i>first", 0), ("second", 1)):
        (tmp_path / folder).mkdir()
        for index, name in enumerate(ODD_NAMES):
            mask = box(0, 20 if more is None else 4 * index + 2 + more)
            Image.fromarray(mask).save(tmp_path / folder / f"{name}.png")
    (tmp_path / "groups.csv").write_text("image,<b>site\n=1+1,<u>head\n")
    (tmp_path / "second/=1+1.png").unlink()
    folders = [tmp_path / "<i>first", tmp_path / "second"]
    result = evaluate(folders, tmp_path / "truth", tmp_path / "out", groups=tmp_path / "groups.csv")
    report = opened(tmp_path / "out/report.html")
    assert report.browser.title == "Evaluation report"
    assert report.texts("#tables h2") == ["Means", "Paired differences", "By <b>site", "By object size", "Problems"]
    assert report.texts("td")[0] == "<i>first"
    assert report.texts("td")[2].startswith(f"{result.means['dsc']:.3f} (")
    assert len(report.texts(".plot svg")) == 5
    assert report.texts("b, u") == []
    assert report.names[0] == "=1+1.png"
    report.choose("[name=method]", "<i>first")
    assert report.names == [f"{name}.png" for name in ODD_NAMES]
    assert report.picture_widths == [224] * 5


def test_linked_pictures_show_after_the_folder_is_moved(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "EMBEDDED_PICTURES", 1)
    segment_report(tmp_path / "run", [row(name, 0.9) for name in ODD_NAMES])
    report = opened((tmp_path / "run").rename(tmp_path / "moved #1") / "report.html")
    assert report.picture_widths == [224] * 5


def test_ten_thousand_results_put_one_page_in_the_document(opened, tmp_path):
    rows = [row(f"{index}.jpg", None, "failed", None) for index in range(240)]
    rows += [row(f"{index}.jpg", index / 10_000, area=index) for index in range(240, 10_000)]
    report = opened(write_segment_report(Ledger(tmp_path), rows, OBJECT))
    assert len(report.texts("*")) < 5000
    report.find("#next").click()
    assert report.texts("#count") == ["121 to 240 of 10000"]


def test_a_run_in_which_everything_failed_has_a_report(opened, tmp_path):
    report = opened(write_segment_report(Ledger(tmp_path), [row("caf\udce9", None, "failed", None)], OBJECT))
    assert report.texts(".figures dd") == ["1", "0", "0", "1", "none"]
    assert report.texts("#gallery .status") == ["failed"]
