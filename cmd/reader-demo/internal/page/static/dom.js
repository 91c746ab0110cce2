export const sides = ["everwarm", "aside"];
export const sideNames = { everwarm: "everwarm", aside: "cache-aside" };

// request gives up after a while, since a suspended demo accepts connections and never answers.
export const request = (url, options) => fetch(url, { ...options, signal: AbortSignal.timeout(3000) });

// setText leaves an unchanged text alone, since a screen reader repeats each assignment.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function group(tag, className, ...children) {
  const parent = element(tag, "", className);
  parent.append(...children);
  return parent;
}

export function bar(share, className = "") {
  const filled = element("div", "", `bar ${className}`);
  filled.style.setProperty("--share", `${100 * share}%`);
  return filled;
}

export function fromTemplate(id, parent) {
  const copy = document.getElementById(id).content.firstElementChild.cloneNode(true);
  return document.querySelector(parent).appendChild(copy);
}

export const count = (n) => n.toLocaleString("en");

export function duration(exact) {
  const ms = Number(exact.toPrecision(2));
  if (ms === 0) return "0";
  const [value, unit] = ms < 1 ? [ms * 1000, "µs"] : ms < 1000 ? [ms, "ms"] : [ms / 1000, "s"];
  return `${Number(value.toPrecision(2))} ${unit}`;
}
