// The report's viewer with tools on it: it turns the pointer and the keyboard into clicks, boxes and strokes.
//
// A gesture is { tool, z, points, radii }, in pixels of the scan and their fractions.

import { svg } from "./dom.js";
import { Viewer } from "./viewer.js";

const MIDDLE = 1, RIGHT = 2;
const CLICK_SLACK = 5, KEY_STEP = 12; // pixels of the screen
const OPPOSITE = { add: "remove", remove: "add", brush: "eraser", eraser: "brush" };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const isClick = (tool) => tool === "add" || tool === "remove";
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Canvas {
  #tool = "add"; #brush = 20; #scan = null; #prompts = null;
  #overlay = svg("svg", { class: "marks", "aria-hidden": true });
  #cursor = null; #hasKeyCursor = false; #gesture = null; #press = null;
  #pending = new Set(); // gestures that stay in sight until they are applied
  #ongesture;

  // `ongesture` returns a promise of its having been applied.
  constructor(root, { ongesture, onchange }) {
    this.#ongesture = ongesture;
    this.viewer = new Viewer(root, {
      // Two clicks are not a zoom, but a click's tool has no other use for a drag.
      takes: ({ button, type }) => button === MIDDLE || (!button && (this.#tool === "move" || (isClick(this.#tool) && type !== "dblclick"))),
      onchange: () => (this.#draw(), onchange()),
    });
    const { stage } = this.viewer;
    stage.append(this.#overlay);
    stage.addEventListener("pointerdown", (event) => this.#down(event));
    stage.addEventListener("pointermove", (event) => this.#move(event));
    stage.addEventListener("pointerup", (event) => this.#up(event));
    stage.addEventListener("pointercancel", () => this.cancel());
    stage.addEventListener("pointerleave", () => this.#hasKeyCursor || this.#point(null));
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  set tool(tool) {
    this.viewer.stage.dataset.tool = this.#tool = tool;
    this.cancel();
  }

  // Its width on the screen, so that zooming in makes it finer on an image of any size.
  set brush(width) {
    this.#brush = width;
    this.#draw();
  }

  // The chosen label's, to be marked.
  set prompts(list) {
    this.#prompts = list;
    this.#draw();
  }

  // Takes what the viewer's `show` does.
  show(scan) {
    this.#scan = scan;
    this.#cursor = this.#gesture = this.#press = this.#prompts = null;
    this.#pending.clear();
    this.viewer.show(scan);
    this.#draw();
  }

  cancel() {
    this.#gesture = this.#press = null;
    this.#draw();
  }

  // The arrows move a cursor. Space clicks there, or starts and ends a box or a stroke.
  handleKey({ key, shiftKey, repeat }) {
    if (!this.#scan || !(key in ARROWS || key === " ")) return false;
    const { stage } = this.viewer, { left, top, width, height } = stage.getBoundingClientRect();
    const from = this.#cursor ?? this.viewer.pointAt({ clientX: left + width / 2, clientY: top + height / 2 });
    const steps = this.#inPixels(shiftKey ? 1 : KEY_STEP).map((step, axis) => Math.max(step, 1) * (ARROWS[key]?.[axis] ?? 0));
    const point = [this.#scan.width, this.#scan.height].map((side, axis) => clamp(from[axis] + steps[axis], 0.5, side - 0.5));
    this.#hasKeyCursor = true;
    this.viewer.reveal(point);
    if (key === " " && !repeat && this.#tool !== "move") {
      const isOver = this.#gesture || isClick(this.#tool);
      this.#gesture ??= this.#start(shiftKey, point);
      if (isOver) this.#finish();
    }
    this.#point(point);
    return true;
  }

  #inPixels(length) {
    const [left, top] = this.viewer.onStage([0, 0]), [right, bottom] = this.viewer.onStage([1, 1]);
    return [length / (right - left), length / (bottom - top)];
  }

  #start(isOpposite, point) {
    const tool = (isOpposite && OPPOSITE[this.#tool]) || this.#tool;
    return { tool, z: this.viewer.sliceIndex, points: [point], radii: this.#inPixels(this.#brush / 2) };
  }

  #down(event) {
    if (!event.isPrimary) return this.cancel(); // a second finger pinches
    if (!this.#scan || this.#tool === "move" || (event.button && event.button !== RIGHT)) return;
    this.viewer.stage.setPointerCapture(event.pointerId);
    this.#press = event;
    this.#gesture = this.#start(event.shiftKey || event.button === RIGHT, this.viewer.pointAt(event));
    this.#move(event);
  }

  #move(event) {
    if (!this.#scan || !event.isPrimary) return;
    this.#hasKeyCursor = false;
    const hasLeft = this.#press && Math.hypot(event.clientX - this.#press.clientX, event.clientY - this.#press.clientY) > CLICK_SLACK;
    if (hasLeft && isClick(this.#gesture.tool)) this.cancel();
    this.#point(this.viewer.pointAt(event));
  }

  #up(event) {
    if (!this.#press) return;
    this.#move(event);
    if (this.#gesture) this.#finish();
  }

  #point(point) {
    this.#cursor = point;
    const { tool, points } = this.#gesture ?? {};
    if (point && tool === "box") points[1] = point;
    else if (point && tool && !isClick(tool)) points.push(point);
    this.#draw();
  }

  // A click gets its `voxel`, and a box its `box`. Those that miss the image, or have no size, are dropped.
  #finish() {
    const gesture = this.#gesture, { tool, z, points } = gesture, sides = [this.#scan.width, this.#scan.height];
    const [first, last] = [points[0], points.at(-1)].map((point) => point.map(Math.floor));
    this.cancel();
    if (isClick(tool)) {
      if (first.some((at, axis) => at < 0 || at >= sides[axis])) return;
      gesture.voxel = [...first, z];
    } else if (tool === "box") {
      const ends = sides.map((side, axis) => [first, last].map((corner) => clamp(corner[axis], 0, side - 1)).sort((a, b) => a - b));
      if (ends.some(([low, high], axis) => high - low < this.#inPixels(CLICK_SLACK)[axis] / 2)) return;
      gesture.box = [...ends.flat(), z, z];
    }
    this.#pending.add(gesture);
    this.#draw();
    this.#ongesture(gesture).finally(() => this.#pending.delete(gesture) && this.#draw());
  }

  #draw() {
    if (!this.#scan) return this.#overlay.replaceChildren();
    const { box, foreground = [], background = [] } = this.#prompts ?? {};
    const clicks = (tool, voxels) => voxels.map(([x, y, z]) => ({ tool, z, points: [[x + 0.5, y + 0.5]] }));
    const boxes = box ? [{ tool: "box", z: box[4], points: [[box[0], box[2]], [box[1] + 1, box[3] + 1]] }] : [];
    const marks = (gestures, kind) => gestures.filter((each) => each?.z === this.viewer.sliceIndex).map((each) => this.#mark(each, kind));
    this.#overlay.replaceChildren(
      ...marks([...boxes, ...clicks("add", foreground), ...clicks("remove", background)], "placed"),
      ...marks([...this.#pending, this.#gesture], "pending"),
      ...this.#cursorMarks(),
    );
  }

  #mark({ tool, points, radii }, kind) {
    const onStage = points.map((point) => this.viewer.onStage(point)), [x, y] = onStage[0];
    const mark = svg("g", { class: `${kind} ${tool}` });
    if (isClick(tool)) {
      mark.append(svg("circle", { cx: x, cy: y, r: 7 }), svg("path", { d: `M${x - 4} ${y}h8${tool === "add" ? "m-4 -4v8" : ""}` }));
    } else if (tool === "box") {
      const [right, bottom] = onStage.at(-1);
      mark.append(svg("path", { d: `M${x} ${y}H${right}V${bottom}H${x}Z` }));
    } else {
      mark.append(svg("path", { d: `M${x} ${y}L${onStage.join("L")}`, "stroke-width": 2 * radii[0] / this.#inPixels(1)[0] }));
    }
    return mark;
  }

  #cursorMarks() {
    if (!this.#cursor) return [];
    const [x, y] = this.viewer.onStage(this.#cursor), { clientWidth, clientHeight } = this.viewer.stage, marks = [];
    if (this.#tool === "brush" || this.#tool === "eraser") marks.push(svg("circle", { class: "cursor", cx: x, cy: y, r: this.#brush / 2 }));
    if (this.#tool === "box") marks.push(svg("path", { class: "guide", d: `M0 ${y}H${clientWidth}M${x} 0V${clientHeight}` }));
    if (this.#hasKeyCursor) marks.push(svg("path", { class: "cursor", d: `M${x - 14} ${y}h10m8 0h10M${x} ${y - 14}v10m0 8v10` }));
    return marks;
  }
}
