// The settings of start(), sorted into policy layers, hooks and options of abx_box_start().
import { HOOKS } from "./hooks.js";
import { native } from "./native.js";
import { checkSignal } from "./operation.js";
import { snakeCase, word } from "./values.js";

/** @type {typeof import("../index.js").methods} */
export function methods() {
  return JSON.parse(native.methods());
}

export const METHODS = methods();
const START_OPTIONS = Object.keys({ ...METHODS.start.options, ...METHODS.fork.options });

/** @param {Record<string, any>} from @param {string[]} keys */
function take(from, keys) {
  const taken = Object.fromEntries(keys.filter((key) => key in from).map((key) => [key, from[key]]));
  for (const key of keys) delete from[key];
  return taken;
}

/** @param {object} settings */
export function plan(settings) {
  const given = Object.entries(snakeCase(settings)).filter(([, item]) => item !== undefined);
  const { home, signal, ...table } = Object.fromEntries(given);
  const options = take(table, START_OPTIONS);
  const functions = take(table, [...HOOKS, "on_ask", "on_event"]);
  for (const [key, item] of Object.entries(functions)) {
    if (typeof item !== "function") throw new TypeError(`the hook ${key} must be a function`);
  }
  for (const [key, item] of Object.entries(table)) {
    if (typeof item !== "function") continue;
    throw new TypeError(
      `'${key}' is not a hook; those are onDns, onConnect, onRequest, onResponse and onExport`,
    );
  }
  const { on_event: observer, ...hooks } = functions;
  const keys = Object.keys(table);
  const sources = take(table, ["project", "policy", "lua"]);
  for (const [key, item] of Object.entries(sources)) word(item, key);
  if (typeof table.workspace === "string") table.workspace = { path: table.workspace };
  const layers = { ...sources, table, hooks: HOOKS.filter((name) => name in hooks) };
  return { home, signal: checkSignal(signal), options, layers, keys, hooks, observer };
}
