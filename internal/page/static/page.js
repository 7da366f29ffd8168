// This module follows the server's events, and shows a warning when they stop.
import { h, sync } from "./dom.js";
import { ended, queue, started } from "./drains.js";
import { fleet } from "./fleet.js";
import { clock } from "./words.js";

// The server sends an event every second, even when it cannot reach the coordinator.
const silenceLimit = 5000;
const [main, alerts, contact, filter] = ["main", "alerts", "contact", "filter"].map((id) => document.getElementById(id));
let source, silence, shownAt;

function listen() {
  source?.close();
  source = new EventSource(`events?${new URLSearchParams({ node: filter.value.trim() })}`);
  source.onmessage = (event) => {
    awaitNext();
    const snapshot = JSON.parse(event.data);
    if (snapshot.problem) lose(snapshot.problem);
    else show(snapshot);
  };
  source.onerror = () => lose("the server does not answer");
  awaitNext();
}

function awaitNext() {
  clearTimeout(silence);
  silence = setTimeout(() => {
    lose("the server does not answer");
    listen();
  }, silenceLimit);
}

function say(state, lines) {
  document.body.dataset.contact = state;
  sync(contact, [document.createTextNode(state === "live" ? "Live" : "Not live")]);
  sync(alerts, lines.map((line) => h("p", null, line[0].toUpperCase() + line.slice(1))));
}

function lose(cause) {
  document.title = "Lost contact · ebb";
  say("lost", [`Lost contact: ${cause}. Trying again.${shownAt ? ` What is shown is from ${clock(shownAt, Date.now())}.` : ""}`]);
}

function show(snapshot) {
  const now = (shownAt = Date.parse(snapshot.now));
  const blocked = Object.values(snapshot.zones).reduce((n, zone) => n + (zone.blocked ?? 0), 0);
  const focused = document.activeElement;
  document.title = blocked ? `${blocked} blocked · ebb` : "ebb";
  document.getElementById("cluster").textContent = snapshot.cluster;
  say("live", snapshot.warnings ?? []);
  sync(main, [fleet(snapshot.zones), started(snapshot.started, now), h("div.side", null, queue(snapshot.queue, now), ended(snapshot.ended, now))]);
  // An element loses the focus when it is moved in the DOM.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

let typing;
filter.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(listen, 200);
});

main.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  getSelection().selectAllChildren(target.previousSibling);
  await navigator.clipboard?.writeText(target.dataset.copy);
  target.firstChild.data = navigator.clipboard ? "Copied" : "Selected";
});

listen();
