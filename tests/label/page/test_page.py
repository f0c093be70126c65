"""The page in Chromium, against a real server. The tests share its labels, and each has images of its own."""

import csv
import io
import re
from contextlib import ExitStack

import nibabel
import numpy as np
import pytest
import requests
from PIL import Image
from selenium.webdriver import Keys

from benchmarks.label_server import label_command, running
from monai_fss.label.page.rest import OUTPUT
from tests.label.page.annotator import SCENE, Annotator
from tests.label.scenes import ball, save, scene, write_scenes, write_series
from tests.label.test_setups import realm
from tests.masks import dice

pytestmark = pytest.mark.slow

__all__ = ["realm"]

ODD_IMAGE, ODD_LABEL = "<img src=x onerror=document.title=1>&#+%41.png", "<b>square"
RIGHT_BUTTON = 2


class Studies:
    """A folder, and its server."""

    def __init__(self, folder):
        self.folder, self.masks, self._stack = folder, write_scenes(folder, 6), ExitStack()
        save(folder / ODD_IMAGE, scene(9)[0])
        write_series(folder / "series")
        voxels = ball()[0].T  # the same patient twice: to the left and the back, and to the left and the front
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1, -2, 3, 1.0])), folder / "lps.nii")
        nibabel.save(nibabel.Nifti1Image(voxels[:, ::-1], np.diag([-1, 2, 3, 1.0])), folder / "las.nii")

    def start(self, port=0):
        self.stop()
        command = label_command(self.folder, "--labels", f"disc,{ODD_LABEL}", "--port", port)
        self.server = self._stack.enter_context(running(command))

    def stop(self):
        self._stack.close()

    def label(self, name):
        return np.array(Image.open(self.folder / f"labels/final/{name}.png"))


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    (studies := Studies(tmp_path_factory.mktemp("studies"))).start()
    yield studies
    studies.stop()


@pytest.fixture
def visit(chromium, studies):
    """Open an image as a person whom the server does not know yet."""

    def visit(name, person=None):
        chromium.get(f"{studies.server.url}/page/icon.svg")
        chromium.delete_all_cookies()
        if person:
            chromium.execute_script(f"document.cookie = 'annotator={person}'")
        chromium.execute_script("sessionStorage.clear(); sessionStorage.image = arguments[0]", name)
        return Annotator(chromium, studies.server.url)

    yield visit
    chromium.get("about:blank")
    # A script's error or whatever the page's policy refused. Some tests make a request fail.
    assert [entry for entry in chromium.get_log("browser") if entry["source"] != "network"] == []


def box_round(mask):
    rows, columns = np.nonzero(mask)
    return (columns.min(), rows.min()), (columns.max(), rows.max())


def wait_until_saved(page):
    page.wait(
        lambda: page.run("return Object.values(sessionStorage).some((each) => /^{.ids.:\\[.\\w+.]}$/.test(each))")
    )


def test_with_no_label_a_volume_starts_empty(visit):
    page = visit("series")
    assert (
        page.text("#state") == "No proposal until there is a label" and page.text("#submit-text") == "Submit as empty"
    )
    page.drag((38, 13), button=RIGHT_BUTTON)
    assert not page.mask().any() and page.text("#doing").startswith("That changed nothing")


def test_two_pictures_are_annotated_from_nothing_and_teach_the_next(visit, studies):
    page, truth = visit("scene_0.png"), studies.masks["scene_0.png"]
    assert page.text("#state") == "A guess" and page.text("#done") == "0 of 10 labelled"
    page.press("x")
    for label in (1, 2):
        page.press(str(label))
        page.drag(*box_round(truth == label))
    boxed = page.mask()
    assert min(dice(boxed == label, truth == label) for label in (1, 2)) > 0.7
    page.press("b")
    page.drag((90, 8), (110, 8))
    page.press("a")
    page.drag((190, 110))
    assert page.mask()[8, 100] == page.mask()[110, 190] == 2
    page.drag((100, 8), button=RIGHT_BUTTON)
    assert not page.mask()[8, 100]
    page.press_with(Keys.CONTROL, "zzzz", "y")
    assert np.array_equal(page.mask(), boxed)
    page.press(Keys.ENTER)
    assert np.array_equal(studies.label("scene_0.png"), boxed)
    assert page.text("#done") == "1 of 10 labelled" and page.text("#name") != "scene_0.png"
    assert not any("scene_0.png" in draft.read_text() for draft in studies.folder.glob("labels/.drafts/*/*.json"))

    page.open("scene_1.png")
    assert re.match(r"Proposal, confidence [01]\.\d\d", page.text("#state"))
    assert dice(page.mask() == 1, studies.masks["scene_1.png"] == 1) > 0.7
    page.press(Keys.ENTER)
    page.open("scene_0.png")
    assert page.text("#state") == "Submitted" and np.array_equal(page.mask(), boxed)
    page.wait_for("#expected-note", "From leaving out each of 2 labels.")
    assert re.fullmatch(rf"disc [01]\.\d\d, {ODD_LABEL} [01]\.\d\d", page.text("#expected"))


def test_the_keyboard_alone_draws_fills_and_erases_and_names_stay_text(visit):
    page = visit(ODD_IMAGE)
    assert page.texts("#name, #labels bdi") == [ODD_IMAGE, "disc", ODD_LABEL]
    page.press("2", Keys.DELETE, "1", Keys.DELETE)
    assert page.text("#submit-text") == "Submit as empty" and page.browser.title == "Annotate · monai-fss"
    page.press("b", " ", Keys.RIGHT * 8, Keys.DOWN * 8, Keys.LEFT * 8, Keys.UP * 8, " ")
    assert page.mask()[60, 110] == 1 and not page.mask()[74, 114]
    page.press("f")
    assert page.mask()[74, 114] == 1
    page.press("e", "++", "  ")
    assert not page.mask()[60, 100] and page.mask()[60, 110] == 1
    page.press("?")
    assert page.each("#keys", "node.open") == [True]


@pytest.mark.parametrize("name", ["lps.nii", "las.nii"])
def test_a_volume_is_shown_upright_and_in_proportion(visit, name):
    page, truth = visit(name), ball()[1]
    page.go_to_slice(0)
    page.press(Keys.PAGE_UP * 2)
    width, height = page.box(SCENE)[2:]
    assert page.text(".slices output") == "slice 3 of 8" and width / height == pytest.approx(56 / 80, abs=0.01)
    assert dice(page.picture() > 128, truth[2]) > 0.95


def test_a_volume_is_completed_from_one_slice_and_one_that_is_blank(visit):
    page, truth = visit("las.nii"), ball()[1]
    page.go_to_slice(2)
    page.press("2", Keys.DELETE, "1", Keys.DELETE, "b")
    angles = np.linspace(0, 2 * np.pi, 13)
    page.drag(*np.c_[38 + 8.8 * np.cos(angles), 13 + 8.3 * np.sin(angles)])
    page.press("f")
    page.go_to_slice(5)
    page.press("k", "c")
    assert page.text("#drawn-slices") == "Drawn: 3, 6" and not page.mask().any()
    page.go_to_slice(3)
    assert dice(page.mask() == 1, truth[3]) > 0.8


def test_a_box_on_a_series_outlines_its_object_and_the_patient_is_named_nowhere(visit, studies):
    page, truth = visit("series"), ball()[1]
    page.go_to_slice(2)
    page.press("x")
    page.drag(*box_round(truth[2]))
    assert dice(page.mask() == 1, truth[2]) > 0.7
    facts = requests.get(f"{studies.server.url}/page/image?image=series").text
    assert "secret" not in (page.browser.page_source + facts + studies.server.log.read_text()).lower()


def test_two_peoples_edits_are_both_kept(visit, studies):
    def draw(person, row):
        (page := visit("scene_2.png", person)).press("b")
        page.drag((90, row), (110, row))
        wait_until_saved(page)
        return page, page.mask()

    _, first = draw("first", 5)
    page, second = draw("second", 112)
    assert "other unsaved work" in page.text("#notice") and not second[5, 100]
    page = visit("scene_2.png", "first")
    assert np.array_equal(page.mask(), first)
    studies.server.client.save_label("scene_2.png", save(studies.folder / ".second.png", second))
    page.press(Keys.ENTER)
    assert "someone else submitted" in page.text("#notice") and np.array_equal(page.mask(layer=1), second > 0)
    assert np.array_equal(studies.label("scene_2.png"), first)
    assert page.texts("#version-list b") == ["Unsaved, by someone else", "Submitted, in use", "Submitted, replaced"]
    page.push("#version-list li:last-child .use")
    assert np.array_equal(page.mask(), second)
    page = visit("scene_2.png", "second")
    assert "after you began" in page.text("#notice") and np.array_equal(page.mask(), second)


def test_a_replaced_image_takes_neither_the_label_nor_the_draft(visit, studies):
    (page := visit("scene_3.png")).press("b")
    page.drag((90, 5), (110, 5))
    wait_until_saved(page)
    save(studies.folder / "scene_3.png", scene(13)[0])
    page.press(Keys.ENTER)
    assert "was replaced by another image" in page.text("#error")
    page.reload()
    assert page.text("#name") == "scene_3.png" and not page.mask()[5, 100]


def test_unsaved_work_survives_a_reload_a_stopped_server_and_another_port(visit, studies):
    (page := visit("scene_4.png", "owner")).press("b")
    page.drag((90, 5), (110, 5))
    page.reload()
    assert page.mask()[5, 100] == 1 and page.text("#doing") == "Your unsaved work is back."
    url = studies.server.url
    studies.stop()
    page.press("b")
    page.drag((90, 112), (110, 112))
    page.wait(lambda: "not saved. The server does not answer" in page.text("#state"))
    drawn = page.mask()
    page.browser.get("about:blank")
    studies.start(port=url.rpartition(":")[2])
    wait_until_saved(page := Annotator(page.browser, url))
    assert np.array_equal(page.mask(), drawn) and drawn[112, 100] == 1
    studies.start()
    page = Annotator(page.browser, studies.server.url)
    assert page.text("#name") == "scene_4.png" and np.array_equal(page.mask(), drawn)
    assert page.run("return localStorage.length") == 0 and "mask" not in page.run(
        "return JSON.stringify(sessionStorage)"
    )


def test_the_rest_is_segmented_into_a_report_and_the_least_confident_comes_next(visit, studies):
    page, truth = visit("scene_5.png"), studies.masks["scene_5.png"]
    if page.text("#state") == "A guess":  # when this test runs alone
        studies.server.client.save_label("scene_0.png", save(studies.folder / ".0.png", studies.masks["scene_0.png"]))
    for name in ("lps.nii", "las.nii"):
        (studies.folder / name).unlink()
    before = requests.get(f"{studies.server.url}/page/overview").json()
    page.push("#segment-rest")
    page.wait_for("#rest-bar:not([hidden])")
    page.wait_for("#rest-bar[hidden]")
    assert page.text("#rest-note").startswith("Done")
    rows = list(
        csv.DictReader(io.StringIO(requests.get(*page.each("#table", "node.href")).content.decode("utf-8-sig")))
    )
    assert {row["image"] for row in rows} == set(before["images"]) - set(before["labelled"])
    assert dice(np.array(Image.open(studies.folder / "labels" / OUTPUT / "masks/scene_5.png")) == 1, truth == 1) > 0.7
    assert requests.get(f"{studies.server.url}/page/overview").json() == before
    page.press("l")
    others = [row for row in rows if row["image"] != "scene_5.png"]
    assert page.text("#name") == min(others, key=lambda row: float(row["confidence"]))["image"]
    page.browser.get(*page.each("#report", "node.href"))
    assert len(page.names) == len(rows)
    page.find("#gallery .picture").click()
    page.wait(lambda: page.each("#inspector", "node.ariaBusy") == ["false"])
    assert page.text("#notice") == ""


def test_an_unreadable_image_is_skipped_and_named(visit, studies):
    (damaged := studies.folder / "damaged.png").write_text("no picture")
    page = visit("scene_5.png")
    for _ in range(2 * len(page.texts("#image-list li"))):  # the rest of one round, and the next
        page.press("n")
        if page.text("#error"):
            break
    damaged.unlink()
    assert re.match(r"Skipped\. .*damaged\.png: is not a PNG", page.text("#error"))
    assert page.text("#name") != "damaged.png" and page.text("#state")


def test_the_page_keeps_the_guards(studies):
    url = studies.server.url
    headers = requests.get(url).headers
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(headers["content-security-policy"].split("; "))
    assert requests.get(f"{url}/page/image?image=scene_5.png").headers["cache-control"] == "no-store"
    for foreign in ({"Origin": "https://other.example"}, {"Host": "other.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert requests.get(f"{url}/page/overview", headers=foreign).status_code == 403
    assert requests.get(f"{url}/page/app.py").status_code == 404


def test_with_a_login_the_page_asks_for_it_and_its_routes_check_roles(chromium, realm, tmp_path):
    write_scenes(tmp_path, 1)
    (output := tmp_path / "labels" / OUTPUT).mkdir(parents=True)
    (output / "report.html").write_text("<title>The report</title>")
    environment = {"MONAI_LABEL_AUTH_ENABLE": "true", "MONAI_LABEL_AUTH_REALM_URI": realm}
    with running(label_command(tmp_path), environment) as server:
        views = ["overview", "image", "versions", "label", "draft", "progress", f"report/labels/{OUTPUT}/report.html"]
        changes = [("PUT", "draft"), ("DELETE", "draft"), ("POST", "rest"), ("DELETE", "rest")]
        for method, path in [*(("GET", view) for view in views), ("POST", "expected"), *changes]:
            assert requests.request(method, f"{server.url}/page/{path}").status_code == 401, path
        page = Annotator(chromium, server.url, wait=False)
        page.wait(lambda: page.each("#login", "node.open") == [True])
        page.press("reader", Keys.TAB, "password", Keys.ENTER)
        assert page.text("#name") == "scene_0.png"
        token = {"Authorization": f"Bearer {page.run('return sessionStorage.token')}"}
        for method, path in changes:
            assert requests.request(method, f"{server.url}/page/{path}", headers=token).status_code == 403, path
        page.press(Keys.ENTER)
        assert "monailabel-annotator" in page.text("#error")
        page.wait(lambda: page.each("#results", "node.hidden") == [False])
        chromium.get(*page.each("#report", "node.href"))
        assert chromium.title == "The report"
