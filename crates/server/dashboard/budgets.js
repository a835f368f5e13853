// The tree of budgets, and what each was owed against what it got.

import { get } from "./api.js";
import { chart, legend } from "./chart.js";
import { choice, h, heading, offer, region, table } from "./dom.js";
import { figure, millis, now, percent } from "./format.js";

/** @typedef {import("./types.ts").Budget} Budget */
/** @typedef {import("./types.ts").Usage} Usage */

const CHARTS_MAX = 24;

/** GPU-hours since the report began, as of the end of each period. @param {Budget} budget @param {Usage} usage */
function accrued(budget, usage) {
  /** @type {Map<string, number>} */
  const funded = new Map();
  for (
    const row of usage.rows.filter((row) =>
      row.cluster === budget.cluster && `${row.budget}/`.startsWith(`${budget.name}/`)
    )
  ) {
    funded.set(row.period, (funded.get(row.period) ?? 0) + row.gpu_hours - row.free_gpu_hours);
  }
  const periods = usage.clusters.filter((period) => period.cluster === budget.cluster);
  const running = (/** @type {string} */ style, /** @type {(period: typeof periods[0]) => number} */ hours) => {
    /** @type {[number, number][]} */
    const points = [[millis(periods[0]?.period ?? usage.from), 0]];
    periods.forEach((period, n) =>
      points.push([millis(periods[n + 1]?.period ?? usage.to), points[n][1] + hours(period)])
    );
    return { style, points };
  };
  return [
    running("owed", (period) => budget.fraction * period.installed_gpu_hours * period.availability),
    running("delivered", (period) => funded.get(period.period) ?? 0),
  ];
}

/** @type {import("./dom.js").Page} */
export function page() {
  const [cluster, days] = [
    choice("Cluster", []),
    choice("Period", [["1", "Last day"], ["7", "Last week"], ["30", "Last 30 days"]]),
  ];
  const body = region("stack");
  const update = async () => {
    const from = new Date(now() - Number(days.value) * 86_400_000).toISOString();
    const [budgets, usage] = /** @type {[Budget[], Usage]} */ (await Promise.all([
      get("budgets", { cluster: cluster.value }),
      get("usage", { from, period: days.value === "1" ? "hour" : "day" }),
    ]));
    offer(cluster, [...new Set(usage.clusters.map((one) => one.cluster))].map((name) => [name, name]));
    cluster.value = budgets[0]?.cluster ?? cluster.value;
    budgets.sort((a, b) => a.name.replaceAll("/", " ") < b.name.replaceAll("/", " ") ? -1 : 1);

    const rows = budgets.map((
      { name, fraction, owed_gpu_hours: owed, delivered_gpu_hours: got, held_gpus, standing },
    ) => [
      "\u2003\u2002".repeat(name.split("/").length - 1) + name.split("/").at(-1),
      percent(fraction, 1),
      figure(owed),
      figure(got),
      h("span", { className: "unbroken" }, h("progress", { max: owed || 1, value: got }), ` ${percent(got, owed)}`),
      figure(held_gpus),
      standing.toFixed(3),
    ]);
    const charts = budgets.slice(0, CHARTS_MAX).map((budget) => {
      const lines = accrued(budget, usage), label = `GPU-hours of ${budget.name}`;
      const frame = { label, from: lines[0].points[0][0], to: millis(usage.to), width: 400, height: 150, gutter: 52 };
      return h("section", { className: "card" }, h("h2", {}, budget.name), chart(lines, frame));
    });
    const headings = ["Budget", "Share#", "Owed#", "Delivered#", "Of what is owed", "GPUs now#", "Standing#"];
    body.show(
      table(headings, rows, "There are no budgets: every job is in one line."),
      ...!rows.length ? [] : [
        h(
          "p",
          { className: "quiet" },
          `GPU-hours over the last ${budgets[0].lookback}. Of two siblings, the lower standing goes first.`,
        ),
        h(
          "div",
          { className: "heading" },
          h("h2", {}, "GPU-hours over time"),
          legend([["owed", "Owed"], ["delivered", "Delivered"]]),
        ),
        h("div", { className: "gallery" }, ...charts),
        budgets.length > CHARTS_MAX &&
        h("p", { className: "quiet" }, `Only the first ${CHARTS_MAX} budgets have a chart.`),
      ],
    );
  };
  return { parts: [heading("Budgets", cluster, days), body.element], update };
}
