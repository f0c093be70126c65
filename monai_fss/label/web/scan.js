// One image, and what the server can be asked about it. All of it is in the voxels that the page shows.

import { form, json, request } from "./api.js";
import { readMask, writeMask } from "./nrrd.js";

export class Scan {
  // Besides `pictures` it has the server's facts: name, key, isSupported, width, height, depth, aspect, and its place.
  static async open(image) {
    const fields = await (await request("GET", "image", { image })).formData();
    const pictures = fields.getAll("slice").map((file) => URL.createObjectURL(file));
    return Object.assign(new Scan(), JSON.parse(fields.get("facts")), { pictures });
  }

  close() {
    for (const picture of this.pictures) URL.revokeObjectURL(picture);
  }

  // A model's answer: its mask, with its confidence, message, support and whether the proposal is a guess.
  async infer(model, params = {}, drawing = null) {
    const body = this.#form({ ...params, result_extension: ".nrrd" }, drawing && (await writeMask(drawing, this)));
    const fields = await (await request("POST", `../infer/${model}`, { image: this.name }, body)).formData();
    return { ...JSON.parse(fields.get("params")), mask: await readMask(this, fields.get("image")) };
  }

  // Has the picture encoded while the annotator is still looking at it.
  prepare() {
    return request("POST", "../infer/clicks", { image: this.name, output: "json" }, this.#form({ prepare: true }));
  }

  async submit(mask, labels) {
    const body = this.#form({ label_info: labels.map(({ name }) => ({ name })) }, await writeMask(mask, this));
    await request("PUT", "../datastore/label", { image: this.name }, body);
  }

  versions() {
    return json("GET", "versions", this.query);
  }

  async label(id) {
    return readMask(this, await (await request("GET", "label", { ...this.query, id })).blob());
  }

  get query() {
    return { image: this.name, key: this.key };
  }

  #form(params, label) {
    return form({ ...params, upright: true, image_key: this.key }, label);
  }
}
