// The edits that ask the server's models: a click, a box, and the completion of drawn slices.
//
// The server remembers nothing. It answers with its proposal, corrected by all the prompts that it is sent, and knows
// of no brush. So only what changes from one answer to the next is applied to the annotator's mask.

import { Mask } from "./mask.js";
import { boxMask } from "./shapes.js";
import { Work } from "./work.js";

const NO_PROMPTS = { box: null, foreground: [], background: [] };
const BOX_MARGIN = 0.15; // of its size; a click beyond that is about another object
const SAME_OBJECT = 0.2; // of a box's answer, which a component that lies mostly outside the box must cover to go

export class Models {
  #scan; #labels; #proposal = null;

  constructor(scan, labels) {
    this.#scan = scan;
    this.#labels = labels;
  }

  // The last that was asked for, or null.
  get proposal() {
    return this.#proposal;
  }

  // A volume's guess is the whole body, and takes a minute, so the page starts without it.
  async propose(isSupported = this.#scan.isSupported) {
    if (this.#scan.depth > 1 && !isSupported) {
      this.#proposal = { mask: new Mask(this.#scan), guess: true, support: "" };
      return new Work(this.#proposal.mask, { isUntouched: true, isGuess: true, hasDroppedGuess: true });
    }
    this.#proposal = await this.#scan.infer("proposal");
    return new Work(this.#proposal.mask, { isUntouched: true, isGuess: this.#proposal.guess });
  }

  async click(work, label, point, isInside) {
    if (isInside) work = work.withoutGuess();
    let list = work.prompts[label] ?? NO_PROMPTS;
    if (list.box && isBeyond(list.box, point) && (isInside || !work.hasDroppedGuess)) list = NO_PROMPTS;
    const others = (points) => points.filter((each) => String(each) !== String(point));
    const next = { box: list.box, foreground: others(list.foreground), background: others(list.background) };
    next[isInside ? "foreground" : "background"].push(point);
    const answer = await this.#answer(work, label, next);
    // A label that was submitted meanwhile changes the proposal, and so every answer, far from this click.
    const before = list.answer?.support === answer.support ? list.answer : await this.#answer(work, label, list, answer.support);
    let mask = work.mask.combine([before.mask, answer.mask], (value, was, is) => (is && !was ? label : was && !is && value === label ? 0 : value));
    if ((mask.at(point) === label) !== isInside) { // it was brushed, or it is of an earlier label
      const wrong = mask.combine([answer.mask], (value, is) => (value === label) !== isInside && Boolean(is) === isInside);
      mask = work.with(mask).painted(label, wrong.componentAt(point), isInside).mask;
    }
    return this.#prompted(work, mask, label, { ...next, answer }, point[2]);
  }

  // Replaces the object in the box, and leaves its neighbours, even those that reach into it.
  async box(work, label, box) {
    work = work.withoutGuess();
    const list = { ...NO_PROMPTS, box }, z = box[4], shape = work.mask.shape;
    const answer = await this.#answer(work, label, list);
    const inBox = boxMask(shape, box).plane(z), inAnswer = answer.mask.plane(z), answerArea = answer.mask.area(z);
    const isReplaced = (spans) => {
      let area = 0, boxed = 0, answered = 0;
      for (const { start, end } of spans.filter((span) => span.z === z)) {
        for (let index = start; index < end; index++, area++) {
          boxed += inBox[index];
          answered += inAnswer[index];
        }
      }
      return boxed && (2 * boxed >= area || answered > SAME_OBJECT * answerArea);
    };
    const replaced = Mask.fromSpans(shape, work.mask.only(label).components().filter(isReplaced).flat());
    const { mask } = work.painted(label, replaced, false).painted(label, answer.mask, true);
    return this.#prompted(work, mask, label, { ...list, answer }, z);
  }

  // The label becomes what its drawn slices imply. One that is blank says that the object ends before it.
  async complete(work, label) {
    const drawn = new Set(work.drawn[label]), { name } = this.#labels[label - 1];
    const blank = new Set([...drawn].filter((z) => !work.mask.area(z, label)));
    const drawing = work.mask.map((value, z) => (blank.has(z) ? 2 : drawn.has(z) && value === label));
    const params = { label_info: [{ name }, { name: "empty" }], selected_label_name: name };
    const { mask } = await this.#scan.infer("drawn", params, drawing);
    return work.with(work.mask.combine([mask], (value, is) => (value && value !== label ? value : is * label)));
  }

  #prompted(work, mask, label, list, z) {
    const isGuess = this.#proposal?.guess ?? !list.answer.support;
    const hasDroppedGuess = work.hasDroppedGuess || (isGuess && Boolean(list.box || list.foreground.length));
    return work.with(mask, { prompts: { ...work.prompts, [label]: list }, hasDroppedGuess }).withDrawn(label, z);
  }

  // One label's mask, as 1. `support` is the one that it should come from.
  async #answer(work, label, { box, foreground, background }, support = undefined) {
    if (!box && !foreground.length && (work.hasDroppedGuess || !background.length)) {
      const isCurrent = this.#proposal && this.#proposal.support === (support ?? this.#proposal.support);
      if (!isCurrent) await this.propose(Boolean(support ?? this.#scan.isSupported));
      const proposal = this.#proposal;
      if (proposal.guess && work.hasDroppedGuess) return { ...proposal, mask: new Mask(work.mask.shape) };
      if (!background.length) return { ...proposal, mask: proposal.mask.only(label) };
    }
    const params = { label: this.#labels[label - 1].name, foreground, background, ...(box && { roi: box }) };
    return this.#scan.infer("clicks", params);
  }
}

// On other slices, the same organ may lie anywhere.
function isBeyond([left, right, top, bottom, slice], [x, y, z]) {
  const isOff = (at, low, high) => Math.max(low - at, at - high) > BOX_MARGIN * (high - low + 1);
  return z === slice && (isOff(x, left, right) || isOff(y, top, bottom));
}
