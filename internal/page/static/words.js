// This module formats numbers and names as the command line does.

export const ms = Date.parse;

export const number = (n) => (n ?? 0).toLocaleString("en");

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const enumWords = (value) => value.replace(/^(ROLL_PHASE|ROLL_STATE|PHASE|CLASS|ON_DEADLINE|ROLE)_/, "").replaceAll("_", " ").toLowerCase();

export const allocWord = (cluster) => (cluster === "kubernetes" ? "pod" : "allocation");

export function duration(millis) {
  const s = Math.max(Math.round(millis / 1000), 0);
  const pair = (large, unit, small, next) => `${large}${unit}${small ? small + next : ""}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return pair(Math.floor(s / 60), "m", s % 60, "s");
  return pair(Math.floor(s / 3600), "h", Math.floor(s / 60) % 60, "m");
}
