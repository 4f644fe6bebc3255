// One frozen set of changes.
import { camelCase, snakeCase } from "./values.js";

/** @import * as api from "../index.js" */

/** @implements {api.Changes} */
export class Changes {
  #handle;

  /** @param {import("./handle.js").Handle} handle @param {any} result */
  constructor(handle, result) {
    this.#handle = handle;
    /** @type {string} */
    this.set = result.set;
    /** @type {number} */
    this.added = result.added;
    /** @type {number} */
    this.removed = result.removed;
    /** @type {api.Change[]} */
    this.files = result.files.map(camelCase);
  }

  [Symbol.iterator]() {
    return this.files.values();
  }

  /** @param {string} call @param {object} options @param {object} [more] */
  #call(call, options, more) {
    return this.#handle.begin(call, {}, { ...snakeCase(options), ...more, set: this.set }).collect();
  }

  async patch(options = {}) {
    return (await this.#call("patch", options)).stdout;
  }

  /** @param {string} path */
  async content(path, options = {}) {
    return (await this.#call("content", options, { path })).stdout;
  }

  async export(options = {}) {
    const { result } = await this.#call("export", options);
    return { ...camelCase(result), applied: result.applied.map(camelCase) };
  }
}
