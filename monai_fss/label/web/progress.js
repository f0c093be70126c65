// What the server does in the background: working out the DSC to expect, and segmenting the rest.

import { json, request } from "./api.js";
import { byId, counted, html, onPress, setText } from "./dom.js";
import { fail } from "./status.js";

const POLL_MS = 1000;
const RUNNING = {
  checking: () => "Checking the labels against each other…",
  starting: () => "Loading the model…",
  segmenting: ({ done, total }) => (done < total ? `Segmenting: ${done} of ${total}…` : "Writing the report…"),
};
const ENDED = {
  idle: ({ report }) => (report ? "There is a report from an earlier run." : "Makes a mask for every image that has no label, with a table and a report."),
  done: ({ counts: { ok = 0, review = 0, failed = 0 }, warnings }) => [`Done: ${ok} ok, ${review} to review, ${failed} failed.`, ...warnings].join(" "),
  stopped: () => "Stopped. The masks so far are kept.",
  failed: ({ message }) => message,
};

export class Progress {
  #timer; #onopen;

  constructor(onopen) {
    this.#onopen = onopen;
    const ask = (method, path) => () => (fail(null), request(method, path).then(() => this.refresh(), fail));
    onPress("estimate", ask("POST", "expected"));
    onPress("segment-rest", ask("POST", "rest"));
    onPress("stop-rest", ask("DELETE", "rest"));
  }

  async refresh() {
    let isActive = true;
    try {
      const { expected, rest } = await json("GET", "progress");
      if (!expected.isCurrent && !expected.isRunning && !expected.isSlow) expected.isRunning = (await request("POST", "expected")).ok;
      this.#showExpected(expected);
      this.#showRest(rest);
      isActive = expected.isRunning || rest.stage in RUNNING;
    } catch (error) { // The annotator hears of it at their next action.
      isActive = !error.status;
    }
    clearTimeout(this.#timer);
    if (isActive) this.#timer = setTimeout(() => this.refresh(), POLL_MS);
  }

  #showExpected({ dsc, count, disagreeing, reason, isCurrent, isRunning }) {
    setText("expected", dsc.map(([name, each]) => `${dsc.length > 1 ? `${name} ` : ""}${each.toFixed(2)}`).join(", ") || "unknown");
    const basis = dsc.length ? `From leaving out each of ${counted(count, "label")}${isCurrent ? "" : ", before the latest"}.` : isCurrent ? reason : "";
    setText("expected-note", `${basis} ${isRunning ? "Working it out, between your edits…" : ""}`.trim());
    byId("estimate").hidden = isCurrent || isRunning;
    const link = (name) => html("button", { className: "link", onclick: () => this.#onopen(name) }, name);
    const lines = disagreeing.map((name) => html("li", {}, link(name), " disagrees with the other labels."));
    if (lines.map((line) => line.textContent).join("") !== byId("disagreeing").textContent) byId("disagreeing").replaceChildren(...lines);
  }

  #showRest(rest) {
    const isRunning = rest.stage in RUNNING, bar = byId("rest-bar");
    setText("rest-note", isRunning && rest.isStopping ? "Stopping…" : (RUNNING[rest.stage] ?? ENDED[rest.stage])(rest));
    byId("segment-rest").ariaDisabled = isRunning;
    bar.hidden = byId("stop-rest").hidden = !isRunning;
    if (rest.done) bar.value = rest.done / rest.total;
    else bar.removeAttribute("value");
    byId("results").hidden = isRunning || !rest.report;
    if (!rest.report) return;
    byId("report").href = rest.report;
    byId("table").href = rest.table;
    setText("output", rest.masks);
  }
}
