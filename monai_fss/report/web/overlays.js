// From the files that overlays.py wrote, and the images' own, to what the viewer shows.

const layers = data.layers.map(({ labels, style }) => ({ style, labels: labels.map(([name, colour]) => ({ name, colour })) }));

// What a file holds, or undefined if it is missing or damaged.
function loadOverlay(card, part) {
  const script = document.head.appendChild(html("script", { src: `${card.files}.${part}.js` }));
  return new Promise((resolve) => (script.onload = script.onerror = resolve)).then(() => {
    script.remove();
    return script.overlay;
  });
}

async function loadThumbnail(card) {
  return card.thumbnail ?? (card.files && loadOverlay(card, "thumbnail"));
}

function toSlice({ picture, masks }) {
  const toLayer = ({ width, height, lengths, labels }, index) => {
    const values = new Uint8Array(width * height);
    lengths.reduce((start, length, run) => (values.fill(labels[run], start, start + length), start + length), 0);
    return { ...layers[index], width, height, values };
  };
  return { picture, layers: masks.map(toLayer) };
}

// Where the images were at the run, and where they are if they have moved together with the output folder.
function imageFolders() {
  const [output, images] = [data.output.url, data.images].map((url) => url.split("/"));
  const parting = output.findIndex((part, index) => part !== images[index]), shared = parting < 0 ? output.length : parting;
  const relative = [".", ...output.slice(shared).map(() => ".."), ...images.slice(shared)].join("/");
  return new Set([`${data.images}/`, new URL(`${relative}/`, location).href]);
}

// The URL of an image's own file, if that is still there and of the same size.
async function findOriginal(card, { width, height }) {
  for (const folder of data.images ? imageFolders() : []) {
    const image = html("img", { src: folder + card.name.split("/").map(encodeURIComponent).join("/") });
    await new Promise((resolve) => (image.onload = image.onerror = resolve));
    if (image.naturalWidth === width && image.naturalHeight === height) return image.src;
  }
}

// The best that can be had of a card: a scan for the viewer, and a notice of what it lacks.
async function loadScan(card) {
  const [thumbnail, detail] = await Promise.all([loadThumbnail(card), card.files && loadOverlay(card, "detail")]);
  const missing = "Its files in report_files are missing. Copy that folder along with this page, or run the command again.";
  if (!thumbnail) return { scan: null, notice: card.files ? missing : "" };
  if (!detail) {
    const slice = thumbnail.depth > 1 ? ` of slice ${thumbnail.first + 1}` : "";
    return { scan: { ...thumbnail, depth: 1, slice: () => toSlice(thumbnail) }, notice: `Only a thumbnail${slice}. ${missing}` };
  }
  const original = detail.isLinked && (await findOriginal(card, thumbnail));
  const slice = (index) => toSlice({ ...detail.slices[index], picture: original || detail.slices[index].picture || thumbnail.picture });
  const notice = detail.isLinked && !original ? "The image is not where the run found it, so this is a reduced copy." : "";
  return { scan: { ...thumbnail, slice }, notice };
}
