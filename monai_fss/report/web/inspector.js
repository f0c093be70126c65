// One card at a time, large: the viewer, the card's figures, and the decision on it. Back closes it.

const dialog = byId("inspector"), viewer = new Viewer(byId("viewer"));
let inspected = [], place = 0, isInHistory = false;

function inspect(list, card) {
  inspected = list;
  if (!dialog.open) {
    history.pushState(history.state, "");
    isInHistory = true;
    dialog.showModal();
    dialog.focus();
  }
  showPlace(list.indexOf(card));
}

// By way of the history, so that opening and closing leave no entry behind.
function leave() {
  if (isInHistory) history.back();
  isInHistory = false;
}

async function showPlace(index) {
  const card = inspected[index];
  if (!card) return;
  place = index;
  byId("position").value = `${place + 1} of ${inspected.length}`;
  // Not `disabled`, which would take the focus, and with it the keys.
  byId("before").ariaDisabled = place === 0;
  byId("after").ariaDisabled = place === inspected.length - 1;
  dialog.dataset.status = card.status;
  byId("heading").replaceChildren(...drawHeading(card));
  byId("terms").replaceChildren(drawTerms([...termsOf(card), ...Object.entries(card.masks)]));
  showDecision();
  viewer.show(null);
  byId("notice").value = "";
  dialog.ariaBusy = true;
  const { scan, notice } = await loadScan(card);
  if (card !== inspected[place]) return;
  viewer.show(scan);
  byId("notice").value = notice;
  dialog.ariaBusy = false;
}

function showDecision() {
  const card = inspected[place];
  if (!card) return;
  const { decision, note } = decisions.on(card);
  byId("decision").hidden = !card.maskDigest;
  for (const id of ["accept", "reject"]) byId(id).ariaPressed = byId(id).value === decision;
  if (byId("note").value !== note) byId("note").value = note;
  byId("lapsed").replaceChildren(...drawLapsed(card));
}

// The same button again withdraws the decision.
function decide({ target: { value } }) {
  const card = inspected[place];
  if (card.maskDigest) decisions.change(card, { decision: decisions.on(card).decision === value ? "" : value });
}

function handleKey(event) {
  if (!dialog.open || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === byId("note")) {
    if (event.key !== "Escape" && (event.key !== "Enter" || event.shiftKey)) return;
    dialog.focus();
  } else if (!viewer.handleKey(event)) {
    const id = { arrowleft: "before", arrowright: "after", a: "accept", r: "reject", n: "note" }[event.key.toLowerCase()];
    if (!id || (event.repeat && !event.key.startsWith("Arrow"))) return;
    if (id === "note") byId(id).focus();
    else byId(id).click();
  }
  event.preventDefault();
}

byId("labels").append(...drawLegend());
byId("before").addEventListener("click", () => showPlace(place - 1));
byId("after").addEventListener("click", () => showPlace(place + 1));
byId("close").addEventListener("click", leave);
for (const id of ["accept", "reject"]) byId(id).addEventListener("click", decide);
byId("note").addEventListener("input", ({ target }) => decisions.change(inspected[place], { note: target.value }));
decisions.addEventListener("change", showDecision);
addEventListener("keydown", handleKey);
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  leave();
});
dialog.addEventListener("close", leave); // A browser may close it without asking.
addEventListener("popstate", () => {
  isInHistory = false;
  dialog.close();
});
