import { native } from "./lib/native.js";
import { toBuffer } from "./lib/values.js";

export { call, list, open, start } from "./lib/box.js";
export { methods } from "./lib/settings.js";
export { AgentboxError } from "./lib/values.js";

export const version = native.version;

/** @param {string | Uint8Array} text */
export function escape(text) {
  return native.escape(toBuffer(text, "text"));
}
