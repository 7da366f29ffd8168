// This module puts a node's state into words.
import { currentStep, rollEnded, rollPhase } from "./steps.js";
import { clock } from "./time.js";
import { allocWord, count, duration, enumWords, ms } from "./words.js";

// summarize returns the look and the text of a row's badge, the facts beside it, and the notes below.
export function summarize(d, inRoll, page) {
  const open = d.drainId && !d.ending;
  if (open && !(inRoll && (rollEnded(d.roll) || rollPhase(d.roll) === "queued"))) return d.startedAt ? started(d, page) : queued(d, page);
  if (d.roll && (inRoll || !rollEnded(d.roll) || d.roll.holdsSlot || rollPhase(d.roll) === "failed")) return inItsRoll(d, page);
  return d.ending ? ended(d, page) : { look: d.state, state: d.state, notes: ["It has no drain"] };
}

const waitsFor = (d, reason) => d.blockers?.[0].reason === `BLOCK_REASON_${reason}`;

const needsAction = (d) => d.blockers?.some((b) => !b.waitingHelps);

export const isBlocked = (d) => needsAction(d) && !waitsFor(d, "PAUSED");

const forcedWords = (d) => (d.forcedAsAsked ? "forced as asked" : "forced at its deadline");

function started(d, { now, cluster }) {
  const total = (field) => (d.jobs ?? []).reduce((n, job) => n + (job[field] ?? 0), 0);
  const facts = `${total("allocsLeft")} of ${count(total("allocs"), allocWord(cluster))} gone · ${duration(now - ms(d.startedAt))} in · ${deadlineWords(d, now)}`;
  if (waitsFor(d, "PAUSED")) return { look: "paused", state: "paused", facts, notes: [] };
  if (needsAction(d)) return { look: "blocked", state: "blocked", facts, notes: [] };
  return { look: d.forced ? "forced" : "draining", state: enumWords(d.phase), facts, notes: [] };
}

function deadlineWords(d, now) {
  if (d.forced) return forcedWords(d);
  if (d.phase === "PHASE_SETTLING") return "nothing is left to stop";
  const due = d.forceAt ?? d.deadline;
  if (!due) return "no deadline";
  if (waitsFor(d, "PAUSED")) return "its deadline is paused";
  if (ms(due) < now) return "past its deadline";
  return `${d.forceAt || d.onDeadline === "ON_DEADLINE_FORCE" ? "will force" : "deadline"} in ${duration(ms(due) - now)}`;
}

function queued(d, { now }) {
  return { look: "queued", state: "queued", facts: startWords(d, now), notes: [] };
}

// startWords names a time only if the drain waits for one.
function startWords(d, now) {
  if (d.notBefore) return `not before ${clock(d.notBefore, now)}, in ${duration(ms(d.notBefore) - now)}`;
  if (needsAction(d)) return "when someone acts";
  return waitsFor(d, "QUEUED") || waitsFor(d, "LIMIT") ? "when a slot is free" : "";
}

function ended(d, { now, cluster }) {
  const { endedAt, message, forced = [], short = [], unconfirmed = [] } = d.ending;
  const [phase, alloc] = [enumWords(d.phase), allocWord(cluster)];
  return {
    ...endedBadge(d, phase),
    facts: `${duration(now - ms(endedAt))} ago`,
    notes: [
      phase !== "complete" && message,
      forced.length > 0 && `${count(forced.length, alloc)} forced`,
      unconfirmed.length > 0 && `${count(unconfirmed.length, alloc)} not seen to exit`,
      ...short.map((job) => `${job.job} had ${job.healthy ?? 0} of ${job.count} healthy${job.unjudged ? `, and ${job.unjudged} running whose health was still being checked` : ""}`),
      cordonWords(d),
      phase === "complete" && !d.revoked && !["drained", "deleted"].includes(d.state) && "not safe to switch off",
    ],
  };
}

// endedBadge is green only while the node is safe to switch off, which is what the state "drained" means.
function endedBadge(d, phase) {
  if (phase !== "complete") return { look: phase === "failed" ? "failed" : "cordoned", state: phase };
  if (d.awaitsStep) return isBlocked(d) ? { look: "blocked", state: "blocked" } : { look: "draining", state: `waiting for ${d.awaitsStep}` };
  if (d.forcedAsAsked || d.ending.forced) return { look: "forced", state: forcedWords(d) };
  return { look: d.state === "drained" ? "drained" : d.cordoned ? "cordoned" : "in service", state: phase };
}

function cordonWords({ restoring, revoked, cordoned, unavailable }) {
  if (restoring) return "going back into service";
  if (revoked && cordoned) return "since put back in service, and cordoned again";
  if (revoked) return `since put back in service${unavailable ? `, but it ${unavailable}` : ""}`;
  return cordoned ? "still cordoned" : "not cordoned";
}

function inItsRoll(d, { now, cluster }) {
  const [{ roll }, phase] = [d, rollPhase(d.roll)];
  if (phase === "queued") return { look: "queued", state: "queued", notes: [roll.message] };
  if (!rollEnded(roll)) {
    const limit = roll.waitUntil && `it fails in ${duration(ms(roll.waitUntil) - now)} if this lasts`;
    const look = isBlocked(d) ? "blocked" : "draining";
    // The message of a node that is rebooting says how its command has ended.
    const lastRun = phase !== "rebooting" && currentStep(roll)?.message;
    return { look, state: stepWords(roll), facts: `${duration(now - ms(roll.startedAt))} in`, notes: [roll.message, lastRun, limit] };
  }
  const took = roll.startedAt && `${count(roll.moved ?? 0, allocWord(cluster))} gone in ${duration(ms(roll.endedAt) - ms(roll.startedAt))}`;
  return {
    look: d.leftCordoned ? "left cordoned" : { done: roll.forced ? "forced" : "drained", failed: "failed" }[phase] ?? "cordoned",
    state: d.leftCordoned ? "done, left cordoned" : phase,
    facts: took || "",
    notes: [roll.message, roll.forced && `${count(roll.forced, allocWord(cluster))} ${forcedWords(d)}`, roll.holdsSlot && slotWords(roll)],
  };
}

const slotWords = ({ unavailable }) => (unavailable ? `it ${unavailable}, and keeps its slot until it is back in service or removed from the cluster` : "it has not been restored");

function stepWords(roll) {
  const [phase, step] = [rollPhase(roll), currentStep(roll)];
  if (phase === "rebooting") return "waiting for its restart";
  if (step?.state === "STEP_STATE_CLAIMED") return `running ${step.spec.name}`;
  return step?.state === "STEP_STATE_WAITING" || step?.state === "STEP_STATE_DUE" ? `${step.spec.name} is next` : phase;
}
