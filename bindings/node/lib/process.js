// A running command, as streams.
import { constants } from "node:os";
import { Readable, Writable } from "node:stream";
import { Event } from "./engine.js";
import { AgentboxError, camelCase, inRange } from "./values.js";

const highWaterMark = 1024 * 1024;

/** @import * as api from "../index.js" */

/** @implements {api.Process} */
export class Process {
  #operation;

  /** @param {import("./operation.js").Operation} operation */
  constructor(operation) {
    this.#operation = operation;
    /** @type {Set<Readable>} */
    const full = new Set();
    /** @param {Readable} stream */
    const makeRoom = (stream) => {
      full.delete(stream);
      operation.resume();
    };
    const output = () =>
      new Readable({
        highWaterMark,
        read() {
          makeRoom(this);
        },
        destroy(error, done) {
          makeRoom(this);
          done(error);
        },
      });
    this.stdout = output();
    this.stderr = output();
    operation.hasRoom = () => full.size === 0;
    operation.sink = (kind, data) => {
      const stream = kind === Event.STDOUT ? this.stdout : this.stderr;
      if (!stream.destroyed && !stream.push(data)) full.add(stream);
    };
    // Input that comes after the end is dropped, where an 'error' event could end the program.
    this.stdin = new Writable({
      write(data, _, done) {
        operation.write(data).then(() => done(), done);
      },
      final(done) {
        operation.control("end_input");
        done();
      },
      destroy(error, done) {
        if (error) operation.cancel(error); // half an input must not pass for the whole
        done(error);
      },
    });
    const end = () => [this.stdout, this.stderr].forEach((stream) => stream.push(null));
    operation.result.then(end, end);
  }

  async wait() {
    return camelCase(await this.#operation.result);
  }

  /** @param {NodeJS.Signals | number} signal */
  kill(signal = "SIGTERM") {
    const number = typeof signal === "string" ? constants.signals[signal] : signal;
    this.#operation.control("signal", [inRange(number, 1, 64, "a signal, or its name's value,")]);
  }

  /** @param {number} rows @param {number} columns */
  resize(rows, columns) {
    const size = [inRange(rows, 0, 65535, "rows"), inRange(columns, 0, 65535, "columns")];
    this.#operation.control("resize", size);
  }

  async close() {
    this.#operation.cancel(new AgentboxError("ECANCELED", "the command was closed"));
    await this.#operation.result.catch(() => {});
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}
