// The middle of the page and its tools: shows the open annotation, and turns the annotator's actions into its edits.

import { Canvas } from "./canvas.js";
import { byId, counted, enable, html, onPress, setText, svg } from "./dom.js";
import { doing, enqueue, say } from "./status.js";

const FIRST_PROMPT = "On a new machine, the first click or box fetches and compiles a model, which may take a minute.";
const HINTS = {
  add: "Click on what was missed. A right click removes, and dragging moves the image.",
  remove: "Click on what was wrongly taken. A right click adds.",
  box: "Drag a box tightly round one object.",
  brush: "Paint what was missed. The right button erases.",
  eraser: "Paint over what was wrongly taken.",
  move: "Drag to move the image. Double-click to zoom in.",
};
const STARTS = {
  picture: "With no label yet, this is a rough guess. Click on the object, or draw a box round it.",
  volume: "Scroll to the middle of the object, and draw a box round it or click on it.",
};
const COMPARED = "#fff", BRUSH_STEP = 1.3;

export class Editor {
  #labels; #canvas; #annotation = null; #label = 1; #tool = "add";
  #compared = null; // another version's mask
  #shown = []; // the masks on the screen, which are slow to trace
  #hasPrompted = false;
  #profile = svg("svg", { class: "profile", preserveAspectRatio: "none", "aria-hidden": true });

  constructor(labels) {
    this.#labels = labels;
    this.#canvas = new Canvas(byId("viewer"), { ongesture: (gesture) => this.#apply(gesture), onchange: () => this.#showControls() });
    Object.assign(this.stage, { tabIndex: 0, role: "application", ariaLabel: "The image. The arrow keys move a cursor, and Space uses the tool there." });
    const slider = byId("viewer").querySelector(".slices input");
    slider.before(html("span", { className: "track" }, this.#profile));
    this.#profile.after(slider);
    byId("viewer").querySelector(".tools").append(byId("display"));
    byId("labels").append(...labels.map((label, index) => this.#labelChoice(label, index + 1)));
    byId("tools").onchange = ({ target }) => this.#chooseTool(target.value);
    byId("brush-size").oninput = ({ target }) => (this.#canvas.brush = target.valueAsNumber);
    byId("display").oninput = () => {
      this.stage.style.setProperty("--display", `brightness(${2 ** byId("brightness").value}) contrast(${2 ** byId("contrast").value})`);
    };
    byId("drawn").onchange = ({ target: { checked } }) => this.#edit((work, label, z) => work.withDrawn(label, z, checked));
    onPress("undo", () => this.act((annotation) => annotation.step(-1)));
    onPress("redo", () => this.act((annotation) => annotation.step(1)));
    onPress("fill", () => this.#edit((work, label, z) => work.filled(label, z)));
    onPress("clear", () => this.#edit((work, label) => work.cleared(label)));
    onPress("clear-slice", () => this.#edit((work, label, z) => work.clearedSlice(label, z)));
    onPress("complete", () => this.#edit((work, label) => {
      doing(`Completing ${this.#labels[label - 1].name} from ${counted(work.drawn[label].length, "slice")}`);
      return this.#annotation.models.complete(work, label);
    }));
    onPress("restart", () => this.act(async (annotation) => {
      doing("Starting again");
      annotation.change(await annotation.original());
    }));
    this.#chooseTool("add");
    this.#chooseLabel(1);
  }

  get stage() {
    return this.#canvas.viewer.stage;
  }

  set compared(mask) {
    this.#compared = mask;
    this.refresh();
  }

  // An annotation, or with null nothing.
  show(annotation) {
    this.#annotation = annotation;
    this.#compared = null;
    this.#shown = [];
    const scan = annotation?.scan;
    this.#canvas.show(scan ? { ...scan, first: scan.depth >> 1, slice: (z) => this.#slice(z) } : null);
    this.refresh();
  }

  // Unless the annotator is already looking elsewhere.
  showFullestSlice() {
    const { work: { mask }, scan: { depth } } = this.#annotation, { viewer } = this.#canvas;
    const areas = mask.slices.map((_, z) => mask.area(z));
    if (depth > 1 && !mask.isEmpty && viewer.sliceIndex === depth >> 1) viewer.showSlice(areas.indexOf(Math.max(...areas)));
  }

  refresh() {
    const work = this.#annotation?.work, masks = [work?.mask, work?.isGuess, this.#compared];
    if (work && masks.some((each, index) => each !== this.#shown[index])) this.#canvas.viewer.showSlice();
    this.#shown = masks;
    this.#canvas.prompts = work?.prompts[this.#label];
    this.#showProfile();
    this.#showControls();
  }

  // In its turn, and only if the same image is then still open.
  act(action) {
    const annotation = this.#annotation;
    return enqueue(() => annotation && annotation === this.#annotation && action(annotation));
  }

  handleKey(event) {
    const { key, shiftKey, target } = event, { viewer } = this.#canvas;
    const step = { PageUp: 1, PageDown: -1 }[key];
    if (step && this.#annotation?.scan.depth > 1) viewer.showSlice(viewer.sliceIndex + step * (shiftKey ? 10 : 1));
    else if (/^[1-9]$/.test(key) && key <= this.#labels.length) this.#chooseLabel(Number(key));
    else if (key === "[" || key === "]") this.#scaleBrush(key === "]" ? BRUSH_STEP : 1 / BRUSH_STEP);
    else if (key === "Escape") this.#canvas.cancel();
    else if (key.startsWith("Arrow") || key === " ") return (target === this.stage || target === document.body) && this.#canvas.handleKey(event);
    else return viewer.handleKey(event);
    return true;
  }

  // With the label and the slice of this moment, though it may have to wait for its turn.
  #edit(change) {
    const label = this.#label, z = this.#canvas.viewer.sliceIndex;
    return this.act(async (annotation) => annotation.change(await change(annotation.work, label, z)));
  }

  #apply(gesture) {
    return this.#edit(async (work, label) => {
      const { tool, box, voxel } = gesture, { models, scan } = this.#annotation;
      if (!box && !voxel) return work.stroked(label, gesture, tool === "brush");
      doing(`${box ? "Outlining what is in the box" : "Following your click"}${scan.depth > 1 ? " through the slices" : ""}`, this.#hasPrompted ? "" : FIRST_PROMPT);
      const next = await (box ? models.box(work, label, box) : models.click(work, label, voxel, tool === "add"));
      this.#hasPrompted = true;
      if (next.mask.equals(work.mask)) say("That changed nothing. The brush and the eraser always do.");
      return next;
    });
  }

  #slice(z) {
    const { scan, work } = this.#annotation, { width, height } = scan;
    const layer = (mask, labels, style) => ({ width, height, values: mask.plane(z), labels, style });
    const layers = [layer(work.mask, this.#labels, work.isGuess ? "dashed" : "solid")];
    const others = this.#labels.map(({ name }) => ({ name: `${name} in the other version`, colour: COMPARED }));
    if (this.#compared) layers.push(layer(this.#compared, others, "dashed"));
    return { picture: scan.pictures[z], layers };
  }

  #labelChoice({ name, colour }, place) {
    const swatch = html("i", { className: "swatch" });
    swatch.style.color = colour;
    const input = html("input", { type: "radio", name: "label", onchange: () => this.#chooseLabel(place) });
    return html("label", {}, input, swatch, html("bdi", {}, name), place < 10 ? html("kbd", { ariaHidden: true }, String(place)) : "");
  }

  #chooseLabel(place) {
    this.#label = place;
    byId("labels").querySelectorAll("input")[place - 1].checked = true;
    byId("viewer").style.setProperty("--label", this.#labels[place - 1].colour);
    this.refresh();
  }

  #chooseTool(tool) {
    this.#canvas.tool = this.#tool = tool;
    byId("tools").querySelector(`[value=${tool}]`).checked = true;
    this.#showControls();
  }

  // The slider rounds it, and keeps it in range.
  #scaleBrush(factor) {
    byId("brush-size").valueAsNumber *= factor;
    this.#canvas.brush = byId("brush-size").valueAsNumber;
  }

  // Above the slider: the label's area on each slice, and a tick at those that are drawn.
  #showProfile() {
    const work = this.#annotation?.work, depth = work?.mask.shape.depth ?? 1;
    if (depth === 1) return;
    const areas = work.mask.slices.map((_, z) => work.mask.area(z, this.#label)), most = Math.max(...areas, 1);
    this.#profile.setAttribute("viewBox", `0 0 ${depth - 1} 1`);
    this.#profile.replaceChildren(
      svg("path", { class: "areas", d: `M0 1${areas.map((area, z) => `L${z} ${1 - area / most}`).join("")}V1Z` }),
      svg("path", { class: "ticks", d: (work.drawn[this.#label] ?? []).map((z) => `M${z} 0V1`).join("") }),
    );
  }

  #showControls() {
    const annotation = this.#annotation, work = annotation?.work, drawn = work?.drawn[this.#label] ?? [];
    for (const id of ["fill", "clear", "clear-slice"]) enable(id, work);
    enable("restart", work && !work.isUntouched);
    enable("undo", annotation?.canStep(-1));
    enable("redo", annotation?.canStep(1));
    enable("complete", drawn.length);
    byId("volume").hidden = !(annotation?.scan.depth > 1);
    byId("drawn").checked = drawn.includes(this.#canvas.viewer.sliceIndex);
    setText("drawn-slices", drawn.length ? `Drawn: ${drawn.toSorted((a, b) => a - b).map((z) => z + 1).join(", ")}` : "Correct a slice or a few, then complete the object from those.");
    byId("brush").hidden = this.#tool !== "brush" && this.#tool !== "eraser";
    const isStart = work?.isGuess && this.#tool === "add";
    setText("hint", isStart ? STARTS[annotation.scan.depth > 1 ? "volume" : "picture"] : HINTS[this.#tool]);
  }
}
