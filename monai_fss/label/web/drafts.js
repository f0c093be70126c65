// Keeps unsubmitted work on the server. The tab's own storage holds it only until the server has it.

import { json, request } from "./api.js";

const RETRY_MS = 2000, YEAR_SECONDS = 365 * 24 * 3600;
const randomId = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

// With no login, this is how the server knows whose work is whose. It says nothing about anybody.
const annotator = document.cookie.match(/(?:^|; )annotator=(\w+)/)?.[1] ?? randomId();
document.cookie = `annotator=${annotator}; max-age=${YEAR_SECONDS}; samesite=strict`;

export class Draft {
  ids = []; // of the drafts on the server that this tab's work replaces
  failure = "";
  #scan; #onchange; #slot; #unsent = undefined; #sent; #isSending = false; #retry;

  constructor(scan, onchange) {
    this.#scan = scan;
    this.#onchange = onchange;
    this.#slot = `draft ${scan.key}`;
  }

  get isSaved() {
    return this.#unsent === undefined;
  }

  // What this tab, or else this annotator, last left of the image's `drafts`; null if nothing.
  async resume(drafts) {
    const { ids = [], unsent } = JSON.parse(sessionStorage.getItem(this.#slot)) ?? {};
    const last = drafts.find(({ id }) => ids.includes(id)) ?? drafts.find(({ isOwn }) => isOwn);
    if (unsent !== undefined) {
      this.ids = ids;
      this.save(unsent);
      return unsent;
    }
    const stored = last ? await this.read(last.id) : null;
    this.ids = last ? [last.id] : [];
    return stored;
  }

  async read(id) {
    return (await json("GET", "draft", { ...this.#scan.query, id })).work;
  }

  discard(id) {
    return request("DELETE", "draft", { ...this.#scan.query, id });
  }

  // With null, there is nothing to keep.
  save(stored) {
    this.#unsent = stored;
    if (!this.#isSending) this.#sent = this.#send();
    return this.#sent;
  }

  // Before the page goes on to another image.
  async close() {
    await this.#sent;
    clearTimeout(this.#retry);
    this.stash();
  }

  // The last thing that a page does, so it cannot wait for the server.
  stash() {
    try {
      if (this.isSaved && !this.ids.length) sessionStorage.removeItem(this.#slot);
      else sessionStorage.setItem(this.#slot, JSON.stringify({ ids: this.ids, unsent: this.#unsent }));
    } catch { // too large for it, and the page says that it is not saved
      sessionStorage.removeItem(this.#slot);
    }
  }

  async #send() {
    this.#isSending = true;
    clearTimeout(this.#retry);
    try {
      while (!this.isSaved) {
        const stored = this.#unsent, replaces = this.ids, id = randomId();
        if (stored) {
          this.ids = [id, ...replaces]; // it may arrive even if no answer does
          await request("PUT", "draft", { ...this.#scan.query, id, replaces }, stored).catch((error) => {
            this.ids = [id, ...replaces.slice(-2)];
            throw error;
          });
        } else if (replaces.length) await this.discard(replaces);
        this.ids = stored ? [id] : [];
        if (stored === this.#unsent) this.#unsent = undefined;
      }
      this.failure = "";
    } catch (error) {
      this.failure = error.message;
      if (!error.status || error.status >= 500) this.#retry = setTimeout(() => this.save(this.#unsent), RETRY_MS);
    }
    this.#isSending = false;
    this.stash();
    this.#onchange();
  }
}
