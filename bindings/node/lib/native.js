// Loads the native module. src/allocator.c says why it needs RTLD_DEEPBIND.
import { existsSync } from "node:fs";
import { constants } from "node:os";
import { fileURLToPath } from "node:url";

/**
 * @typedef {(handle: number, kind: number, question: number, bytes: Buffer) => void} Listener
 * @typedef {object} Native
 * @property {(listener: Listener, home?: string) => object} create
 * @property {(engine: object, handle: number, json: string, data?: Buffer) => void} post
 * @property {(engine: object, alive: boolean) => void} keepAlive
 * @property {(engine: object, wait: boolean) => void} quit
 * @property {(text: Buffer) => string} escape
 * @property {() => string} methods
 * @property {(json: Buffer) => boolean} forkInherits
 * @property {string} version
 */

const path = fileURLToPath(new URL("../agentbox.node", import.meta.url));
if (!existsSync(path)) {
  throw new Error(`${path} is missing: build agentbox, and install the package in build/node`);
}
const loaded = { exports: /** @type {Native} */ ({}) };
process.dlopen(loaded, path, constants.dlopen.RTLD_NOW | constants.dlopen.RTLD_DEEPBIND);

export const native = loaded.exports;
