// The settings of start(), sorted into policy layers, hooks and options of abx_box_start().
import { HOOKS } from "./hooks.js";
import { checkSignal } from "./operation.js";
import { snakeCase, word } from "./values.js";

const START_OPTIONS = [
  "name", "new", "name_hint", "keep", "folder", "allow_broad_workspace", "audit", "pcap", "sync",
  "learn", "vmm", "accel", "require_jail", "kernel", "hang_timeout_ms", "snapshot", "inherit",
];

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
  const hasPolicy = Object.keys({ ...table, ...hooks }).length > 0;
  const sources = take(table, ["project", "policy", "lua"]);
  for (const [key, item] of Object.entries(sources)) word(item, key);
  if (typeof table.workspace === "string") table.workspace = { path: table.workspace };
  const layers = { ...sources, table, hooks: HOOKS.filter((name) => name in hooks) };
  return { home, signal: checkSignal(signal), options, layers, hasPolicy, hooks, observer };
}
