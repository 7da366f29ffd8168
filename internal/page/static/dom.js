// Only this module creates and updates elements. It puts text only in text nodes, so no name is parsed as markup.

// h makes an element. Children may be nested in arrays, and those that are false, empty or missing are left out.
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key === "style") Object.assign(element.style, value);
    else if (value !== undefined) element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// typed shows text that somebody has typed. Its direction does not affect the text around it.
export const typed = (text) => h("bdi", null, text);

// fill is sync for children in the form that h takes.
export const fill = (parent, ...children) => sync(parent, [...h("div", null, children).childNodes]);

// sync gives parent these children with as few changes as it can. That preserves the focus, the selection and open details.
// An element with a data-key is only ever updated from one with the same key.
function sync(parent, wanted) {
  const keyOf = (node) => node.dataset?.key;
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  const keys = new Set(wanted.map(keyOf));
  for (const [key, node] of keyed) if (!keys.has(key)) node.remove();
  wanted.forEach((fresh, i) => {
    const here = parent.childNodes[i];
    const alike = here && !keyOf(here) && here.nodeName === fresh.nodeName;
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : alike && here;
    // If two children have one key, the second is made anew.
    keyed.delete(keyOf(fresh));
    if (old) update(old, fresh);
    if (!old || old !== here) parent.insertBefore(old || fresh, here ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  sync(old, [...fresh.childNodes]);
}
