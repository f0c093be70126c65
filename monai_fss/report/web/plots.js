// Plots as SVG.

const WIDTH = 440, HEIGHT = 190, MARGIN = { left: 48, right: 14, top: 10, bottom: 34 };
const MOST_DOTS = 1500, DOT_CELL = 4, DOT_REACH = 12;
const STATUS_COLOURS = new Map([["ok", "var(--ok)"], ["review", "var(--review)"], ["failed", "var(--failed)"]]);
const PALETTE = ["#2b83c9", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#7a6fd0", "#8a8f98"];

const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const short = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

function linearAxis(title, low, high, smallestStep = 0.001) {
  const rough = Math.max((high - low) / 5, smallestStep), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step), count = Math.max(Math.ceil(high / step - 1e-9) - first, 1);
  const ticks = Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
  return { title, ticks, share: (value) => (value / step - first) / count };
}

function logarithmicAxis(title, values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const first = logs.length ? Math.floor(least(logs)) : 0, count = Math.max(Math.ceil(most(logs)) - first, 1);
  const ticks = Array.from({ length: count + 1 }, (_, index) => 10 ** (first + index));
  return { title, ticks, share: (value) => Math.max((Math.log10(value) - first) / count, 0) };
}

// Returns the drawing, with its grid and titles, and the functions that place values on it.
function frame(across, up, left = MARGIN.left, height = HEIGHT) {
  const right = WIDTH - MARGIN.right, bottom = height - MARGIN.bottom;
  const x = (value) => left + across.share(value) * (right - left);
  const y = (value) => bottom - up.share(value) * (bottom - MARGIN.top);
  const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img" });
  for (const tick of across.ticks) {
    drawing.append(
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: MARGIN.top, y2: bottom }),
      svg("text", { x: x(tick), y: bottom + 14, "text-anchor": "middle" }, short(tick)));
  }
  for (const tick of up.ticks) {
    drawing.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, short(tick)));
  }
  drawing.append(
    svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, across.title),
    svg("text", { transform: `translate(11 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, up.title));
  return { drawing, x, y };
}

// Scores in [0, 1]: stacked where the series are parts of one whole, side by side where they are rivals.
function histogram(plot, series) {
  const BINS = 20, stacked = plot.colour === "status";
  const counts = series.map(({ cards }) => {
    const bins = Array(BINS).fill(0);
    for (const card of cards) bins[Math.min(Math.floor(card.numbers.get(plot.x) * BINS), BINS - 1)] += 1;
    return bins;
  });
  const beneath = (index, bin) => (stacked ? counts.slice(0, index).reduce((sum, bins) => sum + bins[bin], 0) : 0);
  const tallest = most(counts.flatMap((bins, index) => bins.map((count, bin) => count + beneath(index, bin))));
  const { drawing, x, y } = frame(linearAxis(plot.x, 0, 1), linearAxis("images", 0, tallest, 1));
  const width = (x(1 / BINS) - x(0) - 1) / (stacked ? 1 : series.length);
  counts.forEach((bins, index) => bins.forEach((count, bin) => {
    const place = { x: x(bin / BINS) + (stacked ? 0 : index * width), y: y(beneath(index, bin) + count) };
    drawing.append(svg("rect", { ...place, width, height: y(0) - y(count), fill: series[index].colour },
      svg("title", {}, `${series[index].name}: ${count}`)));
  }));
  return drawing;
}

// A click opens the case of the nearest dot. In a crowd the worst of each cell stands for the rest, so no outlier is lost.
function scatter(plot, series, open) {
  const values = series.flatMap(({ cards }) => cards.map((card) => card.numbers.get(plot.x)));
  const across = plot.logarithmic ? logarithmicAxis(plot.x, values) : linearAxis(plot.x, 0, 1);
  const { drawing, x, y } = frame(across, linearAxis(plot.y, 0, 1));
  const dots = [];
  for (const { cards, colour } of series) {
    const taken = new Set();
    for (const card of cards) {
      const cx = x(card.numbers.get(plot.x)), cy = y(card.numbers.get(plot.y));
      const cell = Math.round(cx / DOT_CELL) * HEIGHT + Math.round(cy / DOT_CELL);
      if (values.length > MOST_DOTS && taken.has(cell)) continue;
      taken.add(cell);
      const node = drawing.appendChild(svg("circle", { class: "dot", cx, cy, r: 3, fill: colour }, svg("title", {}, card.name)));
      dots.push({ card, cx, cy, node });
    }
  }
  drawing.addEventListener("click", (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM().inverse());
    const distance = ({ cx, cy, node }) => (node === event.target ? 0 : Math.hypot(cx - point.x, cy - point.y));
    const nearest = dots.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    if (distance(nearest) < DOT_REACH) open(nearest.card);
  });
  return drawing;
}

// One line for each of plot.rows: [name, series, mean, low, high].
function intervals(plot, series) {
  const LEFT = 170, count = plot.rows.length, ends = plot.rows.flatMap((row) => row.slice(2));
  const colourOf = (owner) => series.find(({ name }) => name === owner)?.colour ?? PALETTE[0];
  const down = { title: "", ticks: [], share: (index) => 1 - (index + 0.5) / count };
  const height = Math.max(HEIGHT, 20 * count + MARGIN.top + MARGIN.bottom);
  const { drawing, x, y } = frame(linearAxis(plot.x, least(ends), most(ends)), down, LEFT, height);
  plot.rows.forEach(([name, owner, mean, low, high], index) => drawing.append(
    svg("text", { x: LEFT - 8, y: y(index) + 4, "text-anchor": "end" },
      name.length > 28 ? `${name.slice(0, 13)}…${name.slice(-14)}` : name, svg("title", {}, name)),
    svg("line", { x1: x(low), x2: x(high), y1: y(index), y2: y(index), stroke: colourOf(owner), "stroke-width": 2 }),
    svg("circle", { cx: x(mean), cy: y(index), r: 4, fill: colourOf(owner) }, svg("title", {}, mean.toFixed(3)))));
  return drawing;
}

// The cards that have the plot's numbers, split by the facet that gives their colour.
function seriesOf(plot, cards) {
  const plotted = plot.rows ? cards : cards.filter((card) => card.numbers.has(plot.x) && card.numbers.has(plot.y ?? plot.x));
  const nameOf = (card) => card.facets.get(plot.colour) ?? "";
  const colourOf = (name, index) => (plot.colour === "status" && STATUS_COLOURS.get(name)) || PALETTE[index % PALETTE.length];
  return [...new Set(cards.map(nameOf))].sort()
    .map((name, index) => ({ name, colour: colourOf(name, index), cards: plotted.filter((card) => nameOf(card) === name) }))
    .filter((series) => series.cards.length);
}

function drawPlot(plot, cards, open) {
  const series = seriesOf(plot, cards);
  if (!(plot.rows ?? series).length) return "";
  const key = series.length < 2 ? [] : series.map(({ name, colour }) => drawSwatch(name, colour));
  const drawing = { histogram, scatter, intervals }[plot.kind](plot, series, open);
  drawing.setAttribute("aria-label", plot.title);
  return html("figure", { class: "plot" }, html("figcaption", {}, plot.title), drawing, html("div", { class: "key" }, ...key));
}
