// This module says who has sent a request and why, with each text as it was typed.
import { h, typed } from "./dom.js";
import { enumWords } from "./words.js";

// asker returns the words that follow "requested". Only the login is verified, so it has a look that no typed text can have.
export function asker({ requestedBy, caller, message, meta = {} }) {
  return [
    requestedBy && [" by ", typed(requestedBy)],
    caller && [" ", h("strong.login", null, `login: ${enumWords(caller.role)}`, caller.name && [" ", typed(caller.name)])],
    message && [": “", typed(message), "”"],
    Object.keys(meta).sort().map((key) => [" ", h("span.meta", null, typed(key), "=", typed(meta[key]))]),
  ];
}
