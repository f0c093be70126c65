// Building the page. Text only ever goes in as text.

export const byId = (id) => document.getElementById(id);

export function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Only if it differs, since a screen reader repeats whatever is written to a live region.
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// Not `disabled`, which would take the focus away.
export function enable(id, isEnabled) {
  byId(id).ariaDisabled = !isEnabled;
}

export function onPress(id, action) {
  byId(id).addEventListener("click", () => byId(id).ariaDisabled === "true" || action());
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
