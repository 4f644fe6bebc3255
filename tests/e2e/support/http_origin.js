// usage: node http_origin.js KEY CERTIFICATE
// One set of test endpoints, served in each way. Prints the ports as a line of JSON.
const crypto = require("crypto"), fs = require("fs"), zlib = require("zlib");
const http = require("http"), https = require("https"), http2 = require("http2");

const tls = { key: fs.readFileSync(process.argv[2]), cert: fs.readFileSync(process.argv[3]) };
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const gates = new Map();
let seen = [];

// A response waits at a gate until another request opens it.
function gate(name) {
  if (!gates.has(name)) {
    const made = {};
    made.opened = new Promise((resolve) => (made.open = resolve));
    gates.set(name, made);
  }
  return gates.get(name);
}

function note(request) {
  const record = {
    method: request.method, url: request.url, version: request.httpVersion,
    headers: { ...request.headers }, resumed: request.socket.isSessionReused?.() ?? false,
    tls: request.socket.getProtocol?.(), peer: request.socket.remotePort, size: 0, complete: false,
  };
  seen.push(record);
  return record;
}

async function read(request, record, slowly) {
  const hash = crypto.createHash("sha256");
  for await (const piece of request) {
    hash.update(piece);
    if (slowly && record.size >> 20 !== (record.size + piece.length) >> 20) await pause(5);
    record.size += piece.length;
  }
  Object.assign(record, { sha256: hash.digest("hex"), trailers: request.trailers });
  record.complete = !request.aborted;
}

const coders = {
  gzip: zlib.gzipSync, deflate: zlib.deflateSync, br: zlib.brotliCompressSync, identity: (x) => x,
};

const endpoints = {
  async bytes(request, response, query) {
    let left = Number(query.get("n"));
    if (!query.has("chunked")) response.setHeader("content-length", left);
    const block = Buffer.alloc(1 << 16, "0123456789abcdef");
    for (; left > 0; left -= block.length) {
      if (!response.write(block.subarray(0, Math.min(left, block.length))))
        await new Promise((resolve) => response.once("drain", resolve));
    }
    response.end();
  },
  async events(request, response, query) {
    response.setHeader("content-type", "text/event-stream");
    response.write("data: first\n\n");
    await gate(query.get("gate")).opened;
    response.end("data: second\n\n");
  },
  open(request, response, query) {
    gate(query.get("gate")).open();
    response.end();
  },
  async cut(request, response, query) {
    response.write("the first half");
    await gate(query.get("gate")).opened;
    if (request.stream) request.stream.destroy(new Error("cut"));
    else request.socket.destroy();
  },
  status(request, response, query) {
    response.writeHead(Number(query.get("code")), JSON.parse(query.get("headers") ?? "{}"));
    response.end(query.get("body") ?? undefined);
  },
  // Says the credential back in a header, a trailer, and a body in two pieces.
  async reflect(request, response, query, record) {
    const credential = record.headers.authorization ?? request.url;
    const basic = Buffer.from(credential.split(" ")[1] ?? "", "base64");
    const text = `<${credential}>` + (credential.startsWith("Basic") ? basic : "");
    const coding = query.get("coding") ?? "identity", body = coders[coding](Buffer.from(text));
    response.writeHead(200, { "x-echo": credential, "content-encoding": coding });
    response.write(body.subarray(0, body.length >> 1));
    await pause(50);
    response.addTrailers({ "x-echo-trailer": credential });
    response.end(body.subarray(body.length >> 1));
  },
  login(request, response) {
    response.writeHead(200, {
      "content-type": "application/json; charset=utf-8",
      "set-cookie": ["session=issued-cookie-1; Path=/; Secure", "theme=dark"],
    });
    response.end(JSON.stringify({ token: "issued-token-1", user: { token: "written-by-anyone" } }));
  },
};

// These answer without waiting for the request's body.
const eager = {
  seen(request, response) {
    response.end(JSON.stringify(seen));
    seen = [];
  },
  early(request, response) {
    response.writeHead(413).end("too large");
  },
  grpc(request, response) {
    note(request);
    response.writeHead(200, { "content-type": "application/grpc" });
    request.on("data", (piece) => response.write(piece));
    request.on("end", () => {
      response.addTrailers({ "grpc-status": "0", "grpc-message": "fine" });
      response.end();
    });
  },
  grpcfail(request) {
    request.stream.respond({ ":status": 200, "grpc-status": "5" }, { endStream: true });
  },
};

async function serve(request, response) {
  const [path, search] = request.url.split("?"), query = new URLSearchParams(search);
  const name = path.split("/").pop();
  if (Object.hasOwn(eager, name)) return eager[name](request, response);
  const record = note(request);
  try {
    await read(request, record, query.has("slowly"));
    if (Object.hasOwn(endpoints, name)) await endpoints[name](request, response, query, record);
    else response.end(JSON.stringify({ size: record.size, sha256: record.sha256, ok: "hello" }));
  } catch {
    response.destroy();
  }
}

// Greets with the credential in two fragments, then sends each short frame back.
function upgrade(request, socket) {
  note(request);
  const accept = crypto.createHash("sha1")
    .update(request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
  const frame = (first, payload) => Buffer.concat([Buffer.from([first, payload.length]), payload]);
  const greeting = Buffer.from(request.headers.authorization ?? "no credential");
  socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n" +
    `Upgrade: ${request.headers.upgrade}\r\nSec-WebSocket-Accept: ${accept.digest("base64")}\r\n\r\n`);
  socket.write(frame(0x01, greeting.subarray(0, -6)));
  socket.write(frame(0x80, greeting.subarray(-6)));
  socket.on("data", (data) =>
    socket.write(frame(data[0], data.subarray(6).map((byte, i) => byte ^ data[2 + (i % 4)]))));
  socket.on("end", () => socket.end()).on("error", () => {});
}

const limits = { maxHeaderSize: 1 << 17 };
const servers = {
  plain: http.createServer(limits, serve).on("upgrade", upgrade),
  h1: https.createServer({ ...tls, ...limits }, serve).on("upgrade", upgrade),
  h2: http2.createSecureServer(tls, serve),
  h2c: http2.createServer(serve),
  both: http2.createSecureServer({ ...tls, allowHTTP1: true }, serve).on("upgrade", upgrade),
  tls13: https.createServer({ ...tls, minVersion: "TLSv1.3" }, serve),
};
Promise.all(Object.entries(servers).map(([name, server]) => new Promise((resolve) => {
  server.keepAliveTimeout = 0;
  server.listen(0, "127.0.0.1", () => resolve([name, server.address().port]));
}))).then((ports) => console.log(JSON.stringify(Object.fromEntries(ports))));
