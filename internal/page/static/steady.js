// This module keeps what a person is reading or pointing at in its place while the page updates.
import { pressedButton } from "./confirm.js";

// maxKept is the server's limit on the rows that a query may name.
const maxKept = 8;
// A pointer that has not moved for pointerRest no longer holds anything, so that a forgotten mouse does not stop the page.
const pointerRest = 10_000;

let pointer = { at: -Infinity };
addEventListener("pointermove", ({ pointerType, clientX: x, clientY: y }) => {
  if (pointerType !== "touch") pointer = { x, y, at: performance.now() };
});
document.documentElement.addEventListener("pointerleave", () => (pointer = { at: -Infinity }));

const pointedAt = () => (performance.now() - pointer.at < pointerRest ? document.elementFromPoint(pointer.x, pointer.y) : null);

export const pointsAtCommand = () => Boolean(pointedAt()?.closest(".remedies"));

// rowsInUse returns the rows that have the focus or the pointer, are open, or are the subject of the dialog.
function rowsInUse() {
  const parts = [pressedButton(), document.activeElement, pointedAt(), ...document.querySelectorAll("main details[open]")];
  return [...new Set(parts.map((part) => part?.closest(".row")).filter(Boolean))].slice(0, maxKept);
}

export const keptKeys = () => rowsInUse().map((row) => row.dataset.key);

// These are by a row's key. places has the list, the index and the commands of each row in use.
// latest has the data of the rows that the server was asked to keep. drawn has that of the other rows on the page, for one that has just come into use.
let places = new Map();
let drawn = new Map();
let latest = new Map();

// commandsInUse returns the commands that a row has to go on showing.
export const commandsInUse = (row) => places.get(row.key)?.commands ?? [];

// arrange returns the rows for a list. A row in use stays where it is, with its latest data, even if it now belongs in another list or in none.
// It goes when the server no longer has it.
export function arrange(list, rows) {
  const arranged = rows.filter((row) => !places.has(row.key));
  for (const [key, place] of [...places].sort(([, a], [, b]) => a.index - b.index)) {
    const row = rows.find((listed) => listed.key === key) ?? latest.get(key) ?? drawn.get(key);
    if (row && place.list === list) arranged.splice(place.index, 0, row);
  }
  for (const row of arranged) drawn.set(row.key, row);
  return arranged;
}

// updateSteadily calls update, and then restores the focus and the position on the screen of the row that is most in use.
export function updateSteadily(page, update) {
  const rows = rowsInUse();
  places = new Map(rows.map((row) => [row.dataset.key, placeOf(row)]));
  drawn = new Map([...drawn].filter(([key]) => !page?.askedToKeep.includes(key) && document.querySelector(`.row[data-key="${CSS.escape(key)}"]`)));
  latest = new Map((page?.kept?.drains ?? []).map((row) => [row.key, row]));
  // At the top of the page, new content pushes the rest down, so that it is seen.
  const anchor = pointsAtCommand() ? pointedAt() : scrollY > 0 && rows.find(onScreen);
  const [top, focusable] = [anchor && topOf(anchor), focusableFrom(document.activeElement)];
  update();
  // An element loses the focus when it is moved. If it is gone, the nearest part around it takes the focus.
  if (document.activeElement === document.body) focusable.find((element) => element.isConnected)?.focus({ preventScroll: true });
  if (anchor?.isConnected) scrollBy(0, topOf(anchor) - top);
}

function placeOf(row) {
  const commands = [...row.querySelectorAll("[data-copy]")].map((button) => button.dataset.copy);
  return { list: row.parentNode.dataset.list, index: [...row.parentNode.children].indexOf(row), commands };
}

const topOf = (element) => element.getBoundingClientRect().top;

const onScreen = (element) => topOf(element) < innerHeight && element.getBoundingClientRect().bottom > 0;

function focusableFrom(element) {
  return element && element !== document.body ? [element, ...focusableFrom(element.parentElement.closest("[tabindex]"))] : [];
}
