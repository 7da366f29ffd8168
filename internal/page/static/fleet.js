// This module shows the nodes by zone and state.
import { badge } from "./badge.js";
import { h, typed } from "./dom.js";
import { count, number } from "./words.js";

const allStates = ["blocked", "draining", "paused", "queued", "drained", "failed", "cordoned", "down", "in service"];

const sum = (numbers) => numbers.reduce((a, b) => a + (b ?? 0), 0);

export function fleet(zones) {
  const names = Object.keys(zones).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const all = Object.fromEntries(allStates.map((state) => [state, sum(names.map((zone) => zones[zone][state]))]));
  const states = allStates.filter((state) => all[state]);
  const row = (name, counts) =>
    h("tr", null,
      h("th", { scope: "row" }, typed(name)),
      h("td.wide", { "aria-hidden": "true" },
        h("div.stack", null, states.map((state) => counts[state] > 0 && h("span", { "data-state": state, style: { flexGrow: counts[state] } })))),
      states.map((state) => h(counts[state] ? "td.number" : "td.number.none", { "data-label": state }, number(counts[state]))));
  return h("section", { "data-key": "fleet", id: "fleet" },
    h("h2", null, "Fleet ", h("small", null, count(sum(Object.values(all)), "node"))),
    h("div.panel", null,
      h("table.fleet", { "aria-label": "Nodes by zone and state" },
        h("thead", null, h("tr", null,
          h("th", { scope: "col" }, "Zone"), h("td", { "aria-hidden": "true" }),
          states.map((state) => h("th.number", { scope: "col" }, badge(state))))),
        h("tbody", null, names.map((zone) => row(zone, zones[zone]))),
        names.length > 1 && h("tfoot", null, row("All", all)))));
}
