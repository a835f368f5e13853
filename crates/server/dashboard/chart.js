// Lines over time, as SVG. Their looks are classes in the style sheet.

import { h } from "./dom.js";
import { figure, ticks } from "./format.js";

/** Left of the time axis, here and in the plan, so that the two line up. */
export const GUTTER = 120;
const AXIS = 22;

/** @typedef {{ style: string, points: [number, number][], filled?: boolean }} Line */

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
function s(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...children);
  return element;
}

/** @param {Line[]} lines
 * @param {{ label: string, from: number, to: number, width: number, height: number, now?: number, gutter?: number }} frame */
export function chart(lines, { label, from, to, width, height, now, gutter = 44 }) {
  const values = lines.flatMap((line) =>
    line.points.filter(([time]) => time >= from && time <= to).map(([, value]) => value)
  );
  const peak = Math.max(0, ...values) || 1, unit = 10 ** Math.floor(Math.log10(peak));
  const top = unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((round) => round * unit >= peak) ?? 10);
  const x = (/** @type {number} */ time) => Math.round(10 * (width - gutter) * (time - from) / (to - from)) / 10;
  const y = (/** @type {number} */ value) => Math.round(10 * (8 + (height - AXIS - 8) * (1 - value / top))) / 10;

  const levels = [0, top / 2, top].flatMap((value) => [
    s("path", { class: "grid", d: `M${gutter} ${y(value)}H${width}` }),
    s("text", { x: gutter - 8, y: y(value) + 4, "text-anchor": "end" }, figure(value)),
  ]);
  const times = ticks(from, to, width / 110).filter(({ time }) => x(time) < width - gutter - 24)
    .map(({ time, label }) => s("text", { x: gutter + x(time), y: height - 5, "text-anchor": "middle" }, label));
  const paths = lines.filter((line) => line.points.length).map(({ style, points, filled }) => {
    const path = `M${points.map(([time, value]) => `${x(time)} ${y(value)}`).join("L")}`;
    return s("path", { class: style, d: filled ? `${path}V${y(0)}H${x(points[0][0])}Z` : `${path}h0.1` });
  });
  const present = now ? [s("path", { class: "now", d: `M${x(now)} 0V${y(0)}` })] : [];
  const plot = s("svg", { x: gutter, width: width - gutter, height }, ...paths, ...present);
  return s(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    ...levels,
    ...times,
    plot,
  );
}

/** @param {[string, string][]} entries Each with its style, and its words. */
export function legend(entries) {
  return h(
    "div",
    { className: "legend" },
    ...entries.map(([style, words]) => h("span", {}, h("i", { className: style }), words)),
  );
}

/** What a card as wide as the page has room for, inside its padding and the page's. */
export function cardWidth() {
  return Math.max(320, (document.querySelector("main")?.clientWidth ?? 0) - 82);
}
