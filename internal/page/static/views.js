// This module puts together the content of each view.
import { resetBlockers } from "./blockers.js";
import { h, typed } from "./dom.js";
import { fleet } from "./fleet.js";
import { rowList } from "./lists.js";
import { otherRolls, request } from "./requests.js";

const views = {
  find: (page) => found(page, "Nodes that match", ["Nothing matches “", typed(page.view.name), "”."]),
  node: (page) => found(page, "Node", ["Nothing matches: the cluster has no node named “", typed(page.view.name), "”."]),
  drain: (page) => found(page, "Drain", "Nothing matches: ebb keeps only each node's latest drain, and none has this id."),
  request: oneRequest,
};

export function content(page) {
  resetBlockers();
  if (!page.view.kind) return wholeFleet(page);
  return [h("p.back", { "data-key": "back" }, h("a", { href: "#" }, "← The whole fleet")), views[page.view.kind](page)];
}

function wholeFleet(page) {
  const rolls = (page.requests ?? []).map((r) => request(r, page));
  return [rolls, drains(page, rolls.length > 0), h("div.columns", { "data-key": "rest" }, fleet(page.zones), otherRolls(page))];
}

function oneRequest(page) {
  const [r] = page.requests ?? [];
  if (r) return [request(r, page), !r.roll && drains(page, false)];
  return h("p.empty", { "data-key": "none" }, "Nothing matches: no roll has the id “", typed(page.view.name), "”, and no node's latest drain is for such a request.");
}

function found(page, title, empty) {
  const exact = page.view.kind !== "find";
  return rowList({ id: "found", title, empty, listing: page.found ?? { drains: [], total: 0 }, open: exact, bare: exact, withJobs: exact }, page);
}

// drains lists the drains that are not part of a roll on the page. Beside a roll, it leaves out the lists that are empty.
function drains(page, besideRoll) {
  const list = (id, title, empty, options) => rowList({ id, title, listing: page[id], empty: !besideRoll && empty, ...options }, page);
  return h("div.columns", { "data-key": "drains" },
    h("div.column", { "data-key": "main" },
      list("started", besideRoll ? "Other drains" : "Under way", "No drain is under way.", { withJobs: !besideRoll && page.started.total <= 3 })),
    h("div.column", { "data-key": "side" }, list("queue", "Queue", "No node is waiting.", { brief: true }), list("ended", "Ended", "No drain has ended.")));
}
