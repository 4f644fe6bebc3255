// One box of the library, with the operations that run on it.
import { Event } from "./engine.js";
import { Operation, observe } from "./operation.js";
import { AgentboxError, snakeCase } from "./values.js";

export class Handle {
  /** @type {Set<Operation>} */
  #operations = new Set();
  #observer;
  #closed;
  closing = false;
  name = "";
  /** @type {import("./engine.js").Receiver | undefined} */
  onQuestion;

  /**
   * @param {import("./engine.js").Engine} engine @param {string} call @param {object} fields
   * @param {import("./operation.js").Observer} [observer]
   */
  constructor(engine, call, fields, observer) {
    const { handle, done } = engine.make(call, { ...fields, audits: !!observer }, (kind, bytes, id) => {
      if (kind === Event.QUESTION || kind === Event.QUESTION_GONE) this.onQuestion?.(kind, bytes, id);
      else observe(observer, kind, bytes);
    });
    this.engine = engine;
    this.number = handle;
    this.#observer = observer;
    this.#closed = done;
    done.catch(() => {}); // close() reports it
  }

  requireOpen() {
    if (this.closing) throw new AgentboxError("ESTALE", `box ${this.name} has been closed`);
  }

  /** @param {string} method @param {object} [args] by name @param {object} [options] may hold `signal` */
  begin(method, args = {}, options = {}) {
    const { signal, ...rest } = snakeCase(options);
    return this.order("box_call", { method, options: { ...rest, ...args } }, signal);
  }

  /** @param {string} call @param {object} given @param {AbortSignal} [signal] */
  order(call, given, signal) {
    this.requireOpen();
    const fields = { ...given, box: this.number };
    const operation = new Operation(this.engine, call, fields, { signal, observer: this.#observer });
    const forget = () => this.#operations.delete(operation);
    this.#operations.add(operation);
    operation.result.then(forget, forget);
    return operation;
  }

  /** Rejects with the reason if the box was never made. @returns {Promise<void>} */
  async close() {
    if (!this.closing) {
      this.closing = true;
      this.engine.keepAliveFor(this.number);
      this.engine.control(this.number, "close");
      for (const operation of this.#operations) operation.drain();
    }
    await this.#closed;
  }
}
