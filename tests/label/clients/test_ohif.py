"""OHIF in Chromium, with its images from Orthanc and its masks from a real server, checked in the patient's space."""

import shutil

import pytest
from selenium import webdriver

from benchmarks.label_server import label_command, running
from tests.label.clients import phantom
from tests.label.clients.ohif_panel import Ohif
from tests.label.clients.ohif_site import ohif_site
from tests.label.clients.orthanc import archive, needs_orthanc
from tests.label.clients.phantom import CENTRES, LABELS, nearest, overlap

PROGRAM, DRIVER = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
STUDIES = {"lps": "2.25.11", "feet first": "2.25.12"}

pytestmark = [
    pytest.mark.slow,
    needs_orthanc,
    pytest.mark.skipif(not (PROGRAM and DRIVER), reason="chromium and chromedriver are not installed"),
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAM
    for argument in (
        *("--headless=new", "--no-sandbox", "--window-size=1100,600"),
        *("--use-angle=swiftshader", "--enable-unsafe-swiftshader"),  # WebGL with no GPU
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # the page asks for fonts
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as browser:
        yield browser


@pytest.fixture(scope="module")
def ohif(browser, tmp_path_factory):
    studies, support, storage = map(tmp_path_factory.mktemp, ("studies", "support", "orthanc"))
    for axes, study in STUDIES.items():
        phantom.write_series(studies / axes, axes, study)
    options = ["--support", phantom.write_support(support), "--labels", phantom.LABELS_OPTION]
    with (
        archive(storage, studies.glob("*/*.dcm")) as dicomweb,
        ohif_site(dicomweb) as site,
        running(label_command(studies, *options, "--allow-origin", site)) as server,
    ):
        yield Ohif(browser, site, server.url)


def assert_holds(ohif, *labels):
    for label in labels:
        assert overlap(label, ohif.segment(label), ohif.places()) > 0.75


def test_a_proposal_is_corrected_by_points(ohif):
    ohif.open(STUDIES["feet first"])
    ohif.open_tab("Auto-Segmentation")
    ohif.run()
    assert_holds(ohif, *LABELS.values())
    missed, taken = (nearest(CENTRES[part], ohif.places()) for part in ("nodule", "cyst"))
    assert ohif.segment("cyst")[taken] and not ohif.segment("cyst")[missed]

    ohif.open_tab("Point Prompts")
    assert ohif.model() == "points"
    ohif.choose_label("cyst")
    ohif.click(CENTRES["nodule"])
    ohif.run()
    assert ohif.segment("cyst")[missed]

    ohif.choose_label("background")
    ohif.click(CENTRES["cyst"])
    ohif.choose_label("cyst")
    ohif.run()
    assert ohif.segment("cyst")[missed] and not ohif.segment("cyst")[taken]
    assert_holds(ohif, "tumour")


def test_one_label_at_a_time(ohif):
    ohif.open(STUDIES["lps"])
    ohif.open_tab("Class Prompts")
    ohif.press(f"{ohif.tab}//tr[td='tumour']//input")
    ohif.run()
    assert_holds(ohif, "tumour")
    assert not ohif.segment("cyst").any()
