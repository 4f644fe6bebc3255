// Functions as a box's hooks. Only "allow" allows: a throw or any other value denies.
import { Event } from "./engine.js";
import { native } from "./native.js";
import { warn } from "./operation.js";
import { AgentboxError, decode, encode, inRange, isMap } from "./values.js";

/** @typedef {Record<string, (...subjects: any[]) => unknown>} Hooks by the library's names */

export const HOOKS = ["on_dns", "on_connect", "on_request", "on_response", "on_export"];
/** @type {Map<unknown, number>} */
const VERDICTS = new Map([["deny", 0], ["allow", 1], ["ask", 2], [undefined, 3]]);
const DEFAULT_LIMIT = 1024 * 1024;

/** One call of a hook. */
class Call {
  /** Of abx_box_decide(). @type {Record<string, any>} */
  options = {};
  gone = new AbortController();

  /** @param {import("./handle.js").Handle} handle @param {number} id */
  constructor(handle, id) {
    this.handle = handle;
    this.id = id;
  }

  body = async (limit = DEFAULT_LIMIT) => {
    const args = { question: this.id, max: inRange(limit, 0, Number.MAX_SAFE_INTEGER, "limit") };
    const { result, stdout } = await this.handle.begin("question_body", args).collect();
    return { data: stdout, whole: result.whole };
  };

  /** @type {import("../index.js").Request["setHeader"]} */
  setHeader = (name, value) => {
    this.options.set_headers = { ...this.options.set_headers, [name]: value ?? false };
  };

  /** @type {import("../index.js").Request["respond"]} */
  respond = (reply) => {
    this.options.respond = { status: 200, ...reply };
  };

  /** @param {unknown} verdict @param {object} options */
  async decide(verdict, options) {
    await this.handle.order("decide", { question: this.id, verdict: VERDICTS.get(verdict), options }).result;
  }

  /** The hook's arguments. @param {string} hook @param {any} fields */
  subjects(hook, { response, ...fields }) {
    const { body, setHeader, respond } = this;
    const subject = { ...fields, signal: this.gone.signal };
    for (const { headers } of [fields, response ?? {}]) {
      if (headers) Object.setPrototypeOf(headers, null);
    }
    if (hook === "on_request") return [{ ...subject, body, setHeader, respond }];
    if (hook === "on_response") return [subject, { ...response, setHeader }];
    return [hook === "on_export" ? { ...subject, content: body } : subject];
  }
}

/** @param {Call} call @param {Hooks} hooks @param {any} question */
async function answer(call, hooks, { hook, ...fields }) {
  const name = hook === "ask" ? "on_ask" : hook;
  try {
    const given = hooks[name]
      ? await hooks[name](...call.subjects(name, fields))
      : { verdict: "deny", reason: "the policy says to ask, and there is nobody to ask" };
    const [verdict, reason] = isMap(given) ? [given.verdict ?? null, given.reason] : [given];
    if (!VERDICTS.has(verdict)) throw new TypeError('a verdict is "allow", "deny", "ask" or undefined');
    await call.decide(verdict, { ...call.options, reason });
  } catch (error) {
    const gone = call.gone.signal.aborted || (error instanceof AgentboxError && error.code === "ESTALE");
    if (!gone) warn(`${name} failed, so it denies`, error);
    // The guest can read the reason, and an error may hold anything that the program knows.
    await call.decide("deny", { reason: `${name} failed` }).catch(() => {}); // gone, so denied
  }
}

/** @param {import("./handle.js").Handle} handle @param {Hooks} hooks */
export function serve(handle, hooks) {
  /** @type {Map<number, Call>} */
  const calls = new Map();
  handle.onQuestion = (kind, bytes, id) => {
    if (kind === Event.QUESTION_GONE) {
      calls.get(id)?.gone.abort(new AgentboxError("ESTALE", "the question is gone"));
      calls.delete(id);
      return;
    }
    const call = new Call(handle, id);
    calls.set(id, call);
    answer(call, hooks, decode(bytes)).finally(() => calls.delete(id));
  };
}

/**
 * Asks the library whether a fork inherits, and if so adds its source's hooks to `hooks`.
 * @param {unknown} asked @param {string[]} keys @param {Hooks} hooks @param {Hooks} ofSource
 */
export function inherit(asked, keys, hooks, ofSource) {
  const json = encode({
    inherit: asked, keys, hooks: Object.keys(hooks), source_hooks: Object.keys(ofSource),
  });
  try {
    const inherits = native.forkInherits(Buffer.from(json));
    if (inherits) Object.assign(hooks, ofSource);
    return inherits;
  } catch (/** @type {any} */ error) {
    throw new AgentboxError(error.code, error.message);
  }
}
