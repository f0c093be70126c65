"""Accepting and rejecting in Chromium, and the file that the page saves."""

import pytest
from selenium.webdriver import Keys

from monai_fss.io.decisions import Decision, Decisions
from tests.report.pages import ODD_NAMES, row, segment_report

pytestmark = pytest.mark.slow

NOTE = '=cmd|"a", <b>rare</b> é'


def rows(*digests):
    return [
        row(name, 0.9 + place / 100, mask_digest=digest)
        for place, (name, digest) in enumerate(zip(ODD_NAMES, digests, strict=False))
    ]


def save(report, folder):
    """Save into the output folder, and return what a run reads there."""
    report.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    report.find("#results .saving button").click()
    report.wait(lambda: (folder / "decisions.json").exists() and (folder / "decisions.json").stat().st_size)
    return Decisions(folder, ODD_NAMES).all()


def test_decisions_survive_a_reload_and_are_saved_as_a_run_reads_them(opened, tmp_path):
    report = opened(segment_report(tmp_path, rows("1", "2", "3", "4")))
    report.inspect()
    report.press("a", Keys.RIGHT, "a", "r", "n", NOTE, Keys.ENTER, Keys.RIGHT, "a", "a")
    report.browser.refresh()
    assert report.texts(".decided") == ["accepted", f"rejected{NOTE}", "", ""]
    assert report.texts("#results .saving output") == ["3 not saved."]
    saved = save(report, tmp_path)
    assert {(each.image, each.mask_digest, each.decision, each.note) for each in saved} == {
        (ODD_NAMES[0], "1", "accepted", ""),
        (ODD_NAMES[1], "2", "rejected", NOTE),
        (ODD_NAMES[2], "3", "", ""),
    }
    assert str(tmp_path) in report.texts("#results .saving output")[0]

    report = opened(segment_report(tmp_path, rows("1", "2", "3", "4"), decisions=saved))
    assert report.texts(".decided") == ["accepted", f"rejected{NOTE}", "", ""]
    assert (report.texts("#results .saving output"), report.run("return localStorage.length")) == ([""], 0)
    report.find("#search").send_keys("rare")
    assert report.names == [ODD_NAMES[1]]


def test_a_decision_on_a_mask_that_changed_is_shown_and_saved_but_does_not_count(opened, tmp_path):
    report = opened(segment_report(tmp_path, rows("1", "2")))
    report.inspect()
    report.press("r", "n", "too wide", Keys.ESCAPE)
    assert report.is_inspecting
    report = opened(segment_report(tmp_path / "another run", rows("7", "8")))
    assert report.texts(".decided") == ["", ""]
    report = opened(segment_report(tmp_path, rows("5", "2")))
    report.choose("[name=decision]", "undecided")
    assert report.texts(".decided") == ["An earlier mask was rejected: too wide", ""]
    assert [(each.mask_digest, each.note) for each in save(report, tmp_path)] == [("1", "too wide")]


def test_a_change_beats_a_decision_from_a_clock_that_is_ahead(opened, tmp_path):
    ahead = Decision(ODD_NAMES[0], "1", "accepted", "fine", "2999-01-01T00:00:00Z")
    report = opened(segment_report(tmp_path, rows("1", "2"), decisions=[ahead]))
    report.choose("[name=decision]", "accepted")
    report.inspect()
    report.press("r")
    report.close()
    assert report.names == []
    (saved,) = save(report, tmp_path)
    assert (saved.decision, saved.note) == ("rejected", "fine") and saved.moment > ahead.moment


def test_two_tabs_keep_each_others_decisions(opened, chromium, tmp_path):
    page, first = segment_report(tmp_path, rows("1", "2")), chromium.current_window_handle
    report = opened(page)
    chromium.switch_to.new_window("tab")
    other = opened(page)
    other.inspect()
    other.press("r")
    chromium.close()
    chromium.switch_to.window(first)
    report.inspect("#gallery .card:last-child .picture")
    report.press("a")
    report.wait(lambda: report.texts(".decided")[0])
    assert report.texts(".decided") == ["rejected", "accepted"]


@pytest.mark.parametrize("is_full", [False, True])
def test_a_browser_that_cannot_keep_decisions_says_so_and_asks_before_leaving(opened, tmp_path, is_full):
    report = opened(segment_report(tmp_path, rows("1")))
    if is_full:
        report.run("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }")
    report.inspect()
    report.press("a")
    assert ("save before you leave" in report.texts("#decision output")[0]) == is_full
    assert report.run("return !dispatchEvent(new Event('beforeunload', { cancelable: true }))") == is_full
