// The list of images, and how many are done.

import { json } from "./api.js";
import { byId, html, setText } from "./dom.js";

const MOST_LISTED = 500;

export class Images {
  overview = null;
  #current = null; #onopen;

  constructor(onopen) {
    this.#onopen = onopen;
    byId("search").oninput = byId("filter").onchange = () => this.#list();
    byId("search").onkeydown = byId("image-list").onkeydown = (event) => this.#step(event);
  }

  async refresh() {
    const { folder, images, labelled } = (this.overview = await json("GET", "overview"));
    setText("folder", folder);
    setText("done", `${labelled.length} of ${images.length} labelled`);
    Object.assign(byId("done-bar"), { max: images.length, value: labelled.length });
    this.#list();
  }

  set current(name) {
    this.#current = name;
    this.#list();
    byId("image-list").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  #list() {
    const labelled = new Set(this.overview.labelled), unsaved = new Set(this.overview.unsaved);
    const isKept = { all: () => true, todo: (name) => !labelled.has(name), done: (name) => labelled.has(name), unsaved: (name) => unsaved.has(name) };
    const search = byId("search").value.toLowerCase();
    const names = this.overview.images.filter((name) => isKept[byId("filter").value](name) && name.toLowerCase().includes(search));
    const start = Math.max(names.indexOf(this.#current) - MOST_LISTED / 2, 0), listed = names.slice(start, start + MOST_LISTED);
    const stop = listed.includes(this.#current) ? this.#current : listed[0]; // Tab stops once, and the arrows go on
    byId("image-list").replaceChildren(...listed.map((name) => {
      const state = unsaved.has(name) ? "unsaved" : labelled.has(name) ? "labelled" : "";
      const properties = { title: name, className: state, ariaCurrent: name === this.#current, tabIndex: name === stop ? 0 : -1 };
      return html("li", {}, html("button", { ...properties, onclick: () => this.#onopen(name) }, html("bdi", {}, name), html("small", {}, state)));
    }));
    setText("unlisted", !names.length ? "No image matches." : names.length > listed.length ? `Search to find the other ${names.length - listed.length}.` : "");
  }

  #step(event) {
    const buttons = [...byId("image-list").querySelectorAll("button")], isSearch = event.target === byId("search");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (isSearch && event.key === "Enter" && buttons.length) {
      byId("search").value = "";
      buttons[0].click();
      this.#list();
    } else if (step) (buttons[buttons.indexOf(event.target) + step] ?? (step < 0 ? byId("search") : event.target)).focus();
    else return;
    event.preventDefault();
  }
}
