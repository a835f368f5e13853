// The plan as a picture: a row for each GPU, and time from left to right. It is a canvas, since it may have 20,000 bars.

import { GUTTER } from "./chart.js";
import { h } from "./dom.js";
import { duration, millis, ticks } from "./format.js";

/** @typedef {import("./types.ts").Bar} Bar */
/** @typedef {import("./types.ts").Timeline} Timeline */

const AXIS = 24;
const HUES = 7;
/** A browser draws nothing on a canvas that is much higher. */
const PIXELS_HIGH_MAX = 32_000;

/** Whose work it is: its top budget's, or else its user's. @param {Bar} bar */
function owner(bar) {
  return bar.budget?.split("/")[0] ?? bar.user;
}

/** @param {Bar} bar */
function isAhead(bar) {
  return bar.phase === "planned" || bar.phase === "reserved";
}

/**
 * When each bar begins and ends in the picture, where no two share a GPU at one time. The API's bars do: a service's
 * replica has no known end, and yet the plan counts on its GPUs once demand falls. So a bar ends where the next on any
 * of its GPUs begins, and a guess that runs into a reservation or into protected time is left out.
 * @param {Bar[]} bars
 */
function withoutOverlaps(bars) {
  const spans = bars.map((bar) => ({ bar, start: millis(bar.start), end: millis(bar.end) }));
  const shareGpus = (/** @type {Bar} */ a, /** @type {Bar} */ b) =>
    a.first_gpu < b.first_gpu + b.gpus && b.first_gpu < a.first_gpu + a.gpus;
  const nodes = [...Map.groupBy(spans, ({ bar }) => bar.node).values()];
  const overruled = new Set(nodes.flatMap((node) => {
    const promises = node.flatMap(({ bar, start, end }) => {
      if (bar.phase === "reserved") return [{ bar, start, end }];
      const isProtected = bar.phase === "running" && !bar.service;
      return isProtected ? [{ bar, start, end: Math.min(end, millis(bar.protected_until)) }] : [];
    });
    return node.filter(({ bar, start, end }) =>
      bar.phase === "planned" && promises.some((it) => shareGpus(it.bar, bar) && it.start < end && start < it.end)
    ).map(({ bar }) => bar.job);
  }));
  return nodes.flatMap((node) => {
    const kept = node.filter(({ bar }) => bar.phase !== "planned" || !overruled.has(bar.job));
    /** The latest span on each GPU. @type {typeof spans} */
    const latest = [];
    for (const span of kept.sort((a, b) => a.start - b.start || a.end - b.end)) {
      for (let gpu = span.bar.first_gpu; gpu < span.bar.first_gpu + span.bar.gpus; gpu++) {
        if (latest[gpu]) latest[gpu].end = Math.min(latest[gpu].end, span.start);
        latest[gpu] = span;
      }
    }
    return kept;
  });
}

/** Nodes' names differ at their ends, so it is the start that goes.
 * @param {CanvasRenderingContext2D} pen @param {string} name @param {number} width */
function shortened(pen, name, width) {
  let text = name;
  for (let cut = 2; cut < name.length && pen.measureText(text).width > width; cut++) text = `…${name.slice(cut)}`;
  return text;
}

/** Gives a canvas a size, which also wipes it. `fill` chooses a colour of the style sheet's, and returns the pen.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
function prepare(canvas, width, height) {
  const scale = Math.min(devicePixelRatio, 2, PIXELS_HIGH_MAX / height), theme = getComputedStyle(canvas);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(scale, scale);
  Object.assign(pen, { font: `11px ${theme.fontFamily}`, textBaseline: "middle" });
  /** @type {Record<string, string>} */
  const colours = {};
  const fill = (/** @type {string} */ name, alpha = 1) => {
    pen.fillStyle = pen.strokeStyle = colours[name] ??= theme.getPropertyValue(`--${name}`);
    pen.globalAlpha = alpha;
    return pen;
  };
  return { pen, fill };
}

export function timeline() {
  // It is apart from the rows, so that it stays in sight above hundreds of nodes.
  const axis = h("canvas", { className: "axis", ariaHidden: "true" });
  const canvas = h("canvas", { role: "img", ariaLabel: "GPUs over time. The queue lists the same jobs." });
  const tip = h("div", { className: "tip", hidden: true });
  /** An owner keeps its colour for as long as the page is open. @type {Map<string, string>} */
  const hues = new Map();
  /** @type {{ bar: Bar, left: number, right: number, top: number, height: number }[]} */
  let drawn = [];

  const under = (/** @type {MouseEvent} */ { offsetX: x, offsetY: y }) =>
    drawn.findLast((box) => x >= box.left && x <= box.right && y >= box.top && y <= box.top + box.height)?.bar;
  canvas.onmouseleave = () => tip.hidden = true;
  canvas.onclick = (event) => location.hash = under(event) ? `#/job/${under(event)?.job}` : location.hash;
  canvas.onmousemove = (event) => {
    const bar = under(event);
    tip.hidden = !bar;
    canvas.style.cursor = bar ? "pointer" : "";
    if (!bar) return;
    const length = bar.end === "never" ? "no known end" : duration(millis(bar.end) - millis(bar.start));
    const block = `${bar.gpus} ${bar.gpus === 1 ? "GPU" : "GPUs"} on ${bar.node}`;
    tip.replaceChildren(
      h("strong", {}, `${bar.job} ${bar.name}`),
      h("div", {}, [bar.user, bar.budget].filter(Boolean).join(" · ")),
      h("div", {}, `${bar.phase} · ${block} · ${length}`),
    );
    tip.style.translate = `${Math.min(event.clientX + 14, globalThis.innerWidth - 320)}px ${event.clientY + 14}px`;
  };

  /** @param {Timeline} plan @param {{ from: number, to: number, width: number }} frame */
  function draw(plan, { from, to, width }) {
    const gpus = plan.nodes.reduce((sum, node) => sum + node.gpus, 0), now = millis(plan.now);
    const row = Math.max(1.5, Math.min(22, Math.floor(512 / gpus))), gap = row >= 6 ? 1 : 0;
    let height = 1;
    const tops = new Map(
      plan.nodes.map((node) => [node.name, (height += node.gpus * row + 1 + 3 * gap) - node.gpus * row]),
    );
    const x = (/** @type {number} */ time) =>
      GUTTER + (width - GUTTER) * Math.max(0, Math.min(1, (time - from) / (to - from)));

    const above = prepare(axis, width, AXIS);
    above.pen.textAlign = "center";
    for (const { time, label } of ticks(from, to, width / 110)) {
      if (x(time) < width - 24 && Math.abs(x(time) - x(now)) > 44) above.fill("quiet").fillText(label, x(time), 10);
    }
    above.fill("ink").fillText("now", x(now), 10);
    above.pen.fillRect(x(now) - 0.75, AXIS - 4, 1.5, 4);

    const { pen, fill } = prepare(canvas, width, height);
    for (const node of plan.nodes) {
      const top = tops.get(node.name) ?? 0;
      fill("idle").fillRect(GUTTER, top, width - GUTTER, node.gpus * row);
      if (node.gpus * row >= 11) {
        fill("quiet").fillText(shortened(pen, node.name, GUTTER - 8), 0, top + node.gpus * row / 2);
      }
    }

    drawn = withoutOverlaps(plan.bars).map(({ bar, start, end }) => {
      const top = (tops.get(bar.node) ?? 0) + bar.first_gpu * row, left = x(start);
      return { bar, left, right: Math.max(left + 1, x(end) - gap), top, height: bar.gpus * row - gap };
    });
    for (const { bar, left, right, top, height } of drawn) {
      if (!bar.service && !hues.has(owner(bar))) hues.set(owner(bar), `hue-${hues.size % HUES}`);
      const hue = bar.service ? "service" : hues.get(owner(bar)) ?? "";
      // A service's replica is never preempted, and goes as soon as demand falls.
      const firm = isAhead(bar)
        ? left
        : Math.max(left, Math.min(right, x(bar.service ? now : millis(bar.protected_until))));
      if (isAhead(bar)) {
        fill("card").fillRect(left, top, right - left, height);
        pen.setLineDash(bar.phase === "planned" ? [3, 2] : []);
        fill(hue).strokeRect(left + 0.5, top + 0.5, right - left - 1, height - 1);
      } else {
        fill(hue).fillRect(left, top, firm - left, height);
        fill(hue, 0.38).fillRect(firm, top, right - firm, height);
      }
      const label = bar.service ?? `${bar.job} ${bar.name}`,
        end = height >= 12 ? left + 8 + pen.measureText(label).width : Infinity;
      if (end < firm || (end < right && firm < left + 4)) {
        fill(end < firm ? "on-hue" : "ink").fillText(label, left + 4, top + height / 2 + 1);
      }
    }
    fill("ink").fillRect(x(now) - 0.75, 0, 1.5, height);
    const shown = new Set(plan.bars.filter((bar) => !bar.service).map(owner));
    return [...hues].filter(([name]) => shown.has(name)).map((
      [name, hue],
    ) => /** @type {[string, string]} */ ([hue, name]));
  }
  return { element: h("div", { className: "timeline" }, axis, canvas, tip), draw };
}
