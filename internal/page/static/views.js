// This module puts together the content of each view.
import { badge } from "./badge.js";
import { resetBlockers } from "./blockers.js";
import { h, typed } from "./dom.js";
import { fleet } from "./fleet.js";
import { rowList } from "./lists.js";
import { finishedNodes, otherRolls, request } from "./requests.js";
import { link } from "./route.js";
import { isBlocked } from "./summary.js";

// maxNamed is how many blocked drains the line above the rolls names.
const maxNamed = 3;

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

// wholeFleet has what needs a person or is under way before what has ended. A roll keeps its parent when it ends, so its open rows stay open.
function wholeFleet(page) {
  const rolls = page.requests ?? [];
  const [open, ended] = [rolls.filter((r) => r.open), rolls.filter((r) => !r.open)];
  const each = (list, show) => list.map((r) => show(r, page));
  const lists = columns(
    [open.length > 0 && blockedBelow(page), each(open, request), openDrains(page, rolls.length > 0), each(ended, request)],
    [each(rolls, finishedNodes), endedDrains(page, rolls.length > 0), otherRolls(page)]);
  return [lists, fleet(page.zones)];
}

// columns has the side beside the main part on a desktop, and after it on a phone.
const columns = (main, side) =>
  h("div.columns", { "data-key": "columns" }, h("div.column", { "data-key": "main" }, main), h("div.column", { "data-key": "side" }, side));

// blockedBelow names the blocked drains that an open roll may push off the first screen.
function blockedBelow({ started }) {
  const blocked = started.drains.filter(isBlocked);
  return blocked.length > 0 && h("p.blocked-below", { "data-key": "blocked" },
    badge("blocked"), blocked.length > 1 ? " Other drains: " : " Another drain: ",
    blocked.slice(0, maxNamed).map(({ node }, i) => [i > 0 && ", ", link("node", node.name)]), blocked.length > maxNamed && " and more");
}

function oneRequest(page) {
  const [r] = page.requests ?? [];
  if (r) return r.roll ? columns(request(r, page), finishedNodes(r, page)) : columns([request(r, page), openDrains(page, false)], endedDrains(page, false));
  return h("p.empty", { "data-key": "none" }, "Nothing matches: no roll has the id “", typed(page.view.name), "”, and no node's latest drain is for such a request.");
}

function found(page, title, empty) {
  const exact = page.view.kind !== "find";
  return rowList({ id: "found", title, empty, listing: page.found ?? { drains: [], total: 0 }, open: exact, bare: exact, withJobs: exact }, page);
}

// drainList lists drains that are not part of a roll on the page. Beside a roll, it leaves out a list that is empty.
const drainList = (page, besideRoll, { id, empty, ...options }) => rowList({ id, listing: page[id], empty: !besideRoll && empty, ...options }, page);

function openDrains(page, besideRoll) {
  const title = page.requests?.some((r) => r.roll && r.open) ? "Other drains" : "Under way";
  return [
    drainList(page, besideRoll, { id: "started", title, empty: "No drain is under way.", withJobs: !besideRoll && page.started.total <= 3 }),
    drainList(page, besideRoll, { id: "queue", title: "Queue", empty: "No node is waiting.", brief: true }),
  ];
}

const endedDrains = (page, besideRoll) => drainList(page, besideRoll, { id: "ended", title: "Ended", empty: "No drain has ended." });
