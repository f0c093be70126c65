// Runs the annotator's actions one after another, and says what is being waited for and what went wrong.

import { byId, setText } from "./dom.js";

const PATIENCE_SECONDS = 4;
let queue = Promise.resolve(), pending = 0, waiting = null, timer, note = "";
const obstacles = new Map();

export const isBusy = () => pending > 0;

// What the page is doing now. `excuse` is added if that takes long.
export function doing(text, excuse = "") {
  waiting = { text, excuse, since: performance.now() };
  show();
}

// The server answers one request at a time, so one that nobody waits for may be why another takes long.
export function inBackground(promise, excuse) {
  obstacles.set(promise, excuse);
  promise.catch(() => {}).then(() => obstacles.delete(promise));
}

// What to say once nothing is being waited for.
export function say(text) {
  note = text;
  show();
}

export function fail(error) {
  setText("error", error?.message ?? "");
}

export function enqueue(action) {
  pending++;
  timer ??= setInterval(show, 500);
  show();
  return (queue = queue.then(() => (fail(null), (note = ""), action())).catch(fail).finally(() => {
    waiting = null;
    if (!--pending) timer = void clearInterval(timer);
    show();
  }));
}

function show() {
  const seconds = waiting ? Math.floor((performance.now() - waiting.since) / 1000) : 0;
  byId("editor").ariaBusy = isBusy();
  byId("status").classList.toggle("waiting", Boolean(waiting));
  const excuse = seconds >= PATIENCE_SECONDS ? (obstacles.values().next().value ?? waiting.excuse) : "";
  setText("doing", waiting ? `${waiting.text}… ${excuse}`.trim() : note);
  setText("seconds", seconds >= 2 ? `${seconds} s` : "");
}
