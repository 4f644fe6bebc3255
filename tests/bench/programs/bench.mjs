// The Node program of bench_bindings.py. usage: node --expose-gc bench.mjs PACKAGE_FOLDER
import assert from "node:assert/strict";
import { createInterface } from "node:readline";

const { start } = await import(`${process.argv[2]}/index.js`);

let kept;
for await (const line of createInterface(process.stdin)) {
  const [verb, count] = line.split(" ");
  for (let i = 0; i < Number(count); i++) {
    const box = verb === "exec" ? (kept ??= await start({ image: "busybox" })) : await start({ image: "busybox" });
    assert.equal((await box.exec(["true"])).status, 0);
    if (box !== kept) await box.close();
  }
  if (verb === "cycle") globalThis.gc();
  console.log("ok");
}
await kept?.close();
