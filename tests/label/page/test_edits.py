"""The page's masks and edits in Chromium, with a stand-in for the server whose answers are given."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from threading import Thread

import numpy as np
import pytest
from scipy import ndimage

PRELUDE = """
const [{ Mask }, { Work }, { Models }, shapes] = await Promise.all(
  ["mask", "work", "models", "shapes"].map((name) => import(`/${name}.js`)));
const toMask = (slices) => Mask.fromVoxels(
  { width: slices[0][0].length, height: slices[0].length, depth: slices.length }, Uint8Array.from(slices.flat(2)));
const toArray = (mask) => mask.slices.map((_, z) => [...mask.plane(z)]);
// One row, written as digits with dots for 0.
const row = (text) => toMask([[[...text].map((each) => Number(each) || 0)]]);
const text = (mask) => mask.plane(0).join("").replaceAll("0", ".");
"""


@pytest.fixture(scope="module")
def script(chromium):
    handler = partial(SimpleHTTPRequestHandler, directory=files("monai_fss.label") / "web")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            chromium.get(f"http://127.0.0.1:{server.server_port}/icon.svg")
            yield lambda code, *given: chromium.execute_script(
                f"return (async (given) => {{{PRELUDE}{code}}})(arguments)", *given
            )
        finally:
            server.shutdown()


@pytest.mark.parametrize("shape", [(1, 17, 23), (5, 9, 7), (3, 6, 1)])
def test_connected_components_are_those_of_scipy(script, shape):
    mask = np.random.default_rng(0).random(shape) < 0.5
    code = """
        const mask = toMask(given[0]);
        return mask.components().map((each) => toArray(Mask.fromSpans(mask.shape, each)))"""
    found = {np.array(each, bool).tobytes() for each in script(code, mask.astype(int).tolist())}
    numbered, count = ndimage.label(mask)
    assert found == {(numbered == number).tobytes() for number in range(1, count + 1)}


def test_holes_are_those_of_scipy_and_other_labels_stay_in_them(script):
    mask = np.random.default_rng(1).choice(3, (2, 20, 30), p=(0.3, 0.6, 0.1))
    filled = np.reshape(
        script("return toArray(new Work(toMask(given[0])).filled(1, 1).mask)", mask.tolist()), mask.shape
    )
    mask[1][ndimage.binary_fill_holes(mask[1] == 1) & (mask[1] == 0)] = 1
    assert np.array_equal(filled, mask)


def test_a_stroke_is_round_on_the_screen_and_ends_at_the_edge(script):
    stroke = {"z": 0, "points": [[20, 30], [58, 30]], "radii": [6, 12]}
    code = "return toArray(shapes.strokeMask({ width: 60, height: 50, depth: 1 }, given[0]))"
    y, x = np.mgrid[:50, :60] + 0.5
    distance = np.hypot((x - x.clip(20, 58)) / 6, (y - 30) / 12)
    assert np.array_equal(np.reshape(script(code, stroke), (50, 60)), distance <= 1)


# Whether the proposal is a guess, the proposal, the edits, the mask after them, and the clicks that were last sent.
# An edit is a region to brush or erase, or else a click at x or a box from x to x, with the server's answer.
CASES = {
    "a stroke survives a click":
        (False, ".111......", [("brush", "........11"), ("add", 4, ".1111.....")], ".1111...11", [4]),
    "so does an erasure":
        (False, ".111......", [("erase", ".1........"), ("add", 4, ".1111.....")], "..111.....", [4]),
    "a click on a stroke removes it":
        (False, ".111......", [("brush", ".....1.11."), ("remove", 7, ".111......")], ".111.1....", [7]),
    "a click on an erasure undoes it":
        (False, ".11111.111", [("erase", "..111....1"), ("add", 3, ".11111.111")], ".11111.11.", [3]),
    "clicks add up, and other labels stay":
        (False, ".111..22..", [("add", 4, ".1111....."), ("remove", 1, "..111.....")], "..111.22..", [4, 1]),
    "a box replaces its object":
        (False, "11111..11.", [("box", (1, 2), ".11.......")], ".11....11.", []),
    "but not a neighbour that reaches into it":
        (False, "111.......", [("box", (2, 7), "....1111..")], "111.1111..", []),
    "a click beyond a box starts anew":
        (False, ".......11.", [("box", (1, 2), ".11......."), ("add", 6, "......111.")], ".11...111.", [6]),
    "a guess goes, and boxes add up":
        (True, "....111111", [("box", (0, 1), "11........"), ("box", (5, 6), ".....11...")], "11...11...", []),
    "a click does not drop it twice":
        (True, "11111.....", [("box", (0, 1), "11........"), ("add", 4, "....11....")], "11..11....", [4]),
    "nor after it was brushed":
        (True, "11111.....", [("erase", "..1......."), ("box", (0, 1), "11........"), ("add", 8, "........11")],
         "11.11...11", [8]),
    "a stroke outlasts it":
        (True, "11111.....", [("brush", ".........1"), ("add", 4, "....11....")], "....11...1", [4]),
}  # fmt: skip


@pytest.mark.parametrize(("is_guess", "proposal", "edits", "expected", "last_prompts"), CASES.values(), ids=list(CASES))
def test_prompts_change_only_what_they_are_about(script, is_guess, proposal, edits, expected, last_prompts):
    code = """
        const [guess, proposal, edits] = given;
        let answer = proposal, sent;
        const infer = async (model, params) => (
          (sent = params), { mask: row(answer), guess: guess && model === "proposal", support: guess ? "" : "a" });
        const models = new Models({ infer }, [{ name: "one" }, { name: "two" }]);
        let work = await models.propose();
        for (const [tool, at, answered] of edits) {
          answer = answered;
          if (tool === "box") work = await models.box(work, 1, [...at, 0, 0, 0, 0]);
          else if (answered) work = await models.click(work, 1, [at, 0, 0], tool === "add");
          else work = work.painted(1, row(at), tool === "brush");
        }
        return [text(work.mask), [...sent.foreground, ...sent.background].map(([x]) => x)]"""
    assert script(code, is_guess, proposal, edits) == [expected, last_prompts]


def test_a_label_submitted_between_two_clicks_changes_nothing_far_from_them(script):
    code = """
        const answers = [["11......", "a"], ["111.....", "a"], ["1111..11", "b"], ["111...11", "b"]];
        const infer = async () => (([mask, support]) => ({ mask: row(mask), support }))(answers.shift());
        const models = new Models({ infer }, [{ name: "one" }]);
        const first = await models.click(await models.propose(), 1, [2, 0, 0], true);
        return text((await models.click(first, 1, [3, 0, 0], true)).mask)"""
    assert script(code) == "1111...."


def test_a_draft_keeps_its_labels_when_a_later_run_adds_one_before_them(script):
    code = """
        const work = new Work(row(".1.2")).withDrawn(2, 0);
        const labelled = (...values) => values.map((value) => ({ value }));
        const stored = JSON.parse(JSON.stringify(work.toStored(labelled(5, 9))));
        const { mask, drawn } = Work.fromStored(work.mask.shape, labelled(5, 7, 9), stored);
        return [text(mask), drawn]"""
    assert script(code) == [".1.3", {"3": [0]}]


def test_a_damaged_draft_is_refused(script):
    code = "try { Mask.fromJSON(row('....').shape, [[0, 3, 1, 2, 0, 4]]) } catch (error) { return error.message }"
    assert "damaged" in script(code)
