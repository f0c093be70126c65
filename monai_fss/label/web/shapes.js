// What the tools cover on slice `z`, as masks.

import { Mask } from "./mask.js";

// A box is [x0, x1, y0, y1, z, z], with both ends inside it, as the server's `roi` is.
export function boxMask(shape, [left, right, top, bottom, z]) {
  const rows = Array.from({ length: bottom - top + 1 }, (_, row) => (top + row) * shape.width);
  return Mask.fromSpans(shape, rows.map((row) => ({ z, start: row + left, end: row + right + 1 })));
}

// The pixels whose centres a brush passes over, and always those under its middle. It has a radius along each axis,
// since pixels need not be square.
export function strokeMask(shape, { z, points, radii: [across, down] }) {
  const spans = [];
  points.forEach(([x1, y1], index) => {
    const [x0, y0] = points[index - 1] ?? [x1, y1], rows = new Map();
    const cover = (row, left, right) => {
      const [first, last] = rows.get(row) ?? [left, right];
      if (left <= right) rows.set(row, [Math.min(first, left), Math.max(last, right)]);
    };
    const steps = Math.ceil(Math.hypot(x1 - x0, y1 - y0) / Math.max(0.5, Math.min(across, down) / 10)) || 1;
    for (let step = 0; step <= steps; step++) {
      const x = x0 + (x1 - x0) * step / steps, y = y0 + (y1 - y0) * step / steps;
      cover(Math.floor(y), Math.floor(x), Math.floor(x));
      for (let row = Math.ceil(y - down - 0.5); row <= y + down - 0.5; row++) {
        const reach = across * Math.sqrt(Math.max(1 - ((row + 0.5 - y) / down) ** 2, 0));
        cover(row, Math.ceil(x - reach - 0.5), Math.floor(x + reach - 0.5));
      }
    }
    for (const [row, [left, right]] of rows) {
      const start = row * shape.width + Math.max(left, 0), end = row * shape.width + Math.min(right + 1, shape.width);
      if (row >= 0 && row < shape.height && start < end) spans.push({ z, start, end });
    }
  });
  return Mask.fromSpans(shape, spans);
}

// What a label encloses.
export function holesMask(mask, label, z) {
  const { width, height } = mask.shape;
  const isAtEdge = ({ start, end }) => start < width || end > (height - 1) * width || start % width === 0 || end % width === 0;
  const outside = mask.map((value, slice) => slice === z && value !== label);
  return Mask.fromSpans(mask.shape, outside.components().filter((spans) => !spans.some(isAtEdge)).flat());
}
