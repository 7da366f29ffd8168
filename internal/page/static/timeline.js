// This module shows what has happened to a node, in order.
import { asker } from "./asker.js";
import { h } from "./dom.js";
import { link } from "./route.js";
import { clock } from "./time.js";
import { enumWords, ms } from "./words.js";

export const requestsOf = (d) => d.ending?.requests ?? d.requests ?? [];

export function timeline(d, { now }) {
  const moments = [
    ...requestsOf(d).map((r, i) => ({ at: r.at ?? d.requestedAt, what: [i > 0 ? "joined" : "requested", asker(r), ", in request ", link("request", r.id)] })),
    ...(d.timeline ?? []),
    ...(d.roll?.steps ?? []).map((step) => ({ at: step.endedAt, what: `${step.spec.name}: ${step.state === "STEP_STATE_DONE" ? "done" : "failed"}` })),
    d.roll && { at: d.roll.endedAt, what: `the roll has ended on the node: ${enumWords(d.roll.phase)}` },
  ];
  return h("ol.timeline", { "data-key": "timeline", "aria-label": "Timeline" },
    moments.filter((moment) => moment?.at).sort((a, b) => ms(a.at) - ms(b.at)).map(({ at, what }) =>
      h("li", null, h("time", { datetime: at }, clock(at, now)), h("span", null, what))));
}
