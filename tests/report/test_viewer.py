"""The viewer in Chromium, judged by what is on the screen."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from threading import Thread

import nibabel
import numpy as np
import pytest
from PIL import Image, ImageColor
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from monai_fss.io.ledger import Ledger
from monai_fss.report import save_thumbnail, write_segment_report
from monai_fss.report.overlays import label_colour
from monai_fss.scoring import evaluate
from monai_fss.support.files import read_support
from monai_fss.support.notes import Example
from tests.io.builders import exif
from tests.report.pages import PIXELS, row, segment_report
from tests.scoring.boxes import box

pytestmark = pytest.mark.slow

SCENE = "#viewer .scene"


def near(screen, colour):
    return np.abs(screen - ImageColor.getrgb(colour)).max(axis=-1) < 60


def extent(found, shape):
    """Top, bottom, left and right of what was found on the screen, in the pixels of an image of this shape."""
    rows, columns = np.nonzero(found)
    down, across = np.divide(shape, found.shape)
    return [round(each) for each in (*(down * rows[[0, -1]]), across * columns.min(), across * columns.max())]


def test_each_label_is_outlined_in_place_and_in_proportion_until_that_is_turned_off(opened, tmp_path):
    mask, labels = box(2, 10) + box(18, 27, 128), {255: "a", 128: "b"}
    save_thumbnail(tmp_path, "x", PIXELS, mask[None], (1, 3, 1), labels)
    report = opened(write_segment_report(Ledger(tmp_path), [row("x", 0.9)], labels))
    report.inspect()
    screen = report.screen(SCENE)
    assert screen.shape[0] > 500 and screen.shape[0] / screen.shape[1] == pytest.approx(2, rel=0.01)
    assert extent(near(screen, label_colour(0)), mask.shape) == [5, 15, 2, 10]
    assert extent(near(screen, label_colour(1)), mask.shape) == [5, 15, 18, 27]
    report.press("o")
    assert np.abs(report.screen(SCENE)[2:-2, 2:-2] - 150).max() <= 2
    ActionChains(report.browser).move_to_element_with_offset(report.find(SCENE), 60, 0).perform()
    assert report.texts(".pointed") == ["b"]


def test_zoom_keeps_the_point_under_the_pointer_and_dragging_moves_the_image(opened, tmp_path):
    report = opened(segment_report(tmp_path, [row("x", 0.9)]))
    report.inspect()
    fitted = report.box(SCENE)
    report.press("+", "+")
    left, top, width, height = report.box(SCENE)
    assert width == pytest.approx(2.25 * fitted[2], abs=0.1)
    ActionChains(report.browser).scroll_from_origin(ScrollOrigin.from_viewport(100, 200), 0, -100).perform()
    report.wait(lambda: report.box(SCENE)[2] > width)
    after = report.box(SCENE)
    assert [(100 - after[0]) / after[2], (200 - after[1]) / after[3]] == pytest.approx(
        [(100 - left) / width, (200 - top) / height], abs=0.002
    )
    ActionChains(report.browser, 0).drag_and_drop_by_offset(report.find(".stage"), -30, 20).perform()
    assert report.box(SCENE)[:2] == pytest.approx([after[0] - 30, after[1] + 20], abs=0.1)
    report.press("0")
    assert report.box(SCENE) == fitted


def test_two_fingers_zoom(opened, tmp_path):
    report = opened(segment_report(tmp_path, [row("x", 0.9)]))
    report.inspect()
    width = report.box(SCENE)[2]
    for kind, columns in (("touchStart", (200, 300)), ("touchMove", (200, 400)), ("touchEnd", ())):
        points = [{"x": x, "y": 250, "id": finger} for finger, x in enumerate(columns)]
        report.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert report.box(SCENE)[2] == pytest.approx(2 * width, abs=1)


def test_keys_step_through_the_chosen_results_and_back_closes_the_viewer(opened, tmp_path):
    rows = [row("a", 0.1, "review"), row("b", 0.2), row("c", 0.3, "review"), row("d", None, "failed")]
    report = opened(segment_report(tmp_path, rows))
    report.inspect()
    assert (report.inspected, report.texts(SCENE)) == ("d", [])
    report.browser.back()
    report.wait(lambda: not report.is_inspecting)
    report.choose("[name=status]", "review")
    report.inspect()
    seen = []
    for key in (Keys.LEFT, Keys.RIGHT, Keys.RIGHT, Keys.LEFT, Keys.RIGHT):
        report.press(key)
        seen.append(report.inspected)
    assert seen == ["a", "c", "c", "a", "c"]
    report.close()
    assert report.names == ["a", "c"]
    assert report.run("return document.activeElement.ariaLabel") == "Open c"


def test_a_dot_leads_to_its_case(opened, tmp_path):
    report = opened(segment_report(tmp_path, [row("a", 0.2, area=10), row("b", 0.9, area=900), row("c", 0.5, area=90)]))
    report.inspect(".dot:nth-of-type(3)")
    assert report.inspected == "b"
    report.close()
    ActionChains(report.browser).move_to_element_with_offset(report.find(".dot:nth-of-type(2)"), 5, 4).click().perform()
    assert report.inspected == "c"


@pytest.mark.parametrize("direction", [1, -1])
def test_a_volume_steps_through_its_slices_as_its_file_numbers_them(opened, tmp_path, direction):
    voxels, mask = np.zeros((2, 40, 40, 5), np.uint8)
    voxels[:20], mask[5:20, 5:20, 1] = np.arange(1, 6) * 50, 1
    for folder, array in (("set/images", voxels), ("set/masks", mask)):
        (tmp_path / folder).mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(array, np.diag([-1, -1, 5 * direction, 1])), tmp_path / folder / "v.nii")
    evaluate(tmp_path / "set/masks", tmp_path / "set", tmp_path / "out")
    report = opened(tmp_path / "out/report.html")
    report.inspect()
    assert report.texts(".slices output") == report.texts(".picture small") == ["slice 2 of 5"]
    second = report.screen(SCENE)
    assert extent(near(second, label_colour(0)), (40, 40)) == [5, 20, 5, 20]
    report.press(Keys.UP)
    third = report.screen(SCENE)
    assert report.texts(".slices output") == ["slice 3 of 5"]
    assert not near(third, label_colour(0)).any() and third[-20, 20, 0] > second[-20, 20, 0] + 20
    report.press(Keys.PAGE_DOWN)
    assert report.texts(".slices output") == ["slice 1 of 5"]


def test_swapped_labels_do_not_look_perfect(opened, tmp_path):
    for folder, (left, right) in {"truth": (1, 2), "right": (1, 2), "swapped": (2, 1)}.items():
        (tmp_path / folder).mkdir()
        Image.fromarray(box(2, 10, left) + box(18, 27, right)).save(tmp_path / folder / "x.png")
    evaluate([tmp_path / "swapped", tmp_path / "right"], tmp_path / "truth", tmp_path / "out")
    report = opened(tmp_path / "out/report.html")
    report.inspect()
    swapped = report.screen(SCENE)
    report.press(Keys.RIGHT)
    right = report.screen(SCENE)
    assert extent(near(right, label_colour(1)), (20, 30)) == [5, 15, 18, 27]
    assert extent(near(swapped, label_colour(1)), (20, 30)) == [5, 15, 2, 27]
    assert near(swapped, "#ff1f3d").mean() > 0.03 and not near(right, "#ff1f3d").any()


def test_a_support_opens_at_its_own_size_with_all_its_slices(opened, tmp_path):
    mask = np.zeros((60, 40, 6), np.uint8)
    mask[10:30, 10:20, 1:5] = 1
    support = read_support(100 * mask, mask)
    examples = [Example.of("kept", support), Example.of("changed", read_support(100 * mask[::-1], mask[::-1]))]
    report = opened(segment_report(tmp_path, [row("x", 0.9)], examples=examples, load_support=lambda _: support))
    report.inspect(".supports .picture")
    assert (report.picture_widths(SCENE), report.texts(".slices output")) == ([60], ["slice 2 of 6"])
    assert not report.find("#decision").is_displayed()
    report.press(Keys.RIGHT)
    assert (report.inspected, report.picture_widths(SCENE)) == ("changed", [224])


def test_a_large_image_is_shown_from_its_own_file_while_that_can_be_found(opened, tmp_path):
    stored, root = np.zeros((1700, 400), np.uint8), tmp_path / "project"
    stored[:850] = 255
    for folder in ("images/a #1", "masks/a #1"):
        (root / folder).mkdir(parents=True)
    Image.fromarray(stored).save(root / "images/a #1/%41?.jpg", exif=exif(6))
    Image.fromarray(np.rot90(stored, -1)).save(root / "masks/a #1/%41?.png")
    evaluate(root / "masks", root, root / "out")

    def shown(page):
        report = opened(page)
        report.inspect()
        screen = report.screen(SCENE)
        assert screen[40, 40, 0] < 60 < 200 < screen[40, -40, 0]
        return report.picture_widths(SCENE), bool(report.texts("#notice")[0]), len(report.missing_files())

    assert shown(root / "out/report.html") == ([1700], False, 0)
    moved = root.rename(tmp_path / "moved")
    assert shown(moved / "out/report.html") == ([1700], False, 1)
    shutil.rmtree(moved / "images")
    assert shown(moved / "out/report.html") == ([850], True, 2)
    shutil.rmtree(moved / "out/report_files")
    assert shown(moved / "out/report.html")[1:] == (True, 1)


def test_another_page_can_import_the_viewer_and_its_outlines_enclose_exactly_the_mask(chromium, tmp_path):
    shutil.copy(files("monai_fss.report") / "web/viewer.js", tmp_path)
    (tmp_path / "index.html").write_text(
        '<link rel="icon" href="data:,"><div style="width: 400px; height: 400px"></div>'
    )
    values = np.random.default_rng(0).integers(0, 3, (9, 12))  # with holes, and pixels that touch at a corner
    script = """return import("./viewer.js").then(({ Viewer }) => {
        const labels = [{ name: "a", colour: "red" }, { name: "b", colour: "blue" }], values = arguments[0];
        const slice = { picture: null, layers: [{ width: 12, height: 9, values, labels, style: "dashed" }] };
        const viewer = new Viewer(document.querySelector("div"));
        viewer.show({ width: 12, height: 9, aspect: 12 / 9, depth: 1, first: 0, slice: () => slice });
        const holds = (index) => [...document.querySelectorAll("path")]
            .filter((path) => path.isPointInFill(new DOMPoint(index % 12 + 0.5, Math.floor(index / 12) + 0.5)))
            .map((path) => path.style.color).join();
        const { right, top } = document.querySelector(".scene").getBoundingClientRect();
        return [values.map((_, index) => holds(index)), viewer.pixelAt({ clientX: right - 1, clientY: top + 1 })];
    })"""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            chromium.get(f"http://127.0.0.1:{server.server_port}/")
            colours, corner = chromium.execute_script(script, values.ravel().tolist())
        finally:
            server.shutdown()
    assert colours == np.take(["", "red", "blue"], values.ravel()).tolist()
    assert corner == [11, 0]
