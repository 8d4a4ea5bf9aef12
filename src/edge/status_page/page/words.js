// Elements, words and numbers. Whatever the server or a model says reaches the page as a text node,
// never as markup.

const DASH = "–";

const $ = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function button(label, onclick) {
  return Object.assign(element("button", "", label), { type: "button", onclick });
}

// These two touch the page only on a change, so that focus and selection last.

function showText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const shownItems = new WeakMap();

function showList(list, items, render) {
  const shown = new Map([...list.children].map((node) => [shownItems.get(node), node]));
  const nodes = items.map((item) => {
    const text = JSON.stringify(item);
    const node = shown.get(text) ?? render(item);
    shown.delete(text);
    shownItems.set(node, text);
    return node;
  });
  for (const node of [...list.children]) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, i) => list.children[i] === node || list.insertBefore(node, list.children[i] ?? null));
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = (value) => compact.format(value);
const percent = (value) => `${count(100 * value)}%`;
const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1).replaceAll("_", " ");
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function duration(seconds) {
  if (seconds < 0.01) return `${Number((1000 * seconds).toFixed(1))} ms`;
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

const wholeDuration = (seconds) => duration(Math.max(1, Math.round(seconds)));

// Times are seconds since 1970, and are shown in the reader's zone.

function timeFormat(options) {
  const format = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...options });
  return (time) => format.format(1000 * time);
}

const minuteOf = timeFormat({});
const secondOf = timeFormat({ second: "2-digit" });
const clockTime = timeFormat({ second: "2-digit", timeZoneName: "short" });
const dateAndTime = timeFormat({ month: "short", day: "numeric", second: "2-digit", timeZoneName: "short" });
