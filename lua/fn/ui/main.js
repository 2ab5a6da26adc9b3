// Keeps the page up to date while it is visible, and asks for a token when the server wants one.
import * as api from "./api.js";
import { invoke, offerFunctions, refreshFailures } from "./calls.js";
import { byId } from "./dom.js";
import { functionName } from "./format.js";
import { showFunctions, showTiles } from "./overview.js";
import { drawLatency, drawRate, intervalsOf } from "./plots.js";

const REFRESH_MS = 2000;
const CATALOG_MS = 20000;
const MAX_APPS = 100;
const MAX_FUNCTIONS = 500;

let catalog = { functions: [], complete: true, readAt: -Infinity };

// An lb or a runner has no list of functions, and shows those that it has seen.
async function readCatalog() {
  const unlessAbsent = (error) => (error.status === 404 ? [] : Promise.reject(error));
  const apps = await api.list("apps", {}, MAX_APPS).catch(unlessAbsent);
  const functions = [];
  for (const app of apps) {
    if (functions.length >= MAX_FUNCTIONS) break;
    const own = await api.list("fns", { app_id: app.id }, MAX_FUNCTIONS).catch(unlessAbsent);
    functions.push(...own.map((fn) => ({ ...fn, app_name: app.name })));
  }
  const complete = apps.length < MAX_APPS && functions.length < MAX_FUNCTIONS;
  return { functions, complete, readAt: performance.now() };
}

function listFunctions(status) {
  const merged = new Map();
  for (const fn of [...status.functions, ...catalog.functions]) {
    merged.set(fn.id, { ...merged.get(fn.id), ...fn, label: functionName(fn.app_name, fn.name, fn.id) });
  }
  const functions = [...merged.values()];
  showFunctions(functions);
  offerFunctions(functions);
  const omitted = catalog.complete ? "" : "Functions that have not been called may be missing: `fn list` shows all.";
  byId("functions-note").textContent = functions.length ? omitted : "There is no function yet. Deploy one with the Fn CLI.";
}

function askForToken(reason) {
  byId("sign-in-reason").textContent = `${reason} It is kept in this tab until you close it.`;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refresh() {
  try {
    const status = await api.get("status");
    byId("dashboard").hidden = false;
    byId("node").textContent = `${status.version} · ${status.node_type} node · ${location.host}`;
    showTiles(status);
    const intervals = intervalsOf(status);
    drawRate(byId("rate"), intervals);
    drawLatency(byId("latency"), intervals);
    await refreshFailures();
    if (performance.now() - catalog.readAt > CATALOG_MS) catalog = await readCatalog();
    listFunctions(status);
    byId("problem").textContent = "";
  } catch (error) {
    if (error.status === 401 || (error.status === 403 && api.hasToken())) {
      byId("dashboard").hidden = true;
      askForToken(api.hasToken() ? "That token was refused. Enter one that may read." : "Enter one that may read.");
    } else {
      byId("problem").textContent = error.status ? error.message : "The server does not answer; these figures are old.";
    }
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  api.setToken(byId("token").value.trim());
  byId("sign-in").reset();
  byId("sign-in").hidden = true;
  refresh();
});

byId("invoke").addEventListener("submit", async (event) => {
  event.preventDefault();
  if ([401, 403].includes(await invoke())) askForToken("Enter one that may both read and invoke.");
});

for (;;) {
  const signingIn = byId("dashboard").hidden && !byId("sign-in").hidden;
  if (!document.hidden && !signingIn) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
