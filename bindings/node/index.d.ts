/// <reference types="node" />
/// <reference lib="esnext.disposable" />
import type { Readable, Writable } from "node:stream";

/** Starts a box. It has no workspace and no network unless the settings name them. */
export function start(settings?: Settings): Promise<Box>;
/** Opens a box that exists, running or stopped. Closing it leaves it as it is. */
export function open(name: string, options?: Abortable & { home?: string }): Promise<Box>;
/** The boxes, as `agentbox ls --json` prints them. */
export function list(options?: { home?: string }): Promise<Inspection[]>;
/**
 * Calls any method that needs no box by its name, with its arguments among the options. `config` has
 * layers of policy, as the settings of start() do, for a method that takes them.
 */
export function call(method: string, options?: Table & Abortable & { home?: string; config?: Settings }): Promise<Reply>;
/** Describes each method that the library has, as abx_methods() does. */
export function methods(): Record<string, Method>;
/** Makes a guest's text safe to print on a terminal. */
export function escape(text: string | Uint8Array): string;
export const version: string;

export class AgentboxError extends Error {
  constructor(code: string, message: string);
  /** An ABX_E* name without the prefix, such as "ENOENT". */
  code: string;
}

export interface Method {
  on: "context" | "box";
  config: boolean;
  operation: boolean;
  options: Record<string, string>;
  required: string[];
}

/** The method's result, with its keys as agentbox.h spells them, and the bytes that it yielded. */
export interface Reply {
  result: any;
  output: Buffer;
}

export interface Abortable {
  /** Ends the work, after which the call rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** A part of a policy's table, with the keys of Lua. A positional item has the key 1. */
export type Table = { [key: string]: unknown };

export interface Settings extends Abortable {
  /** A folder whose policy applies as it does on the command line. */
  project?: string;
  /** A Lua policy's file. */
  policy?: string;
  /** A Lua policy's source. */
  lua?: string;

  use?: (string | Table)[];
  image?: string | Table;
  entrypoint?: string[];
  command?: string[];
  user?: string;
  cpus?: number;
  memory?: number | string;
  disk?: number | string;
  /** Seconds, or such as "10m", after which the box stops. */
  timeout?: number | string;
  docker?: boolean;
  env?: Record<string, string>;
  files?: Record<string, string>;
  workspace?: string | Table | false;
  mounts?: Record<string, string>;
  tools?: string[];
  volumes?: Record<string, string | Table>;
  ports?: string[];
  allow?: (string | Table)[];
  deny?: (string | Table)[];
  default?: "deny" | "ask";
  toolchains?: boolean;
  offline?: boolean;
  noSecrets?: boolean;
  untrusted?: boolean;
  setup?: Table;
  ca?: string[];
  proxy?: string | false;
  secrets?: Record<string, Table>;
  logins?: Record<string, Table>;
  risks?: Record<string, string | false>;

  onDns?(lookup: Lookup): Answer;
  onConnect?(connection: Connection): Answer;
  onRequest?(request: Request): Answer;
  onResponse?(request: RequestHead, response: Response): Answer;
  onExport?(file: File): Answer;
  /** Answers what the policy says to ask. Without it, that is denied. */
  onAsk?(question: Question): Answer;
  onEvent?(kind: "notice" | "progress" | "state" | "audit", value: Table): unknown;

  // How the box is started.
  home?: string;
  /** Keeps the box under this name, or resumes it. */
  name?: string;
  new?: boolean;
  nameHint?: string;
  keep?: boolean;
  dedicated?: boolean;
  folder?: string;
  allowBroadWorkspace?: boolean;
  awaitApproval?: boolean;
  audit?: string;
  pcap?: string;
  sync?: boolean;
  learn?: boolean;
  vmm?: string;
  accel?: string;
  requireJail?: boolean;
  kernel?: string;
  login?: string;
  hangTimeoutMs?: number;
}

export type Verdict = "allow" | "deny" | "ask";
/** The guest may read the reason. Nothing leaves it to the rules. */
export type Decision = Verdict | { verdict: Verdict; reason?: string } | undefined | void;
export type Answer = Decision | Promise<Decision>;

export interface Subject {
  /** The rules' verdict. */
  default: Verdict;
  /** Aborted when an answer is no longer wanted. */
  signal: AbortSignal;
}

export interface Lookup extends Subject {
  name: string;
  type: string;
}

export interface Connection extends Subject {
  protocol: "tcp" | "udp" | "icmp";
  port: number;
  host?: string;
  address?: string;
}

/** By name in lower case. Repeated fields are joined. */
export type Headers = Readonly<Record<string, string | undefined>>;

/** The first bytes of a body or a file. Test `whole` before trusting a search. */
export interface Head {
  data: Buffer;
  whole: boolean;
}

export interface RequestHead extends Subject {
  method: string;
  scheme: "http" | "https";
  host: string;
  port: number;
  path: string;
  query: string;
  /** In a call to an MCP server. */
  tool?: string;
  headers: Headers;
}

export interface Request extends RequestHead {
  /** Up to `limit` bytes; 1 MiB by default. */
  body(limit?: number): Promise<Head>;
  /** Replaces a header, or with null removes it. */
  setHeader(name: string, value: string | null): void;
  /** Answers in place of the server, unless a hook denies. */
  respond(reply: { status?: number; headers?: Headers; body?: string | Uint8Array }): void;
}

export interface Response {
  status: number;
  headers: Headers;
  setHeader(name: string, value: string | null): void;
}

export interface File extends Subject {
  path: string;
  change: Change["change"];
  size: number;
  risks: string[];
  content(limit?: number): Promise<Head>;
}

/** It also has the fields of the action's own hook. */
export interface Question extends Subject, Table {
  kind: "dns" | "connect" | "request" | "response" | "export";
  reason?: string;
}

/** A program and its arguments, or one string for `sh -c`. */
export type Command = string | readonly string[];
export type Input = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export interface SpawnOptions extends Abortable {
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  /** Ends the command and its children, with status 124. */
  timeoutMs?: number;
  tty?: boolean;
  rows?: number;
  columns?: number;
  entrypoint?: boolean;
}

export interface ExecOptions extends SpawnOptions {
  input?: Input;
  /** Of the output; "utf8" by default. */
  encoding?: BufferEncoding | "buffer";
}

/** A status other than 0 is a result, not an error. */
export interface Exit {
  status: number;
  ended: "exit" | "signal" | "deadline" | "not_started";
  signal?: number;
  error?: string;
  /** A process in the box was killed for lack of memory meanwhile. */
  oomKilled?: boolean;
}

export interface Result<Output = string> extends Exit {
  stdout: Output;
  stderr: Output;
}

/** A running command. As with pipes, it stalls when either output is left unread for long. */
export interface Process extends AsyncDisposable {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  wait(): Promise<Exit>;
  /** Signals its process group; SIGTERM by default. */
  kill(signal?: NodeJS.Signals | number): void;
  resize(rows: number, columns: number): void;
  /** Kills it if it still runs. */
  close(): Promise<void>;
}

export interface Change {
  path: string;
  oldPath?: string;
  change: "added" | "modified" | "deleted" | "renamed" | "mode";
  type: "file" | "link";
  size: number;
  binary: boolean;
  added: number;
  removed: number;
  risks: string[];
  conflict: boolean;
  conflictReason?: string;
}

export interface ExportOptions extends Abortable {
  paths?: string[];
  /** Take these despite their risks. */
  risky?: string[];
  /** In a conflict, take the box's version of these. */
  overwrite?: string[];
  dryRun?: boolean;
}

export interface Exported {
  applied: { path: string; oldPath?: string; change: Change["change"]; merged: boolean }[];
  held: { path: string; why: "risk" | "conflict" | "policy" | "stale"; reason: string }[];
}

/** One frozen set. `set` is its id; `added` and `removed` count lines. */
export interface Changes extends Iterable<Change> {
  readonly set: string;
  readonly added: number;
  readonly removed: number;
  readonly files: readonly Change[];
  /** A patch for `git apply`. With `allowedOnly`, it lacks what onExport denies. */
  patch(options?: Abortable & { paths?: string[]; allowedOnly?: boolean }): Promise<Buffer>;
  content(path: string, options?: Abortable & { side?: "new" | "old" | "host" }): Promise<Buffer>;
  /** Applies the set to the workspace, less risks, conflicts and what onExport denies. */
  export(options?: ExportOptions): Promise<Exported>;
}

export interface Port {
  hostPort: number;
  port: number;
}

export interface Snapshot {
  tag: string;
  created: number;
  size: number;
  memory: boolean;
}

/** As `agentbox inspect` prints it. */
export interface Inspection extends Table {
  name: string;
  state: "starting" | "running" | "stopping" | "stopped";
}

export interface Box extends AsyncDisposable {
  readonly name: string;
  /** Runs a command, and collects up to 256 MiB of its output. */
  exec(command: Command, options: ExecOptions & { encoding: "buffer" }): Promise<Result<Buffer>>;
  exec(command: Command, options?: ExecOptions): Promise<Result>;
  /** Starts a command whose input and output are streams. */
  spawn(command: Command, options?: SpawnOptions): Process;
  /** A file of the box. A relative path starts at the workspace. */
  read(path: string, options?: Abortable & { user?: string }): Promise<Buffer>;
  write(path: string, content: Input, options?: Abortable & { user?: string; mode?: number }): Promise<void>;
  /** Freezes what differs in the workspace. */
  changes(options?: Abortable & { paths?: string[] }): Promise<Changes>;
  /** Freezes the changes and exports them. */
  export(options?: ExportOptions): Promise<Exported>;
  /** Sends the user's edits into the box. */
  refresh(options?: Abortable): Promise<{ sent: Table[]; conflicts: Table[]; repositories: Table[] }>;
  /**
   * `save` keeps it for the project, `setup` makes it the set-up's rule, and `readOnly` allows only
   * GET and HEAD, with no body.
   */
  allow(rule: string, options?: { save?: boolean; setup?: boolean; readOnly?: boolean }): Promise<void>;
  /** Also closes the open connections that the rule covers. */
  deny(rule: string, options?: { save?: boolean; setup?: boolean }): Promise<void>;
  ports(): Promise<Port[]>;
  /** Makes a guest's port reachable on the host's loopback, and gives the host's port. */
  publish(port: number, hostPort?: number): Promise<number>;
  unpublish(port: number): Promise<void>;
  setSecret(name: string, value: string): Promise<void>;
  snapshot(tag?: string, options?: Abortable & { replace?: boolean }): Promise<Snapshot>;
  snapshots(): Promise<Snapshot[]>;
  removeSnapshot(tag: string): Promise<void>;
  /** Goes back to a snapshot. Without `force`, it refuses to lose unexported work. */
  restore(tag: string, options?: Abortable & { force?: boolean }): Promise<void>;
  /**
   * A new box, as this one is now or was at a snapshot. It has this one's policy and hooks. The
   * settings go on top of them, or with `inherit: false` replace them all.
   */
  fork(settings?: Omit<Settings, "home"> & { snapshot?: string; inherit?: boolean }): Promise<Box>;
  /** Calls any method of a box by its name, with its arguments among the options. */
  call(method: string, options?: Table & Abortable): Promise<Reply>;
  inspect(): Promise<Inspection>;
  /** Ends the VM. The changes can still be read and exported. */
  stop(options?: Abortable): Promise<void>;
  /**
   * Deletes the box. Without `force`, it refuses to lose unexported work. Gives the paths of what
   * else it had made, such as ignored files.
   */
  remove(options?: Abortable & { force?: boolean }): Promise<string[]>;
  /** Stops a box that was started here, and discards it unless it has a name. */
  close(): Promise<void>;
}
