// Make elements, and update the page in place. Strings only ever become text nodes, so no value can be markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "line", "text", "circle"]);
const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave", "onkeydown", "onblur"];

/** h("td.number", {title: "..."}, children...). Children and attributes that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...rest.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false && value !== "";

/** Make `parent` hold `children`, keeping what can be kept: focus, selection and scrolling survive an update. */
export function update(parent, children) {
  const wanted = children.flat(Infinity).filter(isShown);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (!keys.has(keyOf(old))) old.remove();
  wanted.forEach((fresh, position) => {
    const isAhead =
      fresh.dataset?.key && [...parent.childNodes].slice(position).some((it) => keyOf(it) === keyOf(fresh));
    while (isAhead && keyOf(parent.childNodes[position]) !== keyOf(fresh)) {
      parent.childNodes[position].remove();
    }
    const old = parent.childNodes[position];
    if (old && keyOf(old) === keyOf(fresh)) mend(old, fresh);
    else parent.insertBefore(fresh, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function mend(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // Whether details are open is the reader's choice.
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of EVENTS) old[name] = fresh[name];
  if (old.nodeName === "INPUT") {
    old.checked = fresh.checked;
    if (old !== document.activeElement) old.value = fresh.value;
  }
  update(old, [...fresh.childNodes]);
}
