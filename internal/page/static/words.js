// This module formats numbers and times as the command line does.

export const number = (n) => (n ?? 0).toLocaleString("en");

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const enumWords = (value) => value.replace(/^(PHASE|CLASS|ON_DEADLINE)_/, "").replaceAll("_", " ").toLowerCase();

export function duration(ms) {
  const s = Math.max(Math.round(ms / 1000), 0);
  const pair = (large, unit, small, next) => `${large}${unit}${small ? small + next : ""}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return pair(Math.floor(s / 60), "m", s % 60, "s");
  return pair(Math.floor(s / 3600), "h", Math.floor(s / 60) % 60, "m");
}

// clock formats a time of day, with the date if that is not today.
export function clock(at, now) {
  const date = new Date(at);
  const time = date.toLocaleTimeString([], { hourCycle: "h23" });
  if (date.toDateString() === new Date(now).toDateString()) return time;
  return `${date.toLocaleDateString([], { weekday: "short", month: "short", day: "numeric" })} ${time}`;
}
