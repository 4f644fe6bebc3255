// The scenario of tests/e2e/support/scenario.py. usage: node scenario.js LUA_POLICY
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { start } from "agentbox";

/** @param {string} step @param {unknown[]} values */
function say(step, ...values) {
  console.log(`${step}: ${values.map((each) => String(each).trim()).join(" ")}`);
}

/** @param {import("agentbox").AgentboxError} error */
const code = (error) => error.code;

say("mistake", await start({ memory: "lots" }).catch(code));

const box = await start({
  image: "busybox",
  workspace: ".",
  lua: process.argv[2],
  async onRequest(request) {
    if (request.path === "/no") return { verdict: "deny", reason: "JavaScript says no" };
    if (request.path === "/raise") throw new Error("a hook's own mistake");
    if (request.path !== "/late") return;
    await setTimeout(50);
    request.setHeader("X-Hook", "late");
    return "allow";
  },
});
try {
  say("start", (await box.inspect()).state);
  const result = await box.exec("echo out; echo err >&2; exit 3");
  say("exec", result.status, result.stdout, result.stderr);
  say("stdin", (await box.exec(["cat"], { input: Buffer.alloc(1 << 20) })).stdout.length);
  const child = box.spawn("echo ready; read x; echo got $x");
  await once(child.stdout, "readable");
  child.stdout.read("ready\n".length);
  child.stdin.write("ping\n");
  say("stream", await text(child.stdout), (await child.wait()).status);
  const late = await box.exec(["sleep", "600"], { timeoutMs: 100 });
  say("deadline", late.status, late.ended);

  await box.write("/tmp/bytes", Uint8Array.of(0, 0xff, 0x0a));
  say("file", (await box.read("/tmp/bytes")).toString("hex"));
  say("missing", await box.read("missing").catch(code));

  const fetched = await box.exec(
    "for p in rules late no raise lua; do wget -qO /dev/null http://docs.test/$p && echo -n $p ''; done",
  );
  say("policy", fetched.stdout);
  say("port", await box.publish(8000));
  say("served", (await box.exec(["nc", "-l", "-p", "8000", "-e", "echo", "pong"])).status);

  await box.exec("echo two >>a.txt; echo new >b.txt");
  const changes = await box.changes();
  say("changes", ...changes.files.map((each) => `${each.change} ${each.path}`));
  await box.write("late.txt", "not in the set");
  say("patch", ...(String(await changes.patch()).match(/^\+[^+].*/gm) ?? []));
  say("export", ...(await changes.export()).applied.map((each) => each.path));

  await box.write("/tmp/state", "before");
  await box.snapshot("s");
  await box.write("/tmp/state", "after");
  await box.restore("s", { force: true });
  say("restore", await box.read("/tmp/state"));
  const fork = await box.fork();
  await fork.write("/tmp/state", "forked");
  say("fork", await fork.read("/tmp/state"), await box.read("/tmp/state"));
  await fork.close();
} finally {
  await box[Symbol.asyncDispose](); // what `await using` does, from Node 24 on
}
say("closed", await box.exec(["true"]).catch(code));
