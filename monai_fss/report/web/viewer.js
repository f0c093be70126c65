// A viewer of images with outlines: zoom, pan, slices, and the outline on and off. It is a module that needs no other
// file and knows nothing of reports, so any page can import it.
//
// A scan is { width, height, aspect, depth, first, slice(index) }: its size in pixels, its true width over its true
// height, its number of slices, and the one to open at. A slice is { picture, layers }, where `picture` is a URL or
// null. A layer is { width, height, values, labels, style }: a mask of any size, row after row, whose value n stands
// for `labels[n - 1]`, a { name, colour }. Its style is "solid", "dashed" or "hatched".

const STYLE = `
.scene { position: absolute; background: #23272e; }
.scene > * { position: absolute; inset: 0; width: 100%; height: 100%; overflow: visible; }
.scene path { fill: none; stroke: currentColor; stroke-width: 1.5px; stroke-linejoin: round; vector-effect: non-scaling-stroke; }
.scene .shadow { stroke: #0008; stroke-width: 3px; }
.scene .dashed { fill: currentColor; fill-opacity: 0.18; stroke-dasharray: 7 7; stroke-width: 2px; }
.scene .hatched { fill: currentColor; stroke: none; }
.scene svg:has(.hatched) { mask: repeating-linear-gradient(45deg, #000 0 2px, #0000 2px 7px); }
.viewer { display: flex; flex-direction: column; min-width: 0; min-height: 0; }
.viewer .stage { position: relative; flex: 1; overflow: hidden; background: #0c0e11; cursor: grab; touch-action: none; user-select: none; }
.viewer .scene { pointer-events: none; }
.viewer.bare .scene svg { display: none; }
.viewer .pointed { position: absolute; bottom: 4px; left: 8px; color: #fff; text-shadow: 0 0 3px #000, 0 0 3px #000; pointer-events: none; }
.viewer .tools { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 8px; padding: 8px 12px; font-variant-numeric: tabular-nums; }
.viewer .slices:not([hidden]) { display: flex; flex: 1 1 260px; align-items: center; gap: 8px; white-space: nowrap; }
.viewer .slices input { flex: 1; min-width: 0; max-width: none; padding: 0; }`;

const MARKUP = `
<div class="stage"><output class="pointed"></output></div>
<div class="tools">
  <button class="zoom-out" title="Zoom out (-)" aria-label="Zoom out">&minus;</button>
  <button class="zoom-in" title="Zoom in (+)" aria-label="Zoom in">+</button>
  <button class="fit" title="Show all of it (0)">Fit</button>
  <label title="Outline on and off (O)"><input class="outline" type="checkbox" checked> outline</label>
  <label class="slices"><input type="range" min="1"><output></output></label>
</div>`;

const ZOOM_STEP = 1.5, LARGEST_PIXEL = 40, WHEEL_PER_SLICE = 40;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const parsed = (markup) => document.createRange().createContextualFragment(markup).firstChild;
const OUTLINES = parsed('<svg preserveAspectRatio="none"><path/></svg>');

const sheet = new CSSStyleSheet();
sheet.replaceSync(STYLE);
document.adoptedStyleSheets.push(sheet);

// For each value, an SVG path along the sides of its pixels. Holes run the other way round, so they are not filled.
export function traceOutlines({ width, height, values }) {
  const paths = new Map(), isTraced = new Uint8Array(values.length); // the top side of each pixel
  for (let start = 0; start < values.length; start++) {
    const value = values[start];
    if (!value || isTraced[start] || (start >= width && values[start - width] === value)) continue;
    // Whether the pixel that lies in this diagonal direction from a corner is the object's.
    const holds = (x, y, dx, dy) => {
      const column = x + (dx - 1) / 2, row = y + (dy - 1) / 2;
      return column >= 0 && column < width && row >= 0 && row < height && values[row * width + column] === value;
    };
    const left = start % width, top = (start - left) / width;
    let x = left, y = top, dx = 1, dy = 0, path = `M${x} ${y}`;
    do { // with the object on the right
      if (dx === 1) isTraced[y * width + x] = 1;
      x += dx;
      y += dy;
      const turn = !holds(x, y, dx - dy, dy + dx) ? 1 : holds(x, y, dx + dy, dy - dx) ? -1 : 0;
      if (turn) {
        path += dx ? `H${x}` : `V${y}`;
        [dx, dy] = [-turn * dy, turn * dx];
      }
    } while (x !== left || y !== top || dx !== 1);
    paths.set(value, `${paths.get(value) ?? ""}${path}Z`);
  }
  return paths;
}

function drawLayer(layer) {
  const drawing = OUTLINES.cloneNode(), paths = [...traceOutlines(layer)];
  drawing.setAttribute("viewBox", `0 0 ${layer.width} ${layer.height}`);
  // The shadow keeps a line in sight on an image of its very colour.
  for (const kind of layer.style === "solid" ? ["shadow", "solid"] : [layer.style]) {
    for (const [value, steps] of paths) {
      const path = drawing.appendChild(OUTLINES.firstChild.cloneNode());
      path.setAttribute("d", steps);
      path.setAttribute("class", kind);
      path.style.color = layer.labels[value - 1].colour;
    }
  }
  return drawing;
}

// An element with one slice, which stretches to the size that it is given.
export function drawScene({ picture, layers }, scene = parsed('<div class="scene"></div>')) {
  const image = scene.querySelector("img") ?? parsed('<img alt="" decoding="sync">'); // a new one would flicker
  if (picture && image.src !== picture) image.src = picture;
  scene.replaceChildren(...(picture ? [image] : []), ...layers.map(drawLayer));
  return scene;
}

export class Viewer {
  #root; #stage; #scene; #scan = null; #slice = null;
  #index = 0; #zoom = 1; #centre = [0.5, 0.5]; // the centre is in shares of the image
  #pointers = new Map(); #wheeled = 0; #isDragging = false; #onchange;

  // Fills `root`, which the page gives a size. A page with tools of its own says which presses the viewer `takes` for
  // dragging and zooming, and hears by `onchange` of each new slice, zoom or position.
  constructor(root, { takes = (event) => !event.button, onchange } = {}) {
    this.#root = root;
    this.#onchange = onchange;
    root.classList.add("viewer");
    root.innerHTML = MARKUP;
    this.#stage = this.#part(".stage");
    this.#part(".zoom-out").onclick = () => this.zoomBy(1 / ZOOM_STEP);
    this.#part(".zoom-in").onclick = () => this.zoomBy(ZOOM_STEP);
    this.#part(".fit").onclick = () => this.zoomBy(0);
    this.#part(".outline").onchange = ({ target }) => root.classList.toggle("bare", !target.checked);
    this.#part(".slices input").oninput = ({ target }) => this.showSlice(target.valueAsNumber - 1);
    this.#stage.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.#stage.ondblclick = (event) => void (takes(event) && this.zoomBy(ZOOM_STEP ** 2, event));
    this.#stage.onpointerdown = (event) => {
      this.#isDragging = takes(event);
      if (event.button && !this.#isDragging) return;
      this.#stage.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
    };
    this.#stage.onpointermove = (event) => this.#move(event);
    this.#stage.onpointerup = this.#stage.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    this.#stage.onpointerleave = () => (this.#part(".pointed").value = "");
    new ResizeObserver(() => this.#place()).observe(this.#stage);
  }

  get sliceIndex() {
    return this.#index;
  }

  get stage() {
    return this.#stage;
  }

  // Shows all of a scan, or with null nothing.
  show(scan) {
    this.#scan = scan;
    this.#scene?.remove();
    this.#scene = undefined;
    this.#zoom = 1;
    this.#part(".slices").hidden = !(scan?.depth > 1);
    this.#part(".slices input").max = scan?.depth ?? 1;
    this.showSlice(scan?.first);
  }

  // Keeps the zoom. With no index it draws the same slice again, as after its mask has changed.
  showSlice(index = this.#index) {
    this.#part(".pointed").value = "";
    if (!this.#scan) return;
    this.#index = clamp(index, 0, this.#scan.depth - 1);
    this.#slice = this.#scan.slice(this.#index);
    this.#scene = drawScene(this.#slice, this.#scene);
    this.#stage.prepend(this.#scene);
    this.#part(".slices input").value = this.#index + 1;
    this.#part(".slices output").value = `slice ${this.#index + 1} of ${this.#scan.depth}`;
    this.#place();
  }

  // What lies at `point`, a pointer's event, stays there. By default that is the middle.
  zoomBy(factor, point) {
    if (!this.#scan) return;
    const before = this.#zoom, most = Math.max(LARGEST_PIXEL * this.#scan.width / this.#fitted()[0], 4);
    this.#zoom = clamp(before * factor, 1, most);
    const fixed = point ? this.#shares(point) : this.#centre;
    this.#centre = fixed.map((share, axis) => share + (this.#centre[axis] - share) * before / this.#zoom);
    this.#place();
  }

  // The [column, row] under a pointer's event, in the scan or in one of its layers; null beside the image.
  pixelAt(point, grid = this.#scan) {
    if (!this.#scan) return null;
    const [x, y] = this.#shares(point);
    return x >= 0 && x < 1 && y >= 0 && y < 1 ? [Math.floor(x * grid.width), Math.floor(y * grid.height)] : null;
  }

  // Where a pointer's event is in the scan, as [x, y] in pixels and their fractions, even beside the image.
  pointAt(point) {
    const [x, y] = this.#shares(point);
    return [x * this.#scan.width, y * this.#scan.height];
  }

  // Where such a point is on the stage.
  onStage([x, y]) {
    const { left, top, width, height } = this.#scene.style;
    return [parseFloat(left) + parseFloat(width) * x / this.#scan.width, parseFloat(top) + parseFloat(height) * y / this.#scan.height];
  }

  // Moves the image just far enough to bring such a point into sight.
  reveal([x, y]) {
    const room = [this.#stage.clientWidth, this.#stage.clientHeight], size = this.#fitted();
    this.#centre = [x / this.#scan.width, y / this.#scan.height].map((share, axis) => {
      const reach = 0.45 * room[axis] / (size[axis] * this.#zoom);
      return clamp(this.#centre[axis], share - reach, share + reach);
    });
    this.#place();
  }

  // The page passes on its keydown events, and learns whether one was the viewer's.
  handleKey({ key }) {
    const step = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 }[key];
    const control = { "+": ".zoom-in", "=": ".zoom-in", "-": ".zoom-out", 0: ".fit", o: ".outline" }[key.toLowerCase()];
    if (step && this.#scan?.depth > 1) this.showSlice(this.#index + step);
    else if (control) this.#part(control).click();
    else return false;
    return true;
  }

  #part(selector) {
    return this.#root.querySelector(selector);
  }

  #fitted() {
    const width = Math.min(this.#stage.clientWidth, this.#stage.clientHeight * this.#scan.aspect) || 1;
    return [width, width / this.#scan.aspect];
  }

  #shares({ clientX, clientY }) {
    const box = this.#scene.getBoundingClientRect();
    return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
  }

  // An image that is larger than the stage leaves no gap at its edge, and a smaller one is centred.
  #place() {
    if (!this.#scan) return;
    const room = [this.#stage.clientWidth, this.#stage.clientHeight], size = this.#fitted().map((side) => side * this.#zoom);
    this.#centre = this.#centre.map((share, axis) => {
      const half = Math.min(room[axis] / size[axis] / 2, 0.5);
      return clamp(share, half, 1 - half);
    });
    const [left, top] = this.#centre.map((share, axis) => room[axis] / 2 - share * size[axis]);
    this.#scene.style.cssText = `left: ${left}px; top: ${top}px; width: ${size[0]}px; height: ${size[1]}px`;
    this.#onchange?.();
  }

  // As in radiology's viewers, the wheel steps through a volume. A touchpad's pinch comes with Ctrl.
  #wheel(event) {
    event.preventDefault();
    if (event.ctrlKey || !(this.#scan?.depth > 1)) return this.zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 60, -1, 1), event);
    this.#wheeled += event.deltaY;
    if (Math.abs(this.#wheeled) < WHEEL_PER_SLICE) return;
    this.showSlice(this.#index - Math.sign(this.#wheeled));
    this.#wheeled = 0;
  }

  // One pointer drags, and two pinch.
  #move(event) {
    if (!this.#scan) return;
    const last = this.#pointers.get(event.pointerId);
    if (!last) return this.#point(event);
    this.#pointers.set(event.pointerId, event);
    const other = [...this.#pointers.values()].find((each) => each !== event);
    if (other) {
      const distance = (from) => Math.hypot(from.clientX - other.clientX, from.clientY - other.clientY) || 1;
      return this.zoomBy(distance(event) / distance(last), other);
    }
    if (!this.#isDragging) return;
    const from = this.#shares(last), to = this.#shares(event);
    this.#centre = this.#centre.map((share, axis) => share + from[axis] - to[axis]);
    this.#place();
  }

  #point(event) {
    const names = this.#slice.layers.map((layer) => {
      const pixel = this.pixelAt(event, layer);
      return pixel && layer.labels[layer.values[pixel[1] * layer.width + pixel[0]] - 1]?.name;
    });
    this.#part(".pointed").value = names.filter(Boolean).join(" · ");
  }
}
