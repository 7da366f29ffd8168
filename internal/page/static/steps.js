// This module shows how far a roll has come on one node.
import { h } from "./dom.js";
import { enumWords } from "./words.js";

export const rollPhase = (roll) => enumWords(roll.phase);

export const rollEnded = (roll) => ["done", "skipped", "failed", "cancelled"].includes(rollPhase(roll));

export const currentStep = (roll) => roll.steps?.find((step) => step.state !== "STEP_STATE_DONE");

// steps lists the node's steps, with its drain and its restore among them. It returns nothing unless the node is under way or has failed.
export function steps(roll) {
  const failed = rollPhase(roll) === "failed";
  if (rollPhase(roll) === "queued" || (rollEnded(roll) && !failed)) return null;
  const own = (beforeDrain) => (roll.steps ?? [])
    .filter((step) => (step.spec.point === "STEP_POINT_START") === beforeDrain)
    .map((step) => ({ name: step.spec.name, done: step.state === "STEP_STATE_DONE" }));
  const drained = !["starting", "draining"].includes(enumWords(roll.failedIn ?? roll.phase));
  const all = [...own(true), { name: "drain", done: drained }, ...own(false), { name: "restore", done: false }];
  const current = all.findIndex((step) => !step.done);
  const item = ({ name, done }, i) => {
    const state = i === current ? (failed ? "failed" : "now") : done ? "done" : "to come";
    return h("li", { "data-step": state, "aria-current": i === current ? "step" : undefined }, name, h("span.unseen", null, ` (${state})`));
  };
  const output = failed && currentStep(roll)?.output;
  return h("div", { "data-key": "steps" },
    h("ol.steps", { "aria-label": "Steps" }, all.map(item)),
    output && h("pre", { tabindex: 0, role: "group", "aria-label": "The end of the step's output" }, output));
}
