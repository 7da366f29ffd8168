// This module keeps a line from breaking inside a flag or another word of a command. A browser would break it after any hyphen.
import { h } from "./dom.js";

// keepWhole takes a pattern with one group, and puts each match in an element of its own.
const keepWhole = (text, pattern, tag) => text.split(pattern).map((part, i) => (i % 2 ? h(tag, null, part) : part));

// commandText breaks a word only if it is longer than a whole line.
export const commandText = (command) => h("code", null, keepWhole(command, /(\S+)/, "span.word"));

// withFlags returns the parts of a sentence that may name flags. The pattern is bounded, so that a match fits on a phone.
export const withFlags = (sentence) => keepWhole(sentence, /(--[a-z][a-z-]{0,27})/, "span.flag");
