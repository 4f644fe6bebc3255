-- Holds the style and the script of a report's page. The script gives the log's text to the page
-- only as textContent, and shows one part of the timeline at a time.
local assets = {}

assets.STYLE = [[
:root { color-scheme: light dark; --page: #fff; --panel: #f5f6f8; --line: #d8dce2; --text: #1c2128;
  --dim: #59626e; --red: #b3202c; --amber: #8a5a00; --green: #176f37; --blue: #0b5cc4;
  --added: #e3f8e8; --removed: #fdeaea; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151a; --panel: #1b2028; --line: #323a46; --text: #e2e7ee; --dim: #98a2b0;
    --red: #ff8a8a; --amber: #e5b552; --green: #62cf86; --blue: #7ab4ff; --added: #15301f;
    --removed: #3a1b1e; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 2rem 1.25rem; max-width: 72rem; background: var(--page);
  color: var(--text); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 1.6rem; }
h2 { margin: 2.25rem 0 .5rem; font-size: 1.15rem; }
p { margin: .4rem 0; color: var(--dim); }
nav { display: flex; flex-wrap: wrap; gap: .6rem; margin: 1.25rem 0; }
nav a { flex: 1 1 8rem; padding: .6rem .9rem; border: 1px solid var(--line); border-radius: 8px;
  background: var(--panel); color: var(--dim); text-decoration: none; }
nav b { display: block; font-size: 1.4rem; color: var(--text); }
table { width: 100%; border-collapse: collapse; }
th { color: var(--dim); font-size: .8rem; text-align: left; white-space: nowrap; }
th, td { padding: .3rem .75rem .3rem 0; border-bottom: 1px solid var(--line); vertical-align: top; }
td, pre, summary { font: 13px/1.5 ui-monospace, monospace; }
#granted td:first-child { width: 11rem; color: var(--dim); }
#timeline table { table-layout: fixed; }
#timeline th:nth-child(-n+2) { width: 5.5rem; }
#timeline th:last-child { width: 28%; }
#rows td:not(:nth-child(3)) { color: var(--dim); }
#rows .tool td:nth-child(2) { color: var(--blue); }
#rows .command td:nth-child(2) { color: var(--green); }
#rows .bad td:last-child, .warning, #changes .risky td:last-child { color: var(--amber); }
#rows .blocked td:nth-child(n+3), nav .alert b { color: var(--red); }
.controls { display: flex; flex-wrap: wrap; align-items: center; gap: .5rem; margin: .6rem 0; }
input, select, button { padding: .3rem .6rem; border: 1px solid var(--line); border-radius: 6px;
  background: var(--panel); color: inherit; font: inherit; }
button:disabled { opacity: .45; }
#search { flex: 1; }
details { margin: .6rem 0; border: 1px solid var(--line); border-radius: 8px; overflow: hidden;
  content-visibility: auto; contain-intrinsic-size: auto 10rem; }
summary { padding: .4rem .75rem; background: var(--panel); cursor: pointer; }
pre { margin: 0; white-space: pre-wrap; }
pre > * { display: block; padding: 0 .75rem; text-decoration: none; }
ins { background: var(--added); }
del { background: var(--removed); }
pre i { color: var(--blue); font-style: normal; }
]]

assets.SCRIPT = [[
"use strict";
const PAGE = 200, element = (id) => document.getElementById(id);
const all = JSON.parse(element("data").textContent);
let chosen = all, first = 0;

function draw() {
  element("rows").replaceChildren(...chosen.slice(first, first + PAGE).map((entry) => {
    const [time, group, tone, words, result] = entry, row = document.createElement("tr");
    row.className = `${group} ${tone}`;
    for (const text of [time.slice(11, 19), group, words, result]) {
      row.insertCell().textContent = text;
    }
    row.cells[0].title = time;
    return row;
  }));
  const last = Math.min(first + PAGE, chosen.length);
  element("place").textContent = last ? `${first + 1} to ${last} of ${chosen.length}` : "No match";
  element("earlier").disabled = first === 0;
  element("later").disabled = element("last").disabled = last === chosen.length;
}

function choose() {
  const kind = element("kind").value, wanted = element("search").value.toLowerCase();
  chosen = all.filter(([, group, tone, words, result]) => (!kind || kind === group || kind === tone)
    && (words.toLowerCase().includes(wanted) || result.toLowerCase().includes(wanted)));
  turnTo(0);
}

function turnTo(row) {
  first = row;
  draw();
}

element("kind").onchange = element("search").oninput = choose;
element("earlier").onclick = () => turnTo(first - PAGE);
element("later").onclick = () => turnTo(first + PAGE);
element("last").onclick = () => turnTo(Math.floor((chosen.length - 1) / PAGE) * PAGE);
draw();
]]

return assets
