// Masks as the server sends and takes them: gzipped NRRD files of one byte a voxel.

import { Mask } from "./mask.js";

const LINE_BREAK = 10;

export async function readMask(shape, file) {
  const head = new Uint8Array(await file.slice(0, 4096).arrayBuffer());
  const start = head.findIndex((byte, index) => byte === LINE_BREAK && head[index + 1] === LINE_BREAK) + 2;
  const voxels = new Response(file.slice(start).stream().pipeThrough(new DecompressionStream("gzip")));
  return Mask.fromVoxels(shape, new Uint8Array(await voxels.arrayBuffer()));
}

// `directions` and `origin` place the voxels, as the image's facts do.
export async function writeMask(mask, { directions, origin }) {
  const { width, height, depth } = mask.shape;
  const header = [
    "NRRD0004", "type: uint8", "dimension: 3", `sizes: ${width} ${height} ${depth}`, "encoding: gzip",
    "space: left-posterior-superior", `space directions: (${directions.join(") (")})`, `space origin: (${origin})`,
  ];
  let z = 0;
  const planes = new ReadableStream({ pull: (stream) => (z < depth ? stream.enqueue(mask.plane(z++)) : stream.close()) });
  const voxels = await new Response(planes.pipeThrough(new CompressionStream("gzip"))).blob();
  return new File([`${header.join("\n")}\n\n`, voxels], "label.nrrd");
}
