"use strict";
// Users' text reaches the page only through `value`, `textContent` and `append`, never as markup.

const $ = (id) => document.getElementById(id);
const ORIGINS = { exact: "stored", adapted: "adapted from the memory", model: "the model alone", source: "left as it is" };
let shown = null; // The request whose translation is on the page.
let running = null;

function element(tag, children, className = "") {
  const made = Object.assign(document.createElement(tag), { className, dir: "auto" });
  made.append(...[children].flat());
  return made;
}

function say(text, failed = false) {
  Object.assign($("status"), { textContent: text, className: failed ? "error" : "" });
}

async function post(route, values, signal) {
  const body = JSON.stringify({ ...values, api_key: $("key").value });
  const reply = await fetch(route, { method: "POST", headers: { "content-type": "application/json" }, body, signal });
  if (reply.status === 403) $("keyed").hidden = false;
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

function fail(error) {
  if (error.name !== "AbortError") say(error instanceof TypeError ? "The server cannot be reached." : error.message, true);
}

function section(sentence) {
  const facts = [ORIGINS[sentence.origin], `match ${sentence.match}%`, `confidence ${sentence.confidence.toFixed(2)}`];
  const badges = facts.map((fact) => element("span", fact, "badge"));
  const flags = sentence.flags.map((flag) => element("span", `check: ${flag}`, "badge flag"));
  const row = (tag, cells) => element("tr", cells.map((cell) => element(tag, cell)));
  const rows = sentence.pairs.map((pair) => row("td", [pair.source, pair.target, pair.tags.join(", ") || "shared"]));
  const table = rows.length ? [element("table", [row("th", ["Stored source", "Its translation", "Tags"]), ...rows])] : [];
  const texts = [element("h2", sentence.source), element("p", sentence.translation)];
  return element("section", [...texts, element("p", [...badges, ...flags]), ...table]);
}

function asked() {
  const [source, target] = $("pair").value.split(" ");
  return { q: $("source").value.trim(), source, target };
}

// A correction belongs to the text that was translated, so it cannot be saved once that has changed.
function refresh() {
  const current = JSON.stringify(asked()) === JSON.stringify(shown);
  $("target").disabled = !shown;
  $("save").disabled = !current || !$("target").value.trim();
}

async function translate(done = "") {
  const request = asked();
  if (!request.q) return say("Type a text first.");
  running?.abort();
  running = new AbortController();
  say("Translating…");
  const report = await post("explain", request, running.signal);
  shown = request;
  $("target").value = report.translation;
  $("sentences").replaceChildren(...report.sentences.map(section));
  refresh();
  say(done);
}

async function save() {
  say("Saving…");
  await post("suggest", { ...shown, s: $("target").value.trim() });
  await translate("Saved. The memory uses it from now on.");
}

async function start() {
  const languages = await (await fetch("languages")).json();
  const names = new Map(languages.map(({ code, name }) => [code, name]));
  for (const { code, name, targets } of languages) {
    $("pair").append(...targets.map((target) => new Option(`${name} → ${names.get(target)}`, `${code} ${target}`)));
  }
}

$("translate").onclick = () => translate().catch(fail);
$("save").onclick = () => save().catch(fail);
for (const [field, button] of [["source", "translate"], ["key", "translate"], ["target", "save"]]) {
  $(field).onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey || field === "key")) $(button).click();
  };
}
for (const field of ["source", "target", "pair"]) $(field).oninput = refresh;
start().catch(fail);
