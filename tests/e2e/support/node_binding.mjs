// Tests of the Node binding, which test_node.py runs in a made-up user's project.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { after, beforeEach, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { AgentboxError, call, escape, list, methods, open, start } from "agentbox";

async function until(condition) {
  while (!(await condition())) await setTimeout(20);
}

function processState() {
  const status = fs.readFileSync("/proc/self/status", "utf8");
  return [process.cwd(), ...status.match(/^(Umask|SigBlk|SigIgn|SigCgt):.*/gm)];
}

const requests = [];
const web = http.createServer(async (request, response) => {
  requests.push({ headers: request.headers, body: String(await buffer(request)) });
  response.end("hello\n");
});
await once(web.listen(0, "127.0.0.1"), "listening");
fs.writeFileSync("a.txt", "one\n");
await fs.promises.stat(".");

let hooks = {};
const events = [];
const stateBefore = processState();
const box = await start({
  image: "busybox",
  workspace: ".",
  allow: [{ 1: "docs.test:80", to: `127.0.0.1:${web.address().port}` }],
  onEvent: (kind, value) => events.push({ ...value, kind }),
  ...Object.fromEntries(["onRequest", "onResponse", "onExport", "onAsk"].map((name) =>
    [name, (...subjects) => hooks[name]?.(...subjects)])),
});
const runs = async (program) => (await box.exec(["pidof", program])).status === 0;
beforeEach(() => {
  hooks = {};
  requests.length = 0;
});
after(() => Promise.all([box.close(), web.close()]));

test("wrong settings are named", async () => {
  await assert.rejects(start({ alow: ["a.test"] }), { code: "EPOLICY", message: /did you mean "allow"/ });
  await assert.rejects(start({ lua: "return {" }), { code: "EPOLICY", message: /^lua:\d/ });
  await assert.rejects(start({ name: 3 }), { code: "EINVAL", message: /name/ });
  await assert.rejects(start({ onReqest() {} }), /is not a hook/);
  await assert.rejects(start({ onDns: "deny" }), /must be a function/);
  await assert.rejects(start({ deny: new Set(["a.test"]) }), /'deny' must be/);
  await assert.rejects(start({ cpus: 1e20 }), /too large/);
  await assert.rejects(start("busybox"), TypeError);
  await assert.rejects(open("nothing"), (error) => error instanceof AgentboxError && error.code === "ENOENT");
  assert.deepEqual((await list()).map((each) => each.name), [box.name]);
});

test("wrong arguments are named", async () => {
  for (const command of [undefined, 3, [3], Array(1), ["a\0b"]]) {
    await assert.rejects(box.exec(command), /command/);
  }
  await assert.rejects(box.exec("true", { cdw: "/" }), /did you mean 'cwd'/);
  await assert.rejects(box.exec("true", { timeoutMs: NaN }), /finite/);
  await assert.rejects(box.exec("true", { signal: 9 }), /AbortSignal/);
  await assert.rejects(box.write("a.txt", 3), /content/);
  await assert.rejects(box.publish(70000), { code: "EINVAL" });
  await assert.rejects(box.allow("a.test", { setup: true, readOnly: true }), { code: "EBUSY" });
  assert.equal((await box.exec(["missing"])).ended, "not_started");
});

test("any method is called by its name", async () => {
  assert.ok((await call("disk_usage")).result.kinds);
  assert.deepEqual((await call("approvals", { folder: process.cwd() })).result, []);
  const checked = await call("check", { url: "https://a.test/", config: { allow: ["a.test"] } });
  assert.equal(checked.result.verdict, "allow");
  assert.equal(String((await box.call("exec", { argv: ["echo", "hi"] })).output), "hi\n");
  await assert.rejects(box.call("fork"), { code: "ENOTSUP" });
  await assert.rejects(box.call("write", { path: "/tmp/file" }), /would wait for input/);
  assert.equal(methods().prune.options.dry_run, "bool");
});

test("an abort ends the command, or the start", async () => {
  const abort = new AbortController();
  const sleeping = box.exec(["sleep", "600"], { signal: abort.signal });
  await until(() => runs("sleep"));
  abort.abort();
  await assert.rejects(sleeping, { name: "AbortError" });
  await until(async () => !(await runs("sleep")));
  await assert.rejects(box.read("a.txt", { signal: abort.signal }), { name: "AbortError" });
  await assert.rejects(start({ image: "busybox", signal: AbortSignal.timeout(1) }), { name: "TimeoutError" });
});

test("streams hold the guest back, and take signals", async () => {
  const size = 8 << 20;
  const child = box.spawn(`head -c ${size} /dev/zero; touch /tmp/sent`);
  await until(() => child.stdout.readableLength >= 1 << 20);
  assert.equal((await box.exec("sleep 0.3; test -e /tmp/sent")).status, 1);
  assert.equal((await buffer(child.stdout)).length, size);
  assert.equal((await child.wait()).status, 0);
  child.stdin.end("too late");

  const yes = box.spawn(["yes"]);
  for await (const _ of yes.stdout) break;
  assert.throws(() => yes.kill("SIGNOPE"), RangeError);
  yes.kill();
  assert.equal((await yes.wait()).signal, 15);
});

test("input that fails does not pass for the whole", async () => {
  async function* failing() {
    yield "half";
    throw new Error("the source broke");
  }
  await assert.rejects(box.write("a.txt", failing()), /the source broke/);
  assert.equal(String(await box.read("a.txt")), "one\n");
  const { stdout } = await box.exec(["cat"], { input: Readable.from(["a", Buffer.of(255)]), encoding: "buffer" });
  assert.deepEqual(stdout, Buffer.of(97, 255));
});

test("the event loop and the box never wait for each other", async () => {
  await box.exec("httpd -p 8000");
  const url = `http://127.0.0.1:${await box.publish(8000)}/a.txt`;
  assert.equal(await (await fetch(url)).text(), "one\n");
  // The port can only be served meanwhile if none of the library runs on this thread.
  const { execFileSync } = await import("node:child_process");
  assert.equal(String(execFileSync("curl", ["-sm", "100", url])), "one\n");
  await box.unpublish(8000);
  assert.deepEqual(await box.ports(), []);
});

test("hooks read, rewrite and answer", async () => {
  hooks = {
    async onRequest(request) {
      assert.deepEqual(await request.body(3), { data: Buffer.from("sec"), whole: false });
      assert.equal(request.headers.constructor, undefined);
      if (request.path === "/local") request.respond({ body: await box.read("a.txt") });
      request.setHeader("User-Agent", null);
      return request.path === "/ask" ? "ask" : undefined;
    },
    onAsk: (question) => (question.path === "/ask" ? "allow" : "deny"),
    onResponse: (request, response) => response.setHeader("X-Seen", `${request.path} ${response.status}`),
  };
  const post = (path) => box.exec(`wget -SqO- --post-data secret http://docs.test/${path}`);
  assert.equal((await post("local")).stdout, "one\n");
  assert.match((await post("ask")).stderr, /\/ask 200/);
  assert.deepEqual(requests.map((each) => [each.body, each.headers["user-agent"]]), [["secret", undefined]]);
  await until(() => events.some((each) => each.kind === "audit" && each.path === "/ask"));
});

test("a wrong hook denies, and tells only the host", async () => {
  const wrong = [
    () => true, () => null, () => "ALLOW", () => ({ verdikt: "allow" }), () => Promise.reject(new Error("key")),
    (request) => request.setHeader("Host", "other.test"), (request) => request.respond({ body() {} }),
  ];
  for (hooks.onRequest of wrong) {
    const warned = once(process, "warning");
    const { stdout } = await box.exec(
      String.raw`printf 'GET / HTTP/1.1\r\nHost: docs.test\r\nConnection: close\r\n\r\n' | nc docs.test 80`);
    assert.match(stdout, /^HTTP\/1.1 403/);
    assert.doesNotMatch(stdout, /key/);
    assert.match((await warned)[0].message, /on_request failed/);
  }
  assert.deepEqual(requests, []);
});

test("changes keep odd names, and are held back", async () => {
  const odd = "\udcff\x1bé💀";
  for (const name of [odd, ".envrc", "keys.csv"]) await box.write(name, name.endsWith("csv") ? "ssn" : "x");
  hooks.onExport = async (file) => (String((await file.content()).data) === "ssn" ? "deny" : undefined);
  const changes = await box.changes();
  assert.deepEqual([...changes].map((each) => each.path), [".envrc", "keys.csv", odd]);
  assert.equal(String(await changes.content(odd)), "x");
  assert.equal((await changes.export({ dryRun: true })).applied.length, 1);
  assert.deepEqual((await changes.export()).held.map((each) => each.why), ["risk", "policy"]);
  assert.ok(fs.existsSync(Buffer.concat([Buffer.of(255), Buffer.from(odd.slice(1))])));
  assert.ok(!escape(odd).includes("\x1b"));
});

test("a kill for memory is reported", async () => {
  const small = await start({ image: "busybox", memory: "256M" });
  assert.equal((await small.exec("true")).oomKilled, undefined);
  assert.equal((await small.exec(["tail", "/dev/zero"])).oomKilled, true);
  assert.equal((await small.spawn(["tail", "/dev/zero"]).wait()).oomKilled, true);
  await small.close();
});

test("a fork keeps the hooks", async () => {
  hooks.onRequest = (request) => request.respond({ body: "the source's hook" });
  await assert.rejects(box.fork({ inherit: true, onRequest() {} }), /its own on_request/);
  await assert.rejects(box.fork({ snapshot: "missing" }), { code: "ENOENT" });
  await assert.rejects(box.fork({ image: "busybox" }), { code: "EINVAL", message: /'image'.*inherit/ });
  const fork = await box.fork({ env: { A: "1" } });
  assert.equal((await fork.exec("echo $A; wget -qO- http://docs.test/")).stdout, "1\nthe source's hook");
  await fork.close();
  assert.deepEqual(await box.snapshots(), []);
});

test("a hook closes its box, which leaves the process as it was", async () => {
  const descriptors = () => fs.readdirSync("/proc/self/fd").length;
  web.closeAllConnections();
  const before = descriptors();
  let closed;
  const other = await start({ image: "busybox", onDns: () => (closed = other.close()) });
  const unread = other.spawn(["yes"]);
  await until(() => unread.stdout.readableLength >= 1 << 20);
  await Promise.allSettled([other.exec("nslookup -type=A docs.test; sleep 600"), unread.wait()]);
  await closed;
  await assert.rejects(other.inspect(), { code: "ESTALE" });
  await until(() => descriptors() <= before);
  assert.deepEqual(processState(), stateBefore);
});
