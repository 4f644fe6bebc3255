// Values on their way to and from the library's lossless JSON. A byte that is not UTF-8 stands in
// a string as a lone surrogate, U+DC80 to U+DCFF, so that any file name can be handed back.
import { isUtf8 } from "node:buffer";

const STRAY_BYTE = /([\udc80-\udcff])/u;
const NOT_FOR_JSON = /\p{Surrogate}/u;

export class AgentboxError extends Error {
  name = "AgentboxError";

  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} data @param {string} what @returns {Buffer} */
export function toBuffer(data, what) {
  if (data instanceof Uint8Array) return Buffer.from(data.buffer, data.byteOffset, data.length);
  if (typeof data !== "string") throw new TypeError(`${what} must be a string or a Uint8Array`);
  if (!STRAY_BYTE.test(data)) return Buffer.from(data);
  const parts = data.split(STRAY_BYTE);
  return Buffer.concat(
    parts.map((part, i) => (i % 2 ? Buffer.of(part.charCodeAt(0) & 0xff) : Buffer.from(part))),
  );
}

/** @param {Buffer} bytes */
function toText(bytes) {
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const width = [1, 2, 3, 4].find((n) => isUtf8(bytes.subarray(at, at + n)));
    text += width ? bytes.toString("utf8", at, at + width) : String.fromCharCode(0xdc00 + bytes[at]);
    at += width ?? 1;
  }
  return text;
}

/** An argument that becomes a C string. @param {unknown} text @param {string} what */
export function word(text, what) {
  if (typeof text !== "string") throw new TypeError(`${what} must be a string`);
  if (text.includes("\0")) throw new TypeError(`${what} must not hold a NUL`);
  return text;
}

/** @param {unknown} number @param {number} lowest @param {number} highest @param {string} what */
export function inRange(number, lowest, highest, what) {
  if (typeof number !== "number" || !Number.isInteger(number) || number < lowest || number > highest) {
    throw new RangeError(`${what} must be a whole number from ${lowest} to ${highest}`);
  }
  return number;
}

/** @param {unknown} item @returns {item is Record<string, any>} */
export function isMap(item) {
  const kind = Object.prototype.toString.call(item);
  return kind === "[object Object]";
}

/**
 * JSON.stringify() drops a function and empties a Map, and either might have been a restriction.
 * @this {any} @param {string} key @param {unknown} item
 */
function lossless(key, item) {
  const given = this[key];
  if (given instanceof Uint8Array || (typeof given === "string" && NOT_FOR_JSON.test(given))) {
    return { $bytes: toBuffer(given, key).toString("hex") };
  }
  if (item === null || item === undefined) return undefined;
  if (typeof item === "string" || typeof item === "boolean" || Number.isFinite(item)) return item;
  if (Array.isArray(item) || isMap(item)) return item;
  throw new TypeError(`'${key}' must be a string, a finite number, a boolean, an array or an object`);
}

/** @param {object} fields */
export function encode(fields) {
  return JSON.stringify(fields, lossless);
}

/** @param {Buffer} json @returns {any} */
export function decode(json) {
  const text = json.toString();
  if (!text.includes('{"$bytes"')) return JSON.parse(text);
  return JSON.parse(text, (_, item) =>
    item?.$bytes && Object.keys(item).length === 1 ? toText(Buffer.from(item.$bytes, "hex")) : item,
  );
}

/** @param {object} fields @param {(key: string) => string} rename @returns {any} */
function renamed(fields, rename) {
  return Object.fromEntries(Object.entries(fields).map(([key, item]) => [rename(key), item]));
}

/** The library's spelling of a map's own keys. @param {object} options */
export function snakeCase(options) {
  if (!isMap(options)) throw new TypeError("the options must be an object");
  const spelt = renamed(options, (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
  if (Object.keys(spelt).length < Object.keys(options).length) {
    throw new TypeError("an option is given twice, in two spellings");
  }
  return spelt;
}

/** JavaScript's spelling of a map's own keys. @param {object} result */
export function camelCase(result) {
  return renamed(result, (key) => key.replace(/_(.)/g, (_, letter) => letter.toUpperCase()));
}
