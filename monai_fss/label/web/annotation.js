// The image that is open: the work on it with its undo, its draft, and the versions that others have left.

import { Draft } from "./drafts.js";
import { Mask } from "./mask.js";
import { Models } from "./models.js";
import { Work } from "./work.js";

const MOST_UNDONE = 200;

export class Annotation {
  isReady = false;
  versions = { labels: [], drafts: [] };
  #labels; #onchange; #steps; #step = 0;
  #known = []; // the submitted labels that the annotator can have seen

  constructor(scan, labels, onchange) {
    this.scan = scan;
    this.models = new Models(scan, labels);
    this.draft = new Draft(scan, onchange);
    this.#labels = labels;
    this.#onchange = onchange;
    this.#steps = [new Work(new Mask(scan), { isUntouched: true })];
  }

  get work() {
    return this.#steps[this.#step];
  }

  get submitted() {
    return this.versions.labels.find(({ isInUse }) => isInUse);
  }

  // A label that someone else submitted after this work began.
  get rival() {
    return this.versions.labels.find(({ id }) => !this.#known.includes(id));
  }

  // Starts from unsaved work, or else as `original` does, and says whether there was any.
  async load() {
    try {
      this.versions = await this.scan.versions();
      this.#known = this.versions.labels.map(({ id }) => id);
      const stored = await this.draft.resume(this.versions.drafts);
      this.#steps = [stored ? Work.fromStored(this.scan, this.#labels, stored) : await this.original()];
      this.#known = stored?.known ?? this.#known;
      this.versions.drafts = this.versions.drafts.filter(({ id }) => !this.draft.ids.includes(id));
      return Boolean(stored);
    } finally {
      this.isReady = true; // the brush works without a proposal
      this.#onchange();
    }
  }

  // The submitted label, or else the proposal.
  async original() {
    return this.submitted ? this.read(this.submitted) : this.models.propose();
  }

  // One of `versions`.
  async read(version) {
    if ("isInUse" in version) return new Work(await this.scan.label(version.id), { isUntouched: version.isInUse });
    return Work.fromStored(this.scan, this.#labels, await this.draft.read(version.id));
  }

  change(work) {
    if (work === this.work) return;
    this.#steps = [...this.#steps.slice(0, this.#step + 1), work].slice(-MOST_UNDONE);
    this.#goTo(this.#steps.length - 1);
  }

  canStep(by) {
    return this.#step + by in this.#steps;
  }

  // Undo is -1, and redo 1.
  step(by) {
    if (this.canStep(by)) this.#goTo(this.#step + by);
  }

  // Returns any label of someone else's that this one has replaced. The server keeps both.
  async submit() {
    await this.scan.submit(this.work.mask, this.#labels);
    const { work } = this;
    this.#steps = this.#steps.map((each) => each.with(each.mask, { isUntouched: each === work }));
    await this.draft.save(null);
    this.versions = await this.scan.versions();
    this.#known = [...this.#known, this.submitted?.id];
    const { rival } = this;
    this.#known = this.versions.labels.map(({ id }) => id);
    this.#onchange();
    return rival;
  }

  async discard(version) {
    await this.draft.discard(version.id);
    this.versions.drafts = this.versions.drafts.filter((each) => each !== version);
    this.#onchange();
  }

  async close() {
    await this.draft.close();
    this.scan.close();
  }

  #goTo(step) {
    this.#step = step;
    this.draft.save(this.work.isUntouched ? null : { ...this.work.toStored(this.#labels), known: this.#known });
    this.#onchange();
  }
}
