// This module shows a roll or a drain request: who asked, how far it is, and its nodes.
import { requestActions } from "./actions.js";
import { asker } from "./asker.js";
import { badge } from "./badge.js";
import { blockers } from "./blockers.js";
import { h, typed } from "./dom.js";
import { rowList } from "./lists.js";
import { link } from "./route.js";
import { isBlocked } from "./summary.js";
import { clock } from "./time.js";
import { count, duration, enumWords, ms, number } from "./words.js";

const looks = {
  running: "draining", paused: "paused", waiting: "queued", blocked: "blocked", "partly blocked": "blocked", halted: "blocked",
  complete: "drained", failed: "failed", cancelled: "cordoned",
};

function stateOf({ roll, halted, pauses, open, underWay }, page) {
  if (roll?.endedAt || roll?.state === "ROLL_STATE_HALTED") return enumWords(roll.state);
  if (halted) return "halted";
  if (!open) return null;
  if (pauses || page.pauses) return "paused";
  const { drains } = roll ? underWay : page.started;
  if (drains.some(isBlocked)) return drains.every(isBlocked) ? "blocked" : "partly blocked";
  if (page.stale || roll?.blocker?.reason === "BLOCK_REASON_RUNNER") return "waiting";
  if (drains.length === 0 && roll?.blocker) return roll.blocker.waitingHelps ? "waiting" : "blocked";
  return "running";
}

export function request(r, page) {
  const [{ ref, roll }, state] = [r, stateOf(r, page)];
  const look = state === "complete" && roll.leftCordoned ? "left cordoned" : looks[state];
  return h("section.request", { "data-key": `request ${ref.id}`, tabindex: -1 },
    h("div.panel.summary", { "data-key": "summary", "data-needs-action": look === "blocked" || state === "failed" || undefined },
      h("div.headline", null, h("h2", null, roll ? "Roll " : "Request ", link("request", ref.id)), state && badge(look, state), requestActions(r, page)),
      h("p.who", null, `Requested at ${clock(ref.at, page.now)}`, asker(ref), roll?.runner && [" · its commands run on ", typed(roll.runner)]),
      roll && progress(roll, page),
      roll?.blocker && blockers([roll.blocker], { name: `the roll ${ref.id}` }, page),
      roll?.blocker?.reason === "BLOCK_REASON_FAILURES" && !r.byAgents && h("p.advice", null, "To carry on after that, run the roll's command again.")),
    roll && unfinishedNodes(r, page));
}

function progress(roll, { now }) {
  const left = roll.leftCordoned ?? 0;
  const parts = [
    ["drained", roll.done - left, "done"], ["left cordoned", left, "done and left cordoned"], ["cordoned", roll.skipped, "skipped"],
    ["cordoned", roll.cancelled, "cancelled"], ["failed", roll.failed, "failed"], ["draining", roll.underWay, "under way"], ["in service", roll.queued, "to go"],
  ].filter(([, n]) => n > 0);
  const done = `${number(roll.done)} of ${count(roll.total ?? 0, "node")} done${left ? `, ${number(left)} left cordoned` : ""}`;
  const ended = (roll.total ?? 0) - (roll.underWay ?? 0) - (roll.queued ?? 0);
  return h("div.progress", { "data-key": "progress" },
    h("p", null, h("strong", null, done), h("span.remaining", null, timeWords(roll, now))),
    h("div.stack", { role: "progressbar", "aria-label": "Progress", "aria-valuemax": roll.total ?? 0, "aria-valuenow": ended, "aria-valuetext": done },
      parts.map(([look, n]) => h("span", { "data-state": look, style: { flexGrow: n } }))),
    h("p.legend", null, parts.map(([look, n, what]) => h("span", { "data-state": look }, `${number(n)} ${what}`))));
}

function timeWords({ request: { at }, endedAt, remaining }, now) {
  if (endedAt) return `Ended at ${clock(endedAt, now)}, after ${duration(ms(endedAt) - ms(at))}`;
  if (!remaining) return `${duration(now - ms(at))} so far; no estimate of the time remaining`;
  const left = Math.max(1000 * parseFloat(remaining), 1000);
  return `About ${duration(left)} remaining, until ${clock(now + left, now)}`;
}

const nodeList = (r, id, title, options, page) => rowList({ id, title, scope: `${r.ref.id} `, listing: r[id], level: 3, inRoll: true, ...options }, page);

function unfinishedNodes(r, page) {
  const order = !r.ordered && r.next.total > 1 && "The order may change.";
  return [
    nodeList(r, "failed", "Failed", {}, page),
    nodeList(r, "underWay", "Under way", { empty: !r.roll.endedAt && "No node is under way." }, page),
    nodeList(r, "next", "Next", { brief: true, note: order }, page),
  ];
}

// finishedNodes is not a part of request, so that other work can stand between the two.
export const finishedNodes = (r, page) => r.roll && nodeList(r, "finished", ["Finished in ", typed(r.ref.id)], { level: 2, empty: "No node has finished." }, page);

export function otherRolls({ otherRolls: rolls, now }) {
  return rolls && h("section", { "data-key": "rolls", id: "rolls" },
    h("h2", null, "Other rolls"),
    h("ol.panel.rows", null, rolls.map(({ id, state, at }) =>
      h("li", { "data-key": id }, h("div.headline", null, link("request", id), badge(looks[state], state), h("span.facts", null, clock(at, now)))))));
}
