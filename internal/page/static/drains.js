// This module shows the started, queued and ended drains.
import { h } from "./dom.js";
import { badge } from "./fleet.js";
import { clock, count, duration, enumWords, number } from "./words.js";

const ms = Date.parse;
// A drain's list of jobs starts collapsed if it is longer than maxExpandedJobs.
const maxExpandedJobs = 8;

function section(key, title, listing, empty, body) {
  const more = listing.total - listing.drains.length;
  return h("section", { "data-key": key, id: key },
    h("h2", null, `${title} `, h("small", null, number(listing.total))),
    listing.total === 0 ? h("p.empty", null, empty) : body,
    more > 0 && h("p.empty", null, `And ${number(more)} more. Find one by its node's name.`));
}

const needsAction = (drain) => (drain.blockers ?? []).some((b) => !b.waitingHelps);

export function started(listing, now) {
  const drains = listing.drains.toSorted((a, b) => needsAction(b) - needsAction(a));
  return section("started", "Under way", listing, "No drain is under way.", h("div.cards", null, drains.map((d) => card(d, now))));
}

function deadlineWords(d, now) {
  if (d.forced) return "forced";
  if (d.phase === "PHASE_SETTLING") return "nothing is left to stop";
  if (!d.deadline) return "no deadline";
  if (d.blockers?.[0].reason === "BLOCK_REASON_PAUSED") return "its deadline is paused";
  return ms(d.deadline) < now ? "past its deadline" : `will ${enumWords(d.onDeadline)} in ${duration(ms(d.deadline) - now)}`;
}

const loginWords = (caller) => [caller.role.replace("ROLE_", "").toLowerCase(), caller.name].filter(Boolean).join(" ");

function card(d, now) {
  const jobs = d.jobs ?? [];
  const total = (field) => jobs.reduce((n, job) => n + (job[field] ?? 0), 0);
  const asked = d.requests[0];
  const who = [asked.requestedBy && `Asked by ${asked.requestedBy}`, asked.message && `“${asked.message}”`].filter(Boolean).join(": ");
  return h("article.panel", { "data-key": d.drainId, "data-blocked": needsAction(d) || undefined },
    h("div.headline", null,
      h("h3", null, d.node.name),
      needsAction(d) ? badge("blocked") : badge("draining", enumWords(d.phase)),
      h("span.facts", null, `${total("allocsLeft")} of ${count(total("allocs"), "alloc")} gone · ${duration(now - ms(d.startedAt))} in · ${deadlineWords(d, now)}`)),
    h("p.who", null, asked.caller && h("strong", null, `Login: ${loginWords(asked.caller)}. `), who),
    blockers(d, now),
    h("ul.warnings", null, (d.warnings ?? []).map((warning) => h("li", null, `Warning: ${warning}`))),
    jobs.length > 0 && h("details", { "data-key": "jobs", open: jobs.length <= maxExpandedJobs ? "" : undefined },
      h("summary", null, count(jobs.length, "job")), jobTable(d, now)),
    timeline(d, now));
}

function blockers(d, now) {
  return h("ul.blockers", null, (d.blockers ?? []).map((b) => {
    const age = now - ms(b.since);
    return h("li", { "data-needs-action": !b.waitingHelps || undefined },
      b.message, h("span.since", null, ` (for ${duration(age)}${b.waitingHelps ? "" : "; waiting will not help"})`),
      // Remedies are shown at once if waiting will not help, and otherwise only after a long wait.
      (!b.waitingHelps || age > 30_000) && h("ul.remedies", null, (b.waysOut ?? []).map((remedy) =>
        h("li", null,
          h("code", null, remedy.command),
          h("button", { type: "button", "data-copy": remedy.command, "aria-label": `Copy the command to ${remedy.what}` }, "Copy"),
          h("span", null, `to ${remedy.what}`)))));
  }));
}

function jobTable(d, now) {
  const [from, span] = [ms(d.startedAt), Math.max(now - ms(d.startedAt), 1)];
  const at = (time) => `${Math.min(Math.max((100 * ((time ? ms(time) : now) - from)) / span, 0), 100)}%`;
  const track = (a) => {
    const state = a.leftAt ? `gone after ${duration(ms(a.leftAt) - from)}` : a.movedAt ? "stopping" : "running";
    return h("li", null,
      h("span.alloc", { title: a.alloc.id }, a.alloc.name),
      h("span.track", { "aria-hidden": "true" },
        h("span.ran", { style: { width: at(a.movedAt ?? a.leftAt) } }),
        a.movedAt && h("span.stopping", { style: { left: at(a.movedAt), right: `calc(100% - ${at(a.leftAt)})` } })),
      h("span.state", null, a.forced ? `forced; ${state}` : state));
  };
  const column = (...content) => h("th", { scope: "col" }, content);
  const key = (look, meaning) => h("span.key", { "aria-hidden": "true" }, h(`span.${look}`), meaning);
  const allocsOf = Object.groupBy(d.allocs ?? [], (a) => a.alloc.job);
  return h("table.jobs", null,
    h("thead", null, h("tr", null, column("Job"), column("Healthy copies"), column("Allocs on this node, over time", key("ran", "running"), key("stopping", "stopping")))),
    h("tbody", null, d.jobs.map((job) =>
      h("tr", null,
        h("th", { scope: "row" }, h("span", null, job.job)),
        h("td", null, job.class !== "CLASS_SERVICE" ? h("span.since", null, enumWords(job.class)) : job.count ? health(job) : h("span.since", null, "not replaced")),
        h("td.wide", null, h("ul.allocs", null, (allocsOf[job.job] ?? []).toSorted((a, b) => a.alloc.name.localeCompare(b.alloc.name)).map(track)))))));
}

// health draws the number of healthy copies, with a mark at the minimum that the budget requires.
function health({ healthy = 0, count: wanted = 0, floor = 0, budget }) {
  const share = (n) => `${(100 * n) / Math.max(wanted, healthy, 1)}%`;
  return h("div.health", null,
    h("span.meter", { "aria-hidden": "true" },
      h("span.filled", { style: { width: share(healthy) } }),
      floor <= Math.max(wanted, healthy) && h("span.floor", { style: { left: share(floor) } })),
    h("span", null, `${healthy} of ${wanted}`, h("span.since", null, budget ? `; ${budget} keeps ${floor}` : `; keeps ${floor}`)));
}

function timeline(d, now) {
  return h("details", { "data-key": "timeline" },
    h("summary", null, "Timeline"),
    h("ol.timeline", null, (d.timeline ?? []).map((moment) => h("li", null, h("time", null, clock(moment.at, now)), h("span", null, moment.what)))));
}

export function queue(listing, now) {
  const start = (d) => {
    if (!d.expectedStart) return "when someone acts";
    return ms(d.expectedStart) < now + 1000 ? "when a slot is free" : `${clock(d.expectedStart, now)}, in ${duration(ms(d.expectedStart) - now)}`;
  };
  const rows = listing.drains.map((d, i) => {
    const same = i > 0 && d.blockers[0].message === listing.drains[i - 1].blockers[0].message;
    return h("li", { "data-key": d.drainId },
      h("div.headline", null, h("h3", null, d.node.name), h("span.facts", null, start(d))), !same && blockers(d, now));
  });
  return section("queue", "Queue", listing, "No node is waiting.", h("ol.panel.rows", null, rows));
}

export function ended(listing, now) {
  const states = { PHASE_COMPLETE: "drained", PHASE_FAILED: "failed", PHASE_CANCELLED: "cordoned" };
  const rows = listing.drains.map((d) => {
    const { endedAt, message, forced = [], short = [], unconfirmed = [] } = d.ending;
    const notes = [
      d.phase !== "PHASE_COMPLETE" && message,
      forced.length > 0 && `${count(forced.length, "alloc")} forced`,
      unconfirmed.length > 0 && `${count(unconfirmed.length, "alloc")} not seen to exit`,
      ...short.map((job) => `${job.job} had ${job.healthy ?? 0} of ${job.count} healthy`),
      d.revoked ? "since put back in service" : d.cordoned ? "still cordoned" : "not cordoned",
    ];
    return h("li", { "data-key": d.drainId },
      h("div.headline", null,
        h("h3", null, d.node.name), badge(states[d.phase], enumWords(d.phase)), h("span.facts", null, `${duration(now - ms(endedAt))} ago`)),
      h("p.who", null, notes.filter(Boolean).join("; ")), blockers(d, now), timeline(d, now));
  });
  return section("ended", "Ended", listing, "No drain has ended.", h("ol.panel.rows", null, rows));
}
