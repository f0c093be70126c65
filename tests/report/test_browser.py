"""The reports' summary and gallery, in Chromium."""

import shutil
from datetime import date
from types import SimpleNamespace

import numpy as np
from PIL import Image

from monai_fss.io.ledger import Ledger
from monai_fss.report import page, write_segment_report
from monai_fss.scoring import evaluate
from tests.report.pages import OBJECT, ODD_NAMES, PIXELS, row, segment_report
from tests.scoring.boxes import box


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
    assert report.picture_widths() == [32] * 3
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
    for place in (".warning[role]", ".notes li", "#legend span"):
        assert report.texts(place)[0] == closing
    assert report.texts(".supports figcaption")[0] == f"{closing}left out {closing}"
    assert report.picture_widths() == [32, 30] + [32] * len(rows)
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
    assert len(report.texts("#gallery .scene")) == 5


def test_linked_pictures_show_after_the_visible_files_are_copied(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "EMBEDDED_PICTURES", 1)
    segment_report(tmp_path / "run", [row(name, 0.9) for name in ODD_NAMES])
    shutil.copytree(tmp_path / "run", tmp_path / "copy #1", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(tmp_path / "run")
    report = opened(tmp_path / "copy #1/report.html")
    assert report.picture_widths() == [32] * 5


def test_ten_thousand_results_put_one_page_in_the_document(opened, tmp_path):
    rows = [row(f"{index}.jpg", None, "failed", None) for index in range(240)]
    rows += [row(f"{index}.jpg", index / 10_000, area=index) for index in range(240, 10_000)]
    report = opened(write_segment_report(Ledger(tmp_path), rows, OBJECT))
    assert len(report.texts("*")) < 5000
    assert "240.jpg" in report.texts(".dot")  # an outlier
    report.find("#next").click()
    assert report.texts("#count") == ["121 to 240 of 10000"]


def test_a_run_in_which_everything_failed_has_a_report(opened, tmp_path):
    report = opened(write_segment_report(Ledger(tmp_path), [row("caf\udce9", None, "failed", None)], OBJECT))
    assert report.texts(".figures dd") == ["1", "0", "0", "1", "none"]
    assert report.texts("#gallery .status") == ["failed"]


def test_back_brings_back_the_controls_and_their_cards(opened, tmp_path):
    rows = [row("a1", 0.3, "review"), row("a2", 0.9), row("a3", 0.8), row("b", 0.85)]
    report = opened(segment_report(tmp_path, rows))
    report.choose("[name=status]", "ok")
    report.choose("#sort", "name")
    report.find("#search").send_keys("a")
    report.find("nav a").click()
    report.browser.get("about:blank")
    report.browser.back()
    assert report.each("#search, [name=status], #sort", "node.value") == ["a", "ok", "name"]
    assert report.names == ["a2", "a3"]


def test_a_new_order_starts_at_its_top(opened, tmp_path):
    report = opened(segment_report(tmp_path, [row(str(index), index / 30) for index in range(30)]))
    report.run("scrollTo(0, document.body.scrollHeight)")
    assert report.box("#gallery")[1] < -1000
    report.choose("#sort", "name")
    assert 0 < report.box("#gallery")[1] < 200


def test_the_page_says_what_it_is_of_and_finds_a_mask_by_its_name(opened, tmp_path):
    folder = "a cohort with a long name/and a site with a longer one/patient 0017/"
    rows = [row(f"{folder}x.jpg", 0.9, area=12, objects=1, mask="masks/x.png"), row("y.jpg", 0.8, mask="masks/y.png")]
    days = [date.today().isoformat()]
    report = opened(segment_report(tmp_path, rows, images=tmp_path / "in", review_below=0.7))
    written, *facts = report.texts(".facts dd")
    assert written[:10] in [*days, date.today().isoformat()]
    assert facts == [str(tmp_path / "in"), "confidence under 0.7"]
    report.find("#search").send_keys(" X.png ")
    assert report.texts("#gallery dd") == ["0.900", "12", "1"]
    assert report.each("#gallery .folder", "[node.textContent, node.scrollWidth <= node.clientWidth]") == [
        [folder, True]
    ]


def test_an_evaluation_grades_its_cards_and_orders_sizes(opened, tmp_path):
    for folder in ("truth", "ours"):
        (tmp_path / folder).mkdir()
    for name, width, start in (("missed", 1, 50), ("near", 8, 2), ("exact", 30, 0)):
        for folder, left in (("truth", 0), ("ours", start)):
            mask = np.zeros((20, 100), np.uint8)
            mask[5:15, left : left + width] = 255
            Image.fromarray(mask).save(tmp_path / folder / f"{name}.png")
    overall = evaluate(tmp_path / "ours", tmp_path / "truth", tmp_path / "out").summary["methods"]["ours"]["overall"]
    report = opened(tmp_path / "out/report.html")
    assert report.texts("#gallery .status") == ["poor", "fair", "good"]
    assert report.texts(".figures dd")[1] == "{mean:.3f} ({low:.3f} to {high:.3f})".format(**overall["dsc"])
    assert report.texts("[name='object size'] option") == ["all", "under 1% of the image", "1% to 5%", "5% to 20%"]
    assert report.texts(".facts dd")[1:] == [str(tmp_path / "truth"), str(tmp_path / "ours")]


def test_on_a_phone_the_controls_take_one_line_and_the_viewer_the_width(opened, tmp_path):
    rows = [row("a" * 80, 0.3, "review", mask_digest="1"), row("b", 0.9, mask_digest="2")]
    report = opened(segment_report(tmp_path, rows), width=360, height=640)
    assert report.box(".controls")[3] < 64
    assert report.run("return document.documentElement.scrollWidth") <= 360
    report.find("#more").click()
    report.choose("[name=status]", "ok")
    assert report.names == ["b"]
    report.inspect()
    assert report.box("#viewer .scene")[2] == 360
    assert sum(report.box("#accept")[1::2]) < 640
