// Masks that never change, kept as runs of equal voxels. A step of undo or a draft then costs little, at any size.
//
// A shape is { width, height, depth }. A slice is [value, end, value, end, ...], row after row. A span is
// { z, start, end }, a stretch of voxels in the same count. A value is 0, or a label's place from 1.

export class Mask {
  constructor({ width, height, depth }, slices = Array(depth).fill([0, width * height])) {
    this.shape = { width, height, depth };
    this.slices = slices;
  }

  static fromVoxels(shape, voxels) {
    const area = shape.width * shape.height;
    if (voxels.length !== area * shape.depth) throw new Error("The mask does not fit the image. Open the image again.");
    return new Mask(shape, Array.from({ length: shape.depth }, (_, z) => {
      const plane = voxels.subarray(z * area, (z + 1) * area), runs = [];
      for (let end = 0; end < area;) {
        const value = plane[end];
        while (++end < area && plane[end] === value);
        runs.push(value, end);
      }
      return runs;
    }));
  }

  // 1 in the spans, which may overlap.
  static fromSpans(shape, spans) {
    const slices = Array.from({ length: shape.depth }, () => []), area = shape.width * shape.height;
    for (const { z, start, end } of spans.toSorted((one, other) => one.start - other.start)) {
      extend(slices[z], 0, start);
      extend(slices[z], 1, end);
    }
    for (const runs of slices) extend(runs, 0, area);
    return new Mask(shape, slices);
  }

  // From what was stored, which is checked: a run that is out of order would never end a loop.
  static fromJSON(shape, slices) {
    const isWhole = (runs) => runs.length % 2 === 0 && runs.at(-1) === shape.width * shape.height
      && runs.every((each, index) => Number.isInteger(each) && (index % 2 === 0 || each > (runs[index - 2] ?? 0)));
    if (slices.length !== shape.depth || !slices.every(isWhole)) throw new Error("The unsaved work is damaged.");
    return new Mask(shape, slices);
  }

  toJSON() {
    return this.slices;
  }

  // `rule` gets a voxel's value here and in each of the others, and then its slice.
  combine(others, rule) {
    const area = this.shape.width * this.shape.height;
    return new Mask(this.shape, this.slices.map((own, z) => {
      const all = [own, ...others.map((other) => other.slices[z])], places = all.map(() => 0), runs = [];
      for (let end = 0; end < area;) {
        end = Math.min(...all.map((each, index) => each[places[index] + 1]));
        extend(runs, Number(rule(...all.map((each, index) => each[places[index]]), z)), end);
        all.forEach((each, index) => (places[index] += each[places[index] + 1] === end ? 2 : 0));
      }
      return isSame(runs, own) ? own : runs; // so that the steps of undo share what they can
    }));
  }

  map(rule) {
    return this.combine([], rule);
  }

  only(label) {
    return this.map((value) => value === label);
  }

  equals(other) {
    return this.slices.every((runs, z) => isSame(runs, other.slices[z]));
  }

  get isEmpty() {
    return this.slices.every((runs) => runs.length === 2 && !runs[0]);
  }

  at([x, y, z]) {
    const runs = this.slices[z];
    return runs[runs.findIndex((end, index) => index % 2 && end > y * this.shape.width + x) - 1];
  }

  // How many voxels of a slice have the label, or by default any.
  area(z, label) {
    const runs = this.slices[z];
    let sum = 0;
    for (let index = 0; index < runs.length; index += 2) {
      if (label ? runs[index] === label : runs[index]) sum += runs[index + 1] - (runs[index - 1] ?? 0);
    }
    return sum;
  }

  plane(z) {
    const runs = this.slices[z], values = new Uint8Array(runs.at(-1));
    for (let index = 0; index < runs.length; index += 2) {
      if (runs[index]) values.fill(runs[index], runs[index - 1] ?? 0, runs[index + 1]);
    }
    return values;
  }

  // The connected components of what is not 0, each as spans that lie within a row. Corners do not connect.
  components() {
    const { width, height } = this.shape, rows = new Map(), spans = [];
    const root = (span) => {
      while (span.parent) span = span.parent = span.parent.parent ?? span.parent;
      return span;
    };
    this.slices.forEach((runs, z) => {
      for (let index = 0; index < runs.length; index += 2) {
        for (let start = runs[index - 1] ?? 0, end; runs[index] && start < runs[index + 1]; start = end) {
          const y = Math.floor(start / width), row = z * height + y;
          end = Math.min(runs[index + 1], (y + 1) * width);
          const span = { z, start, end };
          for (const [neighbours, shift] of [[y && rows.get(row - 1), width], [rows.get(row - height), 0]]) {
            for (const other of neighbours || []) {
              if (other.start + shift < end && start < other.end + shift && root(other) !== root(span)) root(span).parent = root(other);
            }
          }
          if (!rows.has(row)) rows.set(row, []);
          rows.get(row).push(span);
          spans.push(span);
        }
      }
    });
    return [...Map.groupBy(spans, root).values()];
  }

  // The connected component that holds a voxel, or nothing.
  componentAt([x, y, z]) {
    const index = y * this.shape.width + x, holds = (span) => span.z === z && span.start <= index && index < span.end;
    return Mask.fromSpans(this.shape, this.components().find((spans) => spans.some(holds)) ?? []);
  }
}

function extend(runs, value, end) {
  if (end <= (runs.at(-1) ?? 0)) return;
  if (runs.at(-2) === value) runs[runs.length - 1] = end;
  else runs.push(value, end);
}

function isSame(one, other) {
  return one === other || (one.length === other.length && one.every((each, index) => each === other[index]));
}
