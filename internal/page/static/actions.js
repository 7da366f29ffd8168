// This module makes the buttons that pause, resume, cancel and restore. Each has the whole of its request, which confirm.js sends.
import { h } from "./dom.js";
import { rollEnded } from "./steps.js";

// button takes the text of the button, and of the question that confirms it. The key keeps an update from giving a button another request.
// A button for a node also takes the ids of the drain and the cordon that it would end, so that it becomes another button when those change.
function button(page, label, what, route, body, consequence, ids) {
  const action = JSON.stringify({ label, what, route, body, consequence });
  const key = JSON.stringify({ route, body, ids });
  return !page.readOnly && h("button", { type: "button", "data-key": key, "data-action": action, "aria-label": what }, label);
}

const resumeButtons = (page, names, label, what, body) => names.map((name) =>
  button(page, name ? `Lift “${name}”` : label, name ? `Lift the pause “${name}” of ${what}` : `Resume ${what}`, "resume", { ...body, name },
    "Work goes on, unless another pause holds it."));

const pausing = "No node starts and nothing is moved until you resume. Commands that are running finish.";

export function fleetActions(page) {
  const names = page.pauses ?? [];
  return [
    !names.includes("") && button(page, "Pause all", "Pause all drains and rolls", "pause", {}, pausing),
    resumeButtons(page, names, "Resume all", "all drains and rolls", {}),
  ];
}

export function requestActions({ ref, roll, byAgents, open, halted, pauses = [], failed }, page) {
  const [what, body] = [`the ${roll ? "roll" : "request"} ${ref.id}`, { requestId: ref.id }];
  const running = open && !roll?.endedAt;
  const runAgain = roll && !roll.runner && !byAgents ? " Its 'ebb roll' command has ended, so run that again with the same --id." : "";
  return h("div.actions", { "data-key": "actions" },
    running && !pauses.includes("") && !halted && button(page, "Pause", `Pause ${what}`, "pause", body, pausing),
    resumeButtons(page, pauses, "Resume", what, body),
    halted && !pauses.includes("") && button(page, "Resume", `Resume ${what}`, "resume", body,
      `It goes on with its other nodes. A failed node keeps its slot until it is back in service or removed.${runAgain}`),
    open && failed.total > 0 && button(page, "Retry failed", `Try the failed nodes of ${what} again`, "resume", { ...body, retryFailed: true },
      `Each goes on from the step at which it failed.${runAgain}`),
    open && button(page, "Cancel", `Cancel ${what}`, "cancel", body,
      `No other node starts, and draining nodes go back into service.${roll ? " A node that its commands have begun to work on stays cordoned." : ""} This cannot be undone.`));
}

export function cancelNode({ node, drainId, ending, roll }, page) {
  const open = (drainId && !ending) || (roll && !rollEnded(roll));
  return open && button(page, "Cancel", `Cancel the work on ${node.name}`, "cancel", { nodes: [node.id] },
    "Its drain and its part in any roll end. It goes back into service, unless a roll's commands have begun to work on it.", [drainId]);
}

export function restoreNode({ node, drainId, cordon, restorable }, page) {
  return restorable && button(page, "Restore", `Restore ${node.name}`, "restore", { nodes: [node.id] },
    "ebb lifts its cordon, so that it takes work again as it is.", [drainId, cordon?.id]);
}
