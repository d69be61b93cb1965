// Every element is made here. Strings become text nodes, so no name can be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Leaves content that has not changed alone, so that a selection in it survives. */
export function show(id, ...children) {
  const place = document.getElementById(id);
  const fresh = fill(place.cloneNode(), {}, children);
  if (!fresh.isEqualNode(place)) place.replaceChildren(...fresh.childNodes);
}

export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

export const nothing = (text) => html("p", { class: "nothing" }, text);

export function table(heads, rows) {
  const row = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, {}, cell ?? "–")),
    );
  return html(
    "table",
    {},
    html("thead", {}, row("th", heads)),
    html(
      "tbody",
      {},
      rows.map((cells) => row("td", cells)),
    ),
  );
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const whole = (number) => (number === null ? "?" : WHOLE.format(number));
export const short = (number) =>
  number === null ? "?" : SHORT.format(number >= 10 ? Math.round(number) : number);
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Null if any part is unknown. */
export const sum = (numbers) =>
  numbers.includes(null) ? null : numbers.reduce((a, b) => a + b, 0);

export function age(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (minutes === 0) return `${seconds}s`;
  if (hours === 0) return `${minutes}m ${seconds % 60}s`;
  return hours < 24 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}
