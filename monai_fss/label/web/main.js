// Puts the page together: which image is open, going on to another, and the keys.

import { Annotation } from "./annotation.js";
import { json } from "./api.js";
import { byId, enable, onPress, setText } from "./dom.js";
import { Editor } from "./editor.js";
import { Images } from "./images.js";
import { Progress } from "./progress.js";
import { Scan } from "./scan.js";
import { doing, enqueue, inBackground, isBusy, say } from "./status.js";
import { Versions } from "./versions.js";

const KEPT = "Both are kept. Theirs is the dashed white outline: to go back to it, press Use under Versions and submit.";
const UNREADABLE = 400;
const PREPARING = "The model for clicks is getting ready. On a new machine it is fetched and compiled, which may take a minute.";

let annotation = null, labels, editor, versions, isLeaving = false;
const openListed = (name) => leave(() => open(name));
const images = new Images(openListed), progress = new Progress(openListed);

// A key that is pressed twice must not skip an image, or submit one that nobody has seen.
function leave(action) {
  if (isLeaving) return;
  isLeaving = true;
  refresh();
  enqueue(async () => {
    try {
      await action();
    } finally {
      isLeaving = false;
      refresh();
    }
  });
}

async function open(name) {
  doing("Opening the image");
  await start(await Scan.open(name));
}

async function start(scan) {
  await show(new Annotation(scan, labels, refresh));
  doing(`Finding the outline${scan.depth > 1 ? ` on ${scan.depth} slices` : ""}`, "You can look at the image meanwhile.");
  const isResumed = await annotation.load(), { rival, versions: { drafts } } = annotation;
  editor.showFullestSlice();
  if (rival) await warnOf(rival, "Someone submitted a label for this image after you began. Theirs is the dashed white outline. If you submit, both are kept.");
  else if (drafts.length) setText("notice", "There is other unsaved work on this image. See Versions.");
  if (isResumed) say("Your unsaved work is back.");
  if (scan.depth === 1) inBackground(scan.prepare(), PREPARING); // if it fails, so will a click, which says why
}

async function show(next) {
  await annotation?.close();
  annotation = next;
  // Not in the address or the title, which the browser's history would keep.
  sessionStorage.setItem("image", next?.scan.name ?? "");
  setText("notice", "");
  editor.show(next);
  await images.refresh();
  // The server was started again with other labels.
  if (JSON.stringify(images.overview.labels) !== JSON.stringify(labels)) location.reload();
  images.current = next?.scan.name;
  byId("finished").hidden = Boolean(next);
  refresh();
  editor.stage.focus();
  progress.refresh();
}

async function next(strategy = "random", skipped = new Map()) {
  doing(strategy === "random" ? "Choosing the next image" : "Looking for the least confident proposal");
  const choose = async () => (await json("POST", `../activelearning/${strategy}`, {}, { copy: false })).id;
  let name = await choose();
  if (name && name === annotation?.scan.name) name = await choose();
  if (!name) return show(null);
  if (name === annotation?.scan.name) return say("No other image is left to label.");
  doing("Opening the image");
  const scan = await Scan.open(name).catch((error) => {
    if (error.status !== UNREADABLE || skipped.has(name)) throw error;
    skipped.set(name, error.message);
  });
  await (scan ? start(scan) : next(strategy, skipped));
  if (!scan) setText("error", `Skipped. ${[...skipped.values()].join(". ")}`);
}

async function submit() {
  doing("Saving the label, and learning from it");
  const rival = await annotation.submit();
  await images.refresh();
  if (!rival) await next();
  else await warnOf(rival, `Your label is saved. It replaced one that someone else submitted while you were working. ${KEPT}`);
}

async function warnOf(rival, text) {
  setText("notice", text);
  await versions.compare(annotation, rival);
}

function refresh() {
  const { scan, work, draft, submitted, models, isReady } = annotation ?? {}, proposal = models?.proposal;
  setText("name", scan?.name ?? "");
  const guess = scan?.depth > 1 ? "No proposal until there is a label" : "A guess";
  let state = "";
  if (isReady && !work.isUntouched) state = draft.failure ? `Your edits are not saved. ${draft.failure}` : "Edited, not submitted yet";
  else if (isReady && submitted) state = "Submitted";
  else if (isReady && proposal) state = proposal.guess ? guess : `Proposal, confidence ${proposal.confidence.toFixed(2)}${proposal.message && `: ${proposal.message}`}`;
  setText("state", state);
  byId("state").className = draft?.failure ? "failed" : isReady && work.isUntouched && !submitted && proposal?.message ? "doubtful" : "";
  setText("submit-text", isReady && work.mask.isEmpty ? "Submit as empty" : "Submit");
  enable("submit", isReady && !isLeaving);
  for (const id of ["next", "least-confident"]) enable(id, !isLeaving);
  editor?.refresh();
  versions?.show(annotation);
}

// A control's key is in its aria-keyshortcuts.
function handleKey(event) {
  const { key, target, ctrlKey, metaKey, altKey, shiftKey, repeat } = event;
  if (event.defaultPrevented || document.querySelector("dialog[open]") || !editor) return;
  if (target.matches("[type=search], select")) return void (key === "Escape" && editor.stage.focus());
  if (key === "Enter" && target.matches("button, a")) return;
  const hasControl = (ctrlKey && !event.getModifierState("AltGraph")) || metaKey; // some keyboards need AltGr for [
  if (altKey && !event.getModifierState("AltGraph")) return;
  const isSymbol = key.length === 1 && key.toLowerCase() === key.toUpperCase();
  const name = `${hasControl ? "Control+" : ""}${shiftKey && !isSymbol ? "Shift+" : ""}${key.length === 1 ? key.toUpperCase() : key}`;
  const controls = [...document.querySelectorAll("[aria-keyshortcuts]")].filter((each) => !each.closest("[hidden]"));
  const control = controls.find((each) => each.ariaKeyShortcuts.split(" ").includes(name));
  if (control?.type === "search") control.focus();
  else if (control) void ((!repeat || hasControl) && control.click());
  else if (hasControl || !editor.handleKey(event)) return;
  event.preventDefault();
}

onPress("submit", () => leave(submit));
onPress("next", () => leave(next));
onPress("least-confident", () => leave(() => next("least_confident")));
onPress("show-keys", () => byId("keys").showModal());
onPress("close-keys", () => byId("keys").close());
addEventListener("keydown", handleKey);
// After the mouse has pressed a control, the keys still go to the image.
addEventListener("click", ({ detail, target }) => {
  if (detail && target.closest("#editor, #actions") && target.closest("button, label")) setTimeout(() => editor?.stage.focus());
});
addEventListener("pagehide", () => annotation?.draft.stash());
addEventListener("beforeunload", (event) => {
  if (annotation && (!annotation.draft.isSaved || (isBusy() && !isLeaving))) event.preventDefault();
});

leave(async () => {
  doing("Listing the images");
  await images.refresh();
  const { images: names, unsaved } = images.overview;
  ({ labels } = images.overview);
  editor = new Editor(labels);
  versions = new Versions(editor);
  const name = [sessionStorage.getItem("image"), ...unsaved].find((each) => names.includes(each));
  await (name ? open(name) : next());
});
