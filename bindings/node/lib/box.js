// A box. index.d.ts describes each method.
import { Changes } from "./changes.js";
import { Engine } from "./engine.js";
import { Handle } from "./handle.js";
import { inherit, serve } from "./hooks.js";
import { Operation, checkSignal, piecesOf } from "./operation.js";
import { Process } from "./process.js";
import { METHODS, plan } from "./settings.js";
import { camelCase, snakeCase, word } from "./values.js";

/** @import * as api from "../index.js" */
/** @import { Hooks } from "./hooks.js" */

/** @param {api.Command} command */
function wordsOf(command) {
  const words = typeof command === "string" ? ["sh", "-c", command] : command;
  if (!Array.isArray(words)) throw new TypeError("a command is an array, or a string for sh -c");
  return Array.from(words, (each) => word(each, "a word of the command"));
}

/** @param {Operation} operation @returns {Promise<api.Reply>} */
async function replyOf(operation) {
  const { result, stdout } = await operation.collect();
  return { result, output: stdout };
}

/** @implements {api.Box} */
class Box {
  #handle;
  #hooks;

  /** @param {Handle} handle @param {Hooks} hooks */
  constructor(handle, hooks) {
    this.#handle = handle;
    this.#hooks = hooks;
    this.name = handle.name;
  }

  /** @param {string} call @param {object} [args] @param {object} [options] */
  async #call(call, args, options) {
    return this.#handle.begin(call, args, options).result;
  }

  /** @param {api.Command} command @param {api.ExecOptions} options @returns {Promise<any>} */
  async exec(command, options = {}) {
    const { input, encoding = "utf8", ...rest } = snakeCase(options);
    if ("stdin" in rest) throw new TypeError("give a command its stdin as `input`, or use spawn()");
    if (encoding !== "buffer" && !Buffer.isEncoding(encoding)) {
      throw new TypeError('encoding must be "buffer" or one that Buffer knows');
    }
    const pieces = input === undefined ? undefined : piecesOf(input, "input");
    const operation = this.#handle.begin("exec", { argv: wordsOf(command) }, { ...rest, stdin: !!pieces });
    if (pieces) operation.feed(pieces);
    const { result, stdout, stderr } = await operation.collect();
    if (encoding === "buffer") return { ...camelCase(result), stdout, stderr };
    return { ...camelCase(result), stdout: stdout.toString(encoding), stderr: stderr.toString(encoding) };
  }

  /** @param {api.Command} command */
  spawn(command, options = {}) {
    const all = { ...snakeCase(options), stdin: true };
    return new Process(this.#handle.begin("exec", { argv: wordsOf(command) }, all));
  }

  /** @param {string} path */
  async read(path, options = {}) {
    return (await this.#handle.begin("read", { path: word(path, "path") }, options).collect()).stdout;
  }

  /** @param {string} path @param {api.Input} content */
  async write(path, content, options = {}) {
    const pieces = piecesOf(content, "content");
    const operation = this.#handle.begin("write", { path: word(path, "path") }, options);
    operation.feed(pieces);
    await operation.result;
  }

  async changes(options = {}) {
    return new Changes(this.#handle, await this.#call("changes", {}, options));
  }

  /** @param {api.ExportOptions} options */
  async export(options = {}) {
    return (await this.changes({ paths: options.paths, signal: options.signal })).export(options);
  }

  refresh(options = {}) {
    return this.#call("refresh", {}, options);
  }

  /** @param {string} rule */
  async allow(rule, options = {}) {
    await this.#call("allow", { rule: word(rule, "rule") }, options);
  }

  /** @param {string} rule */
  async deny(rule, options = {}) {
    await this.#call("deny", { rule: word(rule, "rule") }, options);
  }

  /** @returns {Promise<api.Port[]>} */
  async ports(options = {}) {
    return (await this.#call("ports", {}, options)).map(camelCase);
  }

  /** @param {number} port */
  async publish(port, hostPort = 0) {
    const ports = await this.ports({ add: `${hostPort}:${port}` });
    return Number(hostPort || ports.findLast((each) => each.port === Number(port))?.hostPort);
  }

  /** @param {number} port */
  async unpublish(port) {
    for (const each of await this.ports()) {
      if (each.port === Number(port)) await this.ports({ remove: `${each.hostPort}:${port}` });
    }
  }

  /** @param {string} name @param {string} value */
  async setSecret(name, value) {
    await this.#call("set_secret", { name: word(name, "name"), value: word(value, "value") });
  }

  /** @param {string} [tag] */
  async snapshot(tag, options = {}) {
    return this.#call("snapshot", {}, { ...snakeCase(options), tag });
  }

  snapshots() {
    return this.#call("snapshots");
  }

  /** @param {string} tag */
  async removeSnapshot(tag) {
    await this.#call("remove_snapshot", { tag: word(tag, "tag") });
  }

  /** @param {string} tag */
  async restore(tag, options = {}) {
    await this.#call("restore", { tag: word(tag, "tag") }, options);
  }

  /** @returns {Promise<Box>} */
  async fork(settings = {}) {
    const { home, signal, options, layers, keys, hooks, observer } = plan(settings);
    if (home !== undefined) throw new TypeError("a fork lives in the home of its source");
    this.#handle.requireOpen();
    options.inherit = inherit(options.inherit, keys, hooks, this.#hooks);
    const fields = { box: this.#handle.number, options, layers };
    return ready(new Handle(this.#handle.engine, "fork", fields, observer), hooks, signal);
  }

  /** @param {string} method */
  async call(method, options = {}) {
    return replyOf(this.#handle.begin(word(method, "method"), { no_input: true }, options));
  }

  inspect() {
    return this.#call("inspect");
  }

  async stop(options = {}) {
    await this.#call("stop", {}, options);
  }

  async remove(options = {}) {
    return (await this.#call("remove", {}, options))?.leftovers ?? [];
  }

  close() {
    return this.#handle.close();
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}

/** @param {Handle} handle @param {string} call @param {AbortSignal} [signal] */
async function learnName(handle, call, signal) {
  try {
    handle.name = (await handle.begin(call, {}, { signal }).result).name;
  } catch (error) {
    await handle.close();
    throw error;
  }
}

/** @param {Handle} handle @param {Hooks} hooks @param {AbortSignal} [signal] */
async function ready(handle, hooks, signal) {
  serve(handle, hooks);
  await learnName(handle, "ready", signal);
  return new Box(handle, hooks);
}

/** @type {typeof api.start} */
export async function start(settings = {}) {
  const { home, signal, options, layers, hooks, observer } = plan(settings);
  return ready(new Handle(new Engine(home), "start", { options, layers }, observer), hooks, signal);
}

/** @type {typeof api.open} */
export async function open(name, { home, signal } = {}) {
  const fields = { name: word(name, "name") };
  const handle = new Handle(new Engine(home), "open", fields);
  await learnName(handle, "inspect", signal);
  return new Box(handle, {});
}

/** @type {typeof api.list} */
export async function list({ home } = {}) {
  return (await call("list", { home })).result;
}

/** @type {typeof api.call} */
export async function call(method, given = {}) {
  const { home, signal, config, ...options } = snakeCase(given);
  const planned = plan(config ?? {});
  const others = Object.keys({ ...planned.options, ...planned.hooks });
  if (others.length || planned.home || planned.signal || planned.observer) {
    throw new TypeError("config holds only layers of policy");
  }
  const layers = config || METHODS[word(method, "method")]?.config ? planned.layers : undefined;
  checkSignal(signal);
  return replyOf(new Operation(new Engine(home), "call", { method, options, layers }, { signal }));
}
