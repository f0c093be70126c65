// The gallery. Only one page of cards is ever in the document, however many results there are.

const PAGE_SIZE = 120;
const folded = (text) => text.normalize().toLowerCase().replaceAll("\\", "/");
const naturalOrder = new Intl.Collator(undefined, { numeric: true }).compare;
let chosen = cards, first = 0;

function drawCard(card, list) {
  const picture = html("button", { class: "picture", "aria-label": `Open ${card.name}` });
  loadThumbnail(card).then((thumbnail) => {
    if (!thumbnail) return picture.append(card.files ? "picture not found" : "no picture");
    picture.append(drawScene(toSlice(thumbnail)));
    picture.style.setProperty("--aspect", thumbnail.aspect);
    if (thumbnail.depth > 1) picture.append(html("small", {}, `slice ${thumbnail.first + 1} of ${thumbnail.depth}`));
  });
  const caption = html("figcaption", {}, ...drawHeading(card), html("div", { class: "decided" }), drawTerms(termsOf(card)));
  const figure = html("figure", { class: "card", "data-status": card.status }, picture, caption);
  // Selecting a name, to copy it, opens nothing.
  figure.addEventListener("click", ({ target }) => (picture.contains(target) || getSelection().isCollapsed) && inspect(list, card));
  return figure;
}

function markDecisions() {
  byId("gallery").querySelectorAll(".decided").forEach((node, index) => {
    const card = chosen[first + index], { decision, note } = decisions.on(card);
    node.replaceChildren(decision && html("span", { class: `verdict ${decision}` }, decision), note, ...drawLapsed(card));
  });
}

function showPage(start) {
  first = start < chosen.length ? start : 0;
  const shown = chosen.slice(first, first + PAGE_SIZE), end = first + shown.length;
  byId("gallery").replaceChildren(...shown.map((card) => drawCard(card, chosen)));
  markDecisions();
  byId("count").value = shown.length ? `${first + 1} to ${end} of ${chosen.length}` : "nothing matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = end >= chosen.length;
  byId("more").textContent = filters.some(({ select }) => select.selectedIndex > 0) ? "Filtered" : "Filter";
  remember();
}

function showFromTop(start) {
  showPage(start);
  if (byId("results").getBoundingClientRect().top < 0) byId("results").scrollIntoView();
}

function choose() {
  const words = folded(byId("search").value.trim()), sort = byId("sort").value, reverse = byId("reverse").checked;
  const wanted = filters.filter(({ select }) => select.selectedIndex > 0).map(({ of, select }) => [of, select.value]);
  const isFound = (card) => folded([card.name, ...Object.values(card.masks), card.message, decisions.on(card).note].join("\n")).includes(words);
  chosen = cards.filter((card) => wanted.every(([of, value]) => of(card) === value) && (!words || isFound(card)));
  let unsortable = [];
  if (sort === "name") {
    chosen.sort((a, b) => naturalOrder(a.name, b.name));
  } else if (sort) {
    unsortable = chosen.filter((card) => !card.numbers.has(sort));
    chosen = chosen.filter((card) => card.numbers.has(sort)).sort((a, b) => a.numbers.get(sort) - b.numbers.get(sort));
  }
  chosen = (reverse ? chosen.reverse() : chosen).concat(unsortable);
}

// The controls and the page number live in the browser's history, so Back and a reload bring back both them and the cards.
function remember() {
  const values = controls.map((control) => (control.type === "checkbox" ? control.checked : control.value));
  history.replaceState({ values, first }, "");
}

function recall() {
  const { values = [], first = 0 } = history.state ?? {};
  controls.slice(0, values.length).forEach((control, index) => {
    control[control.type === "checkbox" ? "checked" : "value"] = values[index];
    if (control.selectedIndex < 0) control.selectedIndex = 0; // a later run's page may lack that choice
  });
  choose();
  showPage(first);
}

// After the inspector: a decision may have moved a card out of the filter, and the keys may have led to another page.
function returnTo(card) {
  const before = chosen;
  choose();
  const index = chosen.indexOf(card), start = index < 0 ? first : index - (index % PAGE_SIZE);
  if (start !== first || chosen.length !== before.length || chosen.some((each, at) => each !== before[at])) showPage(start);
  if (index >= 0) byId("gallery").children[index - first].firstChild.focus();
}

function addFilter(key, values, of) {
  const select = html("select", { name: key }, html("option", { value: "" }, "all"), ...values.map((value) => html("option", { value }, value)));
  byId("facets").append(html("label", {}, `${key} `, select));
  return { select, of };
}

const filters = data.facets.map(([key, values]) => {
  const of = (card) => card.facets.get(key), present = new Set(cards.map(of));
  return addFilter(key, values.filter((value) => present.has(value)), of);
});
if (canDecide) filters.push(addFilter("decision", ["undecided", "accepted", "rejected"], verdictOf));
for (const key of data.numbers.filter((key) => cards.some((card) => card.numbers.has(key)))) {
  byId("sort").append(html("option", { value: key }, key));
}
const controls = [byId("search"), byId("sort"), byId("reverse"), ...filters.map(({ select }) => select)];
for (const control of controls) {
  control.autocomplete = "off"; // or the browser would put back values of its own, and tell no one
  control.addEventListener(control.type === "search" ? "input" : "change", () => {
    choose();
    showFromTop(0);
  });
}
byId("previous").addEventListener("click", () => showFromTop(first - PAGE_SIZE));
byId("next").addEventListener("click", () => showFromTop(first + PAGE_SIZE));
byId("more").addEventListener("click", ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true"));
addEventListener("popstate", remember);
decisions.addEventListener("change", markDecisions);
dialog.addEventListener("close", () => inspected !== supports && inspected !== cards && returnTo(inspected[place]));

byId("legend").append(...drawLegend());
byId("support-cards")?.append(...supports.map((card) => drawCard(card, supports)));
byId("plots").append(...data.plots.map((plot) => drawPlot(plot, cards, (card) => inspect(cards, card))));
recall();
