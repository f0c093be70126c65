// The gallery. Only one page of cards is ever in the document, however many results there are.

const PAGE_SIZE = 120;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const folded = (text) => text.normalize().toLowerCase();
const naturalOrder = new Intl.Collator(undefined, { numeric: true }).compare;

const cards = data.cards.map(([name, picture, status, message, numbers, facets]) => ({
  name, picture, status, message,
  searched: folded(`${name}\n${message}`),
  numbers: new Map(data.numbers.map((key, index) => [key, numbers[index]]).filter(([, value]) => value !== null)),
  facets: new Map([["status", status], ...data.facets.map((key, index) => [key, facets[index]])]),
}));
let chosen = cards, first = 0;

function formatted(number) {
  const digits = Math.abs(number) >= 100 ? 0 : Math.abs(number) >= 2 ? 1 : 3;
  return number.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function drawCard(card) {
  const picture = html("div", { class: "picture" }, "no picture");
  if (card.picture) {
    const image = html("img", { loading: "lazy", alt: card.name, src: card.picture });
    image.addEventListener("error", () => picture.replaceChildren("picture not found"));
    picture.replaceChildren(image);
  }
  const fileStart = card.name.lastIndexOf("/") + 1;
  const details = [...[...card.facets].slice(1), ...[...card.numbers].map(([key, value]) => [key, formatted(value)])];
  return html("figure", { class: `card ${card.status}` }, picture, html("figcaption", {},
    html("div", { class: "folder", title: card.name }, card.name.slice(0, fileStart)),
    html("div", { class: "name" }, card.name.slice(fileStart)),
    html("span", { class: "status" }, card.status), ` ${card.message}`,
    html("dl", {}, ...details.flatMap(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]))));
}

function showPage(start) {
  first = start;
  const shown = chosen.slice(first, first + PAGE_SIZE), end = first + shown.length;
  byId("gallery").replaceChildren(...shown.map(drawCard));
  byId("count").value = shown.length ? `${first + 1} to ${end} of ${chosen.length}` : "nothing matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = end >= chosen.length;
}

function turnPage(step) {
  showPage(first + step * PAGE_SIZE);
  byId("results").scrollIntoView();
}

function choose() {
  const words = folded(byId("search").value), sort = byId("sort").value, reverse = byId("reverse").checked;
  const wanted = filters.filter(({ select }) => select.selectedIndex > 0).map(({ key, select }) => [key, select.value]);
  chosen = cards.filter((card) => card.searched.includes(words) && wanted.every(([key, value]) => card.facets.get(key) === value));
  let unsortable = [];
  if (sort === "name") {
    chosen.sort((a, b) => naturalOrder(a.name, b.name));
  } else if (sort) {
    unsortable = chosen.filter((card) => !card.numbers.has(sort));
    chosen = chosen.filter((card) => card.numbers.has(sort)).sort((a, b) => a.numbers.get(sort) - b.numbers.get(sort));
  }
  chosen = (reverse ? chosen.reverse() : chosen).concat(unsortable);
  showPage(0);
}

const filters = ["status", ...data.facets].map((key) => {
  const values = [...new Set(cards.map((card) => card.facets.get(key)))].sort(naturalOrder);
  const select = html("select", { name: key }, html("option", {}, "all"), ...values.map((value) => html("option", { value }, value)));
  byId("facets").append(html("label", {}, `${key} `, select));
  return { key, select };
});
for (const key of data.numbers.filter((key) => cards.some((card) => card.numbers.has(key)))) {
  byId("sort").append(html("option", { value: key }, key));
}
byId("search").addEventListener("input", choose);
for (const id of ["facets", "sort", "reverse"]) byId(id).addEventListener("change", choose);
byId("previous").addEventListener("click", () => turnPage(-1));
byId("next").addEventListener("click", () => turnPage(1));
byId("plots").append(...data.plots.map((plot) => drawPlot(plot, cards)));
choose();
