// Building elements. A string only ever becomes a text node or the value of an attribute.

/** @typedef {Node | string | null | false} Child */

/** @param {Child[]} children */
const present = (children) => children.filter((child) => child !== null && child !== false);

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function fill(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes or only the class
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  return fill(document.createElement(tag), all, children);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Gives `parent` these children, and keeps the nodes that have not changed, so that a refresh takes
 * away neither the focus, nor a selection, nor a click that has begun.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const wanted = present(children).map((it) => (typeof it === "string" ? new Text(it) : it));
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) show(old, ...node.childNodes);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {string} label
 * @param {string} object what it acts on, by which {@link show} tells buttons apart
 * @param {() => Promise<void>} act
 */
export function button(label, object, act) {
  const element = h("button", { type: "button", "aria-label": `${label} ${object}` }, label);
  element.addEventListener("click", async () => {
    element.disabled = true;
    await act();
    element.disabled = false;
  });
  return element;
}

/** @param {string} word a state, or a kind of event */
export const badge = (word) => h("span", `badge ${word}`, word);

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => h("section", "card", h("h2", {}, title), ...children);

/**
 * What stands where there is nothing to show.
 * @param {string} title
 * @param {Child[]} children
 */
export const blank = (title, ...children) => h("div", "blank", h("h3", {}, title), ...children);

/** What stands there until the first answer. The style sheet words it. */
export const awaited = () => h("div", "blank awaited");

/**
 * @param {[heading: string, style: string][]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const head = h("tr", {}, ...columns.map(([heading, style]) => h("th", style, heading)));
  const body = rows.map((cells) =>
    h("tr", {}, ...cells.map((cell, index) => h("td", columns[index]?.[1] ?? "", cell))),
  );
  return h("div", "scroll", h("table", {}, h("thead", {}, head), h("tbody", {}, ...body)));
}

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow", numeric: "auto" });

/** @param {number} seconds from now */
export function relative(seconds) {
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  return RELATIVE.format(Math.trunc(seconds / size), unit);
}

/**
 * @param {string} at
 * @param {string} [text] by default, how long ago
 */
export function time(at, text = relative((Date.parse(at) - Date.now()) / 1000)) {
  return h("time", { datetime: at, title: at }, text);
}
