// Decisions: those that the run read, and those made here since, which the browser keeps until a run has read them.
// Each has its own item in the storage, so that two tabs cannot undo each other's.

const STORAGE_PREFIX = "monai-fss decision ";
const keyOf = (image, digest) => JSON.stringify([image, digest]);
const isLater = (one, other) => !other || Date.parse(one.time) > Date.parse(other.time);

class Decisions extends EventTarget {
  #entries = new Map(); // by key: { decision, state }, where the state is "read", "saved" or "unsaved"
  #byImage = null;
  #isStored = true;

  constructor() {
    super();
    for (const decision of data.decisions) this.#entries.set(keyOf(decision.image, decision.mask_digest), { decision, state: "read" });
    this.#restore();
    addEventListener("storage", () => this.#restore());
    addEventListener("pageshow", (event) => event.persisted && this.#restore());
    addEventListener("beforeunload", (event) => !this.#isStored && this.count("unsaved") && event.preventDefault());
  }

  get isStored() {
    return this.#isStored;
  }

  count(state) {
    return [...this.#entries.values()].filter((entry) => entry.state === state).length;
  }

  on(card) {
    return this.#entries.get(keyOf(card.name, card.maskDigest))?.decision ?? { decision: "", note: "" };
  }

  // What was said of other masks of a card's image.
  lapsed(card) {
    this.#byImage ??= Map.groupBy([...this.#entries.values()].map((entry) => entry.decision), (each) => each.image);
    return (this.#byImage.get(card.name) ?? []).filter((each) => each.mask_digest !== card.maskDigest && (each.decision || each.note));
  }

  change(card, changes) {
    const before = this.on(card);
    // Later than what it replaces, even if that came from a machine whose clock is ahead.
    const time = new Date(Math.max(Date.now(), Date.parse(before.time) + 1 || 0)).toISOString();
    this.#put({ image: card.name, mask_digest: card.maskDigest, ...before, ...changes, time }, "unsaved");
    this.#changed();
  }

  save() {
    const { name, format, version } = data.decisionFile, entries = [...this.#entries.values()];
    const text = JSON.stringify({ format, version, decisions: entries.map((entry) => entry.decision) }, null, 1);
    html("a", { download: name, href: URL.createObjectURL(new Blob([text], { type: "application/json" })) }).click();
    for (const { decision, state } of entries) if (state === "unsaved") this.#put(decision, "saved");
    this.#changed();
  }

  #put(decision, state) {
    const key = keyOf(decision.image, decision.mask_digest);
    this.#entries.set(key, { decision, state });
    this.#withStorage(() => localStorage.setItem(STORAGE_PREFIX + key, JSON.stringify({ decision, state, output: data.output.url })));
  }

  // Pages on a disk share one storage. An item is this page's if it came from the same folder, or is on one of its masks.
  #restore() {
    const shown = new Set(cards.map((card) => card.maskDigest));
    this.#withStorage(() => {
      for (const item of Object.keys(localStorage).filter((each) => each.startsWith(STORAGE_PREFIX))) {
        const { decision, state, output } = JSON.parse(localStorage.getItem(item)), key = item.slice(STORAGE_PREFIX.length);
        const known = this.#entries.get(key), isOwn = output === data.output.url;
        if (!isOwn && !shown.has(decision.mask_digest)) continue;
        if (known?.state === "read" ? isLater(decision, known.decision) : !known || !isLater(known.decision, decision)) {
          this.#entries.set(key, { decision, state: isOwn ? state : "unsaved" });
        } else if (isOwn && known.state === "read") {
          localStorage.removeItem(item);
        }
      }
    });
    this.#changed();
  }

  #withStorage(action) {
    try {
      action();
    } catch { // It is full, damaged or switched off. The page then says so, and asks before it is left.
      this.#isStored = false;
    }
  }

  #changed() {
    this.#byImage = null;
    this.dispatchEvent(new Event("change"));
  }
}

const decisions = new Decisions();
const canDecide = cards.some((card) => card.maskDigest);
const verdictOf = (card) => (card.maskDigest ? decisions.on(card).decision || "undecided" : "");

function drawLapsed(card) {
  return decisions.lapsed(card).map(({ decision, note }) =>
    html("div", { class: "lapsed" }, `An earlier mask ${decision ? `was ${decision}` : "had a note"}${note ? `: ${note}` : "."}`));
}

function showSaving() {
  const unsaved = decisions.count("unsaved"), saved = decisions.count("saved"), { name } = data.decisionFile;
  const keeper = decisions.isStored ? "" : " This browser cannot keep them: save before you leave.";
  const advice = saved ? `Put ${name} into ${data.output.path}, where the next run reads it.` : "";
  for (const bar of document.querySelectorAll(".saving")) {
    bar.hidden = !canDecide;
    bar.classList.toggle("unsaved", unsaved > 0);
    bar.querySelector("output").value = unsaved ? `${unsaved} not saved.${keeper}` : advice;
  }
}

for (const button of document.querySelectorAll(".saving button")) button.addEventListener("click", () => decisions.save());
decisions.addEventListener("change", showSaving);
showSaving();
