// The page's data as cards, and the parts that show one. Users' text enters the page only as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
// Taken from a parsed element, so that the page holds no address on the network at all.
const SVG_NAMESPACE = document.createRange().createContextualFragment("<svg></svg>").firstChild.namespaceURI;
const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

function toCard([name, status, message, numbers, facets, masks, maskDigest, files, thumbnail]) {
  return {
    name, status, message, masks, maskDigest, files, thumbnail,
    numbers: new Map(numbers.map((value, index) => [data.numbers[index], value]).filter(([, value]) => value !== null)),
    facets: new Map([status, ...facets].map((value, index) => [data.facets[index][0], value])),
  };
}
const cards = data.cards.map(toCard), supports = data.supports.map(toCard);

function formatted(key, number) {
  const size = Math.abs(number), digits = data.counts.includes(key) || size >= 100 ? 0 : size >= 2 ? 1 : 3;
  const style = size && size < 0.001 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return number.toLocaleString("en", style);
}

const drawTerms = (pairs) => html("dl", {}, ...pairs.flatMap(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]));
const termsOf = (card) => [...[...card.facets].slice(1), ...[...card.numbers].map(([key, value]) => [key, formatted(key, value)])];

function drawHeading(card) {
  const fileStart = card.name.lastIndexOf("/") + 1;
  return [
    html("div", { class: "folder" }, card.name.slice(0, fileStart)),
    html("div", { class: "name" }, card.name.slice(fileStart)),
    html("span", { class: "status" }, card.status), ` ${card.message}`,
  ];
}

const drawSwatch = (name, colour, style = "") => html("span", {}, html("i", { class: style, style: `color: ${colour}` }), name);
const drawLegend = () => data.legend.map((entry) => drawSwatch(...entry));
