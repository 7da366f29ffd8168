// This module shows what a node or a roll waits for, and the commands that would end the wait. It says each thing once on a page.
import { h, typed } from "./dom.js";
import { href } from "./route.js";
import { localTimes } from "./time.js";
import { duration, ms } from "./words.js";
import { commandText, withFlags } from "./wrapping.js";

// Remedies are shown at once if waiting will not help, and otherwise after longWait.
const longWait = 30_000;

// firstOwners has, for each message, the name of the node or the roll that shows it. offered has the commands that are shown, each without its node.
const firstOwners = new Map();
const offered = new Set();

// resetBlockers has to be called before a page is put together.
export function resetBlockers() {
  firstOwners.clear();
  offered.clear();
}

// blockers takes the owner's name, and its node if it is a row. It shows the commands in kept even if the page has had them already,
// and with inFull everything.
export function blockers(list = [], owner, page) {
  return h("ul.blockers", { "data-key": "blockers" }, list.map((b) => blocker(b, owner, page)));
}

function blocker(b, { name, node, inFull, kept = [], brief }, page) {
  const repeats = ({ command }) => inFull || kept.includes(command);
  const [age, firstOwner] = [page.now - ms(b.since), firstOwners.get(b.message)];
  const paused = b.reason === "BLOCK_REASON_PAUSED";
  const attributes = { "data-key": `${b.reason} ${b.job} ${b.step} ${b.allocs?.[0].id}`, "data-needs-action": (!b.waitingHelps && !paused) || undefined };
  if (!firstOwner) firstOwners.set(b.message, name);
  // The page's warnings have the pauses of all drains, with their commands.
  if (paused && (firstOwner || page.warnings?.includes(b.message))) return null;
  if (firstOwner && !inFull && !b.waysOut?.some(repeats)) {
    return brief ? null : h("li", attributes, reasonCode(b), "It waits for the same as ", typed(firstOwner), ". ", node && remediesLink(b, node));
  }
  const due = !b.waitingHelps || age > longWait;
  return h("li", attributes,
    reasonCode(b), h("span.message", null, withFlags(localTimes(b.message, page))),
    node && h("span.since", null, ` (for ${duration(age)}${b.waitingHelps || paused ? "" : "; waiting will not help"}) `),
    due && remedies(b, node, repeats));
}

// reasonCode shows the name under which the runbook lists a blocker.
const reasonCode = (b) => b.reason && [h("small.reason", { title: "The reason's name in the runbook" }, b.reason.replace("BLOCK_REASON_", "").toLowerCase()), " "];

const remediesLink = (b, node) => b.waysOut && h("a", { href: href("node", node.name), "data-key": "link", "aria-label": `Remedies for ${node.name}` }, "Remedies");

function remedies(b, node, repeats) {
  const shape = ({ command }) => command.split(" ").filter((word) => word !== node?.name && word !== node?.id).join(" ");
  const all = b.waysOut ?? [];
  const fresh = all.filter((remedy) => repeats(remedy) || !offered.has(shape(remedy)));
  for (const remedy of all) offered.add(shape(remedy));
  return [
    fresh.length < all.length && node && remediesLink(b, node),
    // The key keeps an update from putting another command on a button that somebody is about to press.
    h("ul.remedies", { "data-key": "remedies" }, fresh.map(({ command, what }) =>
      h("li", { "data-key": command },
        h("button", { type: "button", "data-copy": command, "aria-label": `Copy the command ${command}` }, "Copy"),
        commandText(command),
        h("span.purpose", null, withFlags(`to ${what}`))))),
  ];
}
