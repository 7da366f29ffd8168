// This module says for a few seconds what a press of a button has done.
import { fill } from "./dom.js";

const shownFor = 6000;
let timer;

export function announce(...words) {
  const outcome = document.getElementById("outcome");
  fill(outcome, words);
  clearTimeout(timer);
  timer = setTimeout(() => fill(outcome), shownFor);
}
