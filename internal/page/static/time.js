// This module shows every time of day in the browser's time zone.

export const zoneName = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

// clock formats a time of day, with the date if that is not today.
export function clock(at, now) {
  const date = new Date(at);
  const time = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date(now).toDateString()) return time;
  return `${date.toLocaleDateString("en-GB", { weekday: "short", month: "short", day: "numeric" })} ${time}`;
}

// timeInText matches a time in one of the coordinator's sentences, such as "Mon 2026-01-05 02:00:00 CET".
const timeInText = /\b[A-Z][a-z]{2} (\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) ([A-Za-z]+|[+-]\d+)/g;

// localTimes rewrites the times in such a sentence. A time in an unknown zone stays as it is, with the name of its zone.
export function localTimes(sentence, { now, offsets = {} }) {
  return sentence.replace(timeInText, (text, day, time, zone) =>
    Object.hasOwn(offsets, zone) ? clock(Date.parse(`${day}T${time}Z`) - 1000 * offsets[zone], now) : text);
}
