// One operation of the library: its input, output and result.
import { addAbortListener } from "node:events";
import { Event } from "./engine.js";
import { AgentboxError, decode, toBuffer } from "./values.js";

const WRITE_SIZE = 256 * 1024;
const MAX_COLLECTED = 256 * 1024 * 1024;
/** @type {Record<number, "progress" | "notice" | "state" | "audit">} */
const OBSERVED = {
  [Event.PROGRESS]: "progress", [Event.NOTICE]: "notice", [Event.STATE]: "state",
  [Event.AUDIT]: "audit",
};

/** @typedef {import("../index.js").Settings["onEvent"]} Observer */

/** @param {Observer} observer @param {number} kind @param {Buffer} bytes */
export function observe(observer, kind, bytes) {
  if (!observer || !OBSERVED[kind]) return;
  Promise.resolve()
    .then(() => observer(OBSERVED[kind], decode(bytes)))
    .catch((error) => warn("onEvent failed", error));
}

/** @param {string} message @param {unknown} error */
export function warn(message, error) {
  const detail = error instanceof Error ? error.stack : undefined;
  process.emitWarning(message, { type: "AgentboxWarning", detail });
}

/** @param {unknown} signal @returns {AbortSignal | undefined} */
export function checkSignal(signal) {
  if (signal === undefined) return undefined;
  if (!(signal instanceof AbortSignal)) throw new TypeError("signal must be an AbortSignal");
  signal.throwIfAborted();
  return signal;
}

/** @param {any} input @param {string} what @returns {Iterable<unknown> | AsyncIterable<unknown>} */
export function piecesOf(input, what) {
  return input?.[Symbol.asyncIterator] ? input : [toBuffer(input, what)];
}

export class Operation {
  /** @type {Record<number, Buffer[]>} */
  #collected = { [Event.STDOUT]: [], [Event.STDERR]: [] };
  #size = 0;
  /** @type {((taken: boolean) => void) | undefined} */
  #onTaken;
  /** @type {{reason: unknown} | undefined} */
  #failure;
  #paused = false;
  #draining = false;
  #engine;
  #handle;
  ended = false;

  /** Takes output in place of collecting it. @type {((kind: number, data: Buffer) => void) | undefined} */
  sink;
  /** Whether the sink wants more. */
  hasRoom = () => true;

  /**
   * @param {import("./engine.js").Engine} engine @param {string} call @param {object} fields
   * @param {{signal?: AbortSignal, observer?: Observer}} how
   */
  constructor(engine, call, fields, { signal, observer } = {}) {
    checkSignal(signal);
    const { handle, done } = engine.make(call, fields, (kind, bytes) => {
      if (kind === Event.STDOUT || kind === Event.STDERR) this.#take(kind, bytes);
      else if (kind === Event.WRITABLE) this.#onTaken?.(true);
      else if (kind !== Event.PAUSED) observe(observer, kind, bytes);
      else {
        this.#paused = true;
        this.resume();
      }
    });
    this.#engine = engine;
    this.#handle = handle;
    engine.keepAliveFor(handle);
    const listening = signal && addAbortListener(signal, () => this.cancel(signal.reason));
    this.result = done.finally(() => {
      this.ended = true;
      listening?.[Symbol.dispose]();
      this.#onTaken?.(false);
      if (this.#failure) throw this.#failure.reason;
    });
    this.result.catch(() => {}); // whoever wants it awaits it
  }

  /** @param {number} kind @param {Buffer} data */
  #take(kind, data) {
    if (this.#failure) return;
    if (this.sink) return this.sink(kind, data);
    this.#collected[kind].push(data);
    this.#size += data.length;
    if (this.#size > MAX_COLLECTED) {
      this.cancel(new AgentboxError("ELIMIT", "over 256 MiB of output; stream it with spawn()"));
    }
  }

  /** @param {string} call @param {number[]} [args] */
  control(call, args) {
    this.#engine.control(this.#handle, call, args);
  }

  resume() {
    if (!this.#paused || !(this.#draining || this.hasRoom())) return;
    this.#paused = false;
    this.control("resume");
  }

  /** Stops holding output back, since a held operation would never be done. */
  drain() {
    this.#draining = true;
    this.resume();
  }

  /** Its result becomes a rejection with `reason`. @param {unknown} reason */
  cancel(reason) {
    if (this.ended) return;
    this.#failure ??= { reason };
    this.control("cancel");
    this.drain();
  }

  /** One at a time. @param {Buffer} data @returns {Promise<boolean>} false if it ended first */
  async write(data) {
    for (let at = 0; at < data.length; at += WRITE_SIZE) {
      if (this.ended) return false;
      this.#engine.control(this.#handle, "input", undefined, data.subarray(at, at + WRITE_SIZE));
      if (!(await new Promise((resolve) => (this.#onTaken = resolve)))) return false;
    }
    return true;
  }

  /**
   * If the source fails, the input is not ended, so that half of it never passes for the whole.
   * @param {Iterable<unknown> | AsyncIterable<unknown>} pieces
   */
  async feed(pieces) {
    try {
      for await (const piece of pieces) {
        if (!(await this.write(toBuffer(piece, "a piece of input")))) return;
      }
      this.control("end_input");
    } catch (error) {
      this.cancel(error);
    }
  }

  /** @returns {Promise<{result: any, stdout: Buffer, stderr: Buffer}>} */
  async collect() {
    const result = await this.result;
    const [stdout, stderr] = [Event.STDOUT, Event.STDERR].map((kind) =>
      Buffer.concat(this.#collected[kind]),
    );
    return { result, stdout, stderr };
  }
}
