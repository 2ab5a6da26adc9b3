// The tiles and the table of functions.
import { byId, html, show } from "./dom.js";
import * as format from "./format.js";

const STATES = ["starting", "busy", "idle", "frozen", "removing"];
const ENDPOINT_ANNOTATION = "fnproject.io/fn/invokeEndpoint";

const quiet = (text) => html("span", { class: "quiet" }, text);

const legend = (parts) =>
  html(
    "span",
    { class: "legend" },
    ...parts.map(({ tone, amount, text }) => amount > 0 && html("span", { class: `key ${tone}` }, text)),
  );

const byState = (containers = {}) =>
  STATES.map((state) => ({ tone: state, amount: containers[state], text: `${containers[state]} ${state}` }));

function showTile(id, figure, note, total, parts) {
  const meter = html("div", { class: "meter" });
  for (const { tone, amount } of parts) {
    meter.appendChild(html("span", { class: tone })).style.width = `${total ? (100 * amount) / total : 0}%`;
  }
  show(byId(id), html("span", { class: "figure" }, figure), quiet(note), meter, legend(parts));
}

function showShare(id, { reserved, total }, spell) {
  const parts = [{ tone: "good", amount: reserved, text: total && `${Math.round((100 * reserved) / total)}%` }];
  showTile(id, spell(reserved), total ? `of ${spell(total)}` : "no limit", total, total ? parts : []);
}

export function showTiles(status) {
  const { calls, failures, containers, waiting } = status;
  showTile("calls", format.count(calls), `since ${format.moment(status.started_at)}`, calls, [
    { tone: "good", amount: calls - failures, text: `${format.count(calls - failures)} succeeded` },
    { tone: "bad", amount: failures, text: `${format.count(failures)} failed` },
  ]);
  if (!containers) {
    for (const id of ["containers", "memory", "cpus"]) showTile(id, "–", "this node runs no containers", 0, []);
    return;
  }
  const total = STATES.reduce((sum, state) => sum + containers[state], 0);
  showTile("containers", format.count(total), `${waiting} ${waiting === 1 ? "call" : "calls"} waiting`, total, byState(containers));
  showShare("memory", status.memory, format.size);
  showShare("cpus", status.cpus, (milli) => format.brief(milli / 1000));
}

function functionRow(fn) {
  const clipped = (tag, tone, text) => html(tag, { class: `clipped ${tone}`, title: text }, text);
  const number = (text, tone = "") => html("td", { class: `number ${tone}` }, text);
  const annotations = Object.entries(fn.annotations ?? {})
    .filter(([key]) => key !== ENDPOINT_ANNOTATION)
    .map(([key, value]) => clipped("span", "quiet", `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`));
  return html(
    "tr",
    {},
    html("td", {}, clipped("span", "name", fn.label), ...annotations),
    html("td", {}, clipped("code", "", fn.image ?? "")),
    html("td", {}, legend(byState(fn.containers))),
    number(format.count(fn.calls ?? 0)),
    number(format.count(fn.failures ?? 0), fn.failures ? "failed" : ""),
    number(fn.calls ? format.time(fn.mean_ms) : "–"),
  );
}

export const showFunctions = (functions) => show(byId("functions"), ...functions.map(functionRow));
