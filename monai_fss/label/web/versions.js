// The list of what else there is of the open image: submitted labels, and other people's unsaved work.

import { byId, html } from "./dom.js";
import { doing } from "./status.js";

const when = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export class Versions {
  #editor; #compared = null; #listed = "";

  constructor(editor) {
    this.#editor = editor;
  }

  show(annotation) {
    const { labels = [], drafts = [], hasLogin } = annotation?.versions ?? {};
    const versions = [...drafts, ...labels], listed = JSON.stringify([annotation?.scan.key, versions]);
    byId("versions").hidden = !drafts.length && labels.length < (annotation?.work.isUntouched ? 2 : 1);
    if (listed === this.#listed) return;
    this.#listed = listed;
    this.#compared = this.#editor.compared = null;
    byId("version-list").replaceChildren(...versions.map((version) => this.#row(version, version.isOwn || !hasLogin)));
  }

  // Draws a version's outline over the work, or takes it away again.
  async compare(annotation, version) {
    doing("Fetching that version");
    const mask = version.id === this.#compared ? null : (await annotation.read(version)).mask;
    this.#editor.compared = mask;
    this.#compared = mask && version.id;
    for (const button of byId("version-list").querySelectorAll(".compare")) button.ariaPressed = button.value === this.#compared;
  }

  #row(version, mayDiscard) {
    const author = version.isOwn ? "in another tab" : `by ${version.user || "someone else"}`;
    const title = "isInUse" in version ? (version.isInUse ? "Submitted, in use" : "Submitted, replaced") : `Unsaved, ${author}`;
    const button = (text, className, action, more) => {
      const ariaLabel = `${text}: ${title}, ${when(version.time)}`;
      return html("button", { className, ariaLabel, onclick: () => this.#editor.act(action), ...more }, text);
    };
    const buttons = [
      button("Show", "compare", (annotation) => this.compare(annotation, version), { value: version.id, ariaPressed: false }),
      button("Use", "use", async (annotation) => {
        doing("Fetching that version");
        annotation.change(await annotation.read(version));
      }),
    ];
    if ("isOwn" in version && mayDiscard) {
      buttons.push(button("Discard", "discard", (annotation) => confirm("Delete this unsaved work for good?") && annotation.discard(version)));
    }
    return html("li", {}, html("b", {}, title), html("small", {}, when(version.time)), html("div", { className: "row" }, ...buttons));
  }
}
