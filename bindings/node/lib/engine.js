// The JavaScript end of src/engine.h. Each started box has an engine, which its forks share.
import { native } from "./native.js";
import { AgentboxError, decode, encode, word } from "./values.js";

export const Event = Object.freeze({
  STDOUT: 1, STDERR: 2, WRITABLE: 3, DONE: 4, PROGRESS: 5, NOTICE: 6, STATE: 7, AUDIT: 8,
  QUESTION: 9, QUESTION_GONE: 10, PAUSED: 1000,
});

/** @typedef {(kind: number, bytes: Buffer, question: number) => void} Receiver */

/** @type {Set<Engine>} */
const running = new Set();

// The one wait on this thread: a box that was left open must be flushed before the process goes.
function closeAll() {
  for (const engine of running) native.quit(engine.raw, false);
  for (const engine of running) native.quit(engine.raw, true);
}

export class Engine {
  /** @type {Map<number, Receiver>} */
  #receivers = new Map();
  /** The handles that keep the process alive. An idle box does not. @type {Set<number>} */
  #awaited = new Set();
  #count = 0;

  /** @param {string} [home] */
  constructor(home) {
    this.raw = native.create(
      (handle, kind, question, bytes) => this.#receivers.get(handle)?.(kind, bytes, question),
      home === undefined ? undefined : word(home, "home"),
    );
    if (running.size === 0) process.on("exit", closeAll);
    running.add(this);
  }

  /**
   * Makes a box or an operation. `done` gives the operation's result, or waits for the box to close.
   * @param {string} call @param {object} fields @param {Receiver} receiver
   * @returns {{handle: number, done: Promise<any>}}
   */
  make(call, fields, receiver) {
    const handle = ++this.#count;
    try {
      native.post(this.raw, handle, encode({ call, makes: true, ...fields }));
    } catch (error) {
      this.#forget(handle);
      throw error;
    }
    const done = new Promise((resolve, reject) => {
      this.#receivers.set(handle, (kind, bytes, question) => {
        if (kind !== Event.DONE) return receiver(kind, bytes, question);
        this.#forget(handle);
        const { code, message, result } = bytes.length
          ? decode(bytes)
          : { code: "EPROTO", message: "the library could not give a result as text", result: null };
        if (code) reject(new AgentboxError(code, message));
        else resolve(result);
      });
    });
    return { handle, done };
  }

  /** @param {number} handle */
  keepAliveFor(handle) {
    if (!this.#receivers.has(handle)) return;
    this.#awaited.add(handle);
    native.keepAlive(this.raw, true);
  }

  /** @param {number} handle @param {string} call @param {number[]} [args] @param {Buffer} [data] */
  control(handle, call, args, data) {
    if (this.#receivers.has(handle)) native.post(this.raw, handle, JSON.stringify({ call, args }), data);
  }

  /** @param {number} handle */
  #forget(handle) {
    this.#receivers.delete(handle);
    this.#awaited.delete(handle);
    if (this.#receivers.size > 0) return native.keepAlive(this.raw, this.#awaited.size > 0);
    native.keepAlive(this.raw, true);
    native.quit(this.raw, false);
    running.delete(this);
    if (running.size === 0) process.off("exit", closeAll);
  }
}
