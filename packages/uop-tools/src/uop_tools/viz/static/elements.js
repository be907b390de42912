// Making elements, and numbers as text. Strings only ever become text nodes, never markup.

const PAGE_ROWS = 300;

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const span = (kind, ...children) => html("span", { class: kind }, ...children);
const box = (kind, ...children) => html("div", { class: kind }, ...children);

function button(kind, onclick, ...children) {
  return html("button", { class: kind, onclick }, ...children);
}

/** A list that makes its rows a page at a time, as its end scrolls into view. */
function paged(items, makeRow) {
  const list = html("div", {});
  let shown = 0;
  const more = button("row faint", addPage, "more…");
  const watcher = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && addPage());
  function addPage() {
    more.before(...items.slice(shown, shown + PAGE_ROWS).map((x, i) => makeRow(x, shown + i)));
    shown += PAGE_ROWS;
    if (shown < items.length) return;
    watcher.disconnect();
    more.remove();
  }
  list.append(more);
  watcher.observe(more);
  addPage();
  return list;
}

/** Calls `move(dx, dy)` while the pointer drags. The click that ends a drag is swallowed. */
function onDrag(element, move) {
  let travelled = 0;
  element.addEventListener("pointerdown", () => (travelled = 0));
  element.addEventListener("pointermove", (event) => {
    if (!event.buttons) return;
    travelled += Math.abs(event.movementX) + Math.abs(event.movementY);
    move(event.movementX, event.movementY);
  });
  element.addEventListener("click", (event) => travelled > 4 && event.stopPropagation(), true);
}

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const sum = (items, amountOf) => items.reduce((total, item) => total + amountOf(item), 0);
const whole = (number) => number.toLocaleString("en");
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const fileName = (path) => path.split("/").at(-1);

function counted(number, one, many = `${one}s`) {
  return `${whole(number)} ${number === 1 ? one : many}`;
}

function duration(seconds, digits = 3) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(digits))} ${unit}`;
}
