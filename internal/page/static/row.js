// This module shows one node, with its drain and its part in a roll.
import { cancelNode, restoreNode } from "./actions.js";
import { asker } from "./asker.js";
import { badge } from "./badge.js";
import { blockers } from "./blockers.js";
import { h, typed } from "./dom.js";
import { jobTable } from "./jobs.js";
import { href, link } from "./route.js";
import { commandsInUse } from "./steady.js";
import { steps } from "./steps.js";
import { summarize } from "./summary.js";
import { localTimes } from "./time.js";
import { requestsOf, timeline } from "./timeline.js";
import { withFlags } from "./wrapping.js";

// A drain with more jobs than maxShownJobs has them under its details.
const maxShownJobs = 8;

const absence = (d) => (d.down && "the node is down") || (d.state === "deleted" && "the node has left the cluster");

// row takes these options: brief leaves out all but the node's state and what it waits for, open opens the details,
// withJobs shows the jobs outside them, and inRoll says that the roll is named above the row.
export function row(d, { level, brief, open, withJobs, inRoll }, page) {
  const { look, state, facts, notes } = summarize(d, inRoll, page);
  const jobs = d.jobs && d.startedAt && jobTable(d, page);
  const jobsOutside = withJobs && d.jobs?.length <= maxShownJobs;
  const [first] = requestsOf(d);
  return h("li.row", { "data-key": d.key, tabindex: -1, "data-needs-action": look === "blocked" || look === "failed" || undefined },
    h("div.headline", { "data-key": "headline" }, h(`h${level}`, null, link("node", d.node.name)), badge(look, state), h("span.facts", null, facts)),
    d.roll && steps(d.roll),
    h("p.notes", { "data-key": "notes" }, [...notes, absence(d)].filter(Boolean).map((note, i) => [i > 0 && "; ", typed(withFlags(localTimes(note, page)))])),
    !inRoll && !brief && h("p.who", { "data-key": "who" },
      d.roll ? ["In the roll ", link("request", d.roll.requestId)] : first && ["Requested", asker(first), " in ", link("request", first.id)]),
    d.cordon && !brief && h("p.who", { "data-key": "cordon" }, "Cordon requested", asker(d.cordon)),
    blockers(d.blockers, { name: d.node.name, node: d.node, inFull: open, kept: commandsInUse(d), brief }, page),
    h("ul.cautions", { "data-key": "cautions" }, !brief && (d.warnings ?? []).map((warning) => h("li", null, withFlags(`Warning: ${warning}`)))),
    jobsOutside && jobs,
    h("div.actions", { "data-key": "actions" }, restoreNode(d, page), (open || look === "blocked") && cancelNode(d, page)),
    !brief && (d.drainId || d.roll?.steps) && h("details", { "data-key": "details", open: open ? "" : undefined },
      h("summary", { "aria-label": `Details of ${d.node.name}` }, "Details"),
      timeline(d, page), !jobsOutside && jobs,
      h("div.actions", { "data-key": "more" },
        d.drainId && h("a", { href: href("drain", d.drainId), "data-key": d.drainId }, "Link to this drain"), !open && look !== "blocked" && cancelNode(d, page))));
}
