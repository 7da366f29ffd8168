// This module shows the nodes by zone and state.
import { h } from "./dom.js";
import { count, number } from "./words.js";

// Each state has a sign and a pattern besides its colour.
const signs = {
  blocked: "!", draining: "▶", queued: "…", drained: "✓", failed: "✕", cordoned: "‖", down: "↓", "in service": "●",
};

export function badge(state, text = state) {
  return h("span.badge", { "data-state": state }, h("span", { "aria-hidden": "true" }, signs[state]), text);
}

const sum = (numbers) => numbers.reduce((a, b) => a + (b ?? 0), 0);

export function fleet(zones) {
  const names = Object.keys(zones).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const all = Object.fromEntries(Object.keys(signs).map((state) => [state, sum(names.map((zone) => zones[zone][state]))]));
  const states = Object.keys(signs).filter((state) => all[state] || !["failed", "cordoned", "down"].includes(state));
  const row = (name, counts) =>
    h("tr", null,
      h("th", { scope: "row" }, name),
      h("td.wide", { "aria-hidden": "true" },
        h("div.stack", null, states.map((state) => counts[state] > 0 && h("span", { "data-state": state, style: { flexGrow: counts[state] } })))),
      states.map((state) => h(counts[state] ? "td.number" : "td.number.none", null, number(counts[state]))));
  return h("section", { "data-key": "fleet" },
    h("h2", null, "Fleet ", h("small", null, count(sum(Object.values(all)), "node"))),
    h("div.panel", { tabindex: 0, role: "group", "aria-label": "Nodes by zone and state" },
      h("table.fleet", null,
        h("thead", null, h("tr", null,
          h("th", { scope: "col" }, "Zone"), h("td", { "aria-hidden": "true" }),
          states.map((state) => h("th.number", { scope: "col" }, badge(state))))),
        h("tbody", null, names.map((zone) => row(zone, zones[zone]))),
        names.length > 1 && h("tfoot", null, row("All", all)))));
}
