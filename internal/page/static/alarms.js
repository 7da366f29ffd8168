// This module shows what needs a person now. It is the same in every view, and stays on the screen when the page is scrolled.
import { h, typed } from "./dom.js";
import { link } from "./route.js";
import { count, ms, number } from "./words.js";
import { withFlags } from "./wrapping.js";

// A roll's process may be away for awayLimit without an alarm, which is enough to start it again or to mend its connection.
const awayLimit = 60_000;

const longUnattended = ({ unattended = [], now }) => unattended.filter(({ since }) => now - ms(since) >= awayLimit);

export function alarms(page) {
  const { stoppedRolls = [], overdue = [], overdueTotal } = page;
  const more = overdueTotal - overdue.length;
  const names = overdue.map(({ node }, i) => [i > 0 && ", ", link("node", node.name)]);
  return [
    stoppedRolls.map(({ id, ended, cause }) =>
      h("p.alarm", { "data-key": `roll ${id}` },
        "The roll ", link("request", id), ended ? " has failed, and has left nodes out of service" : " has halted, and starts no other node",
        cause && [": ", typed(cause)], ".")),
    longUnattended(page).map(({ id, outOfService }) =>
      h("p.alarm", { "data-key": `unattended ${id}` },
        "The roll ", link("request", id), " has lost its 'ebb roll' command", outOfService > 0 && `, with ${count(outOfService, "node")} out of service`,
        withFlags(". Run that again with the same --id, or cancel the roll."))),
    overdueTotal > 0 && h("p.alarm", { "data-key": "overdue" },
      `${count(overdueTotal, "node")} did not return in time: `, names, more > 0 && ` and ${number(more)} more`, "."),
  ];
}

// title returns the title of the tab, which says what is most urgent.
export function title(page) {
  const { stoppedRolls = [], overdueTotal, zones, requests = [], stale, view } = page;
  const blocked = Object.values(zones).reduce((n, zone) => n + (zone.blocked ?? 0), 0);
  const roll = requests[0]?.roll;
  return [
    stoppedRolls.length > 0 && `⚠ Roll ${stoppedRolls[0].ended ? "failed" : "halted"}`,
    longUnattended(page).length > 0 && "⚠ Roll lost its command",
    overdueTotal > 0 && `⚠ ${count(overdueTotal, "node")} did not return`,
    stale && "Not live",
    blocked > 0 && `${number(blocked)} blocked`,
    roll && !roll.endedAt && `${number(roll.done)} of ${number(roll.total)} done`,
    view.name,
    "ebb",
  ].filter(Boolean).join(" · ");
}
