// An annotator's work on one image at one moment, and the edits that need no server. Each edit gives a new one.

import { Mask } from "./mask.js";
import { holesMask, strokeMask } from "./shapes.js";

export class Work {
  prompts = {}; // by label: { box, foreground, background }, with the server's `answer` to them if that is at hand
  drawn = {}; // by label: the slices that a completion starts from
  isUntouched = false; // it is the proposal or a submitted label, so there is nothing to lose
  isGuess = false; // it is an untouched proposal that no label supports
  hasDroppedGuess = false;

  constructor(mask, fields = {}) {
    Object.assign(this, fields, { mask });
  }

  // A later run may have more labels, which moves their places.
  static fromStored(shape, labels, { values, mask, prompts, drawn, hasDroppedGuess }) {
    const places = [0, ...values.map((value) => labels.findIndex((label) => label.value === value) + 1)];
    const moved = (byLabel) => Object.fromEntries(Object.entries(byLabel).map(([label, each]) => [places[label], each]));
    const fields = { prompts: moved(prompts), drawn: moved(drawn), hasDroppedGuess };
    return new Work(Mask.fromJSON(shape, mask).map((place) => places[place] ?? 0), fields);
  }

  toStored(labels) {
    const prompts = Object.fromEntries(Object.entries(this.prompts).map(([label, { answer, ...list }]) => [label, list]));
    const { mask, drawn, hasDroppedGuess } = this;
    return { values: labels.map(({ value }) => value), mask, prompts, drawn, hasDroppedGuess };
  }

  with(mask, fields = {}) {
    return new Work(mask, { ...this, isUntouched: false, isGuess: false, ...fields });
  }

  withoutGuess() {
    return this.isGuess ? this.with(new Mask(this.mask.shape), { hasDroppedGuess: true }) : this;
  }

  withDrawn(label, z, isDrawn = true) {
    const others = (this.drawn[label] ?? []).filter((each) => each !== z);
    return this.with(this.mask, { drawn: { ...this.drawn, [label]: isDrawn ? [...others, z] : others } });
  }

  // Gives a region to a label, or takes it from that label alone.
  painted(label, region, isAdded) {
    return this.with(this.mask.combine([region], (value, inside) => (inside && isAdded ? label : inside && value === label ? 0 : value)));
  }

  stroked(label, stroke, isAdded) {
    const next = this.painted(label, strokeMask(this.mask.shape, stroke), isAdded);
    return next.mask.equals(this.mask) ? this : next.withDrawn(label, stroke.z);
  }

  filled(label, z) {
    const holes = holesMask(this.mask, label, z).combine([this.mask], (hole, value) => hole && !value);
    return holes.isEmpty ? this : this.painted(label, holes, true).withDrawn(label, z);
  }

  clearedSlice(label, z) {
    return this.with(this.mask.map((value, slice) => (slice === z && value === label ? 0 : value))).withDrawn(label, z);
  }

  cleared(label) {
    const { [label]: list, ...prompts } = this.prompts;
    const mask = this.withoutGuess().mask.map((value) => (value === label ? 0 : value));
    return this.withoutGuess().with(mask, { prompts, drawn: { ...this.drawn, [label]: [] } });
  }
}
