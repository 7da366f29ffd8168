// This module shows the jobs of a drain: their healthy copies, and when each alloc was stopped.
import { h, typed } from "./dom.js";
import { allocWord, duration, enumWords, ms } from "./words.js";

export function jobTable(d, { now, cluster }) {
  const [from, span] = [ms(d.startedAt), Math.max(now - ms(d.startedAt), 1)];
  const at = (time) => `${Math.min(Math.max((100 * ((time ? ms(time) : now) - from)) / span, 0), 100)}%`;
  const track = (a) => {
    const state = a.leftAt ? `gone after ${duration(ms(a.leftAt) - from)}` : a.movedAt ? "stopping" : "running";
    return h("li", null,
      h("bdi.alloc", { title: a.alloc.id }, a.alloc.name),
      h("span.track", { "aria-hidden": "true" },
        h("span.ran", { style: { width: at(a.movedAt ?? a.leftAt) } }),
        a.movedAt && h("span.stopping", { style: { left: at(a.movedAt), right: `calc(100% - ${at(a.leftAt)})` } })),
      h("span.state", null, a.forced ? `forced; ${state}` : state));
  };
  const column = (...content) => h("th", { scope: "col" }, content);
  const key = (look, meaning) => h("span.key", { "aria-hidden": "true" }, h(`span.${look}`), meaning);
  const allocsOf = (job) => (d.allocs ?? []).filter((a) => a.alloc.job === job.job);
  return h("table.jobs", { "data-key": "jobs" },
    h("thead", null, h("tr", null, column(cluster === "kubernetes" ? "Workload" : "Job"), column("Healthy copies"), column(`Each ${allocWord(cluster)} on this node, over time`, key("ran", "running"), key("stopping", "stopping")))),
    h("tbody", null, d.jobs.map((job) =>
      h("tr", null,
        h("th", { scope: "row" }, typed(job.job)),
        h("td", null, job.class !== "CLASS_SERVICE" ? h("span.since", null, enumWords(job.class)) : job.count ? health(job) : h("span.since", null, "not replaced")),
        h("td.wide", null, h("ul.allocs", null, allocsOf(job).sort((a, b) => a.alloc.name.localeCompare(b.alloc.name)).map(track)))))));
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
