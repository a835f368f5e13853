// The first page: what each GPU did, does and will do, under the services' curves.

import { get } from "./api.js";
import { cardWidth, chart, GUTTER, legend } from "./chart.js";
import { choice, h, heading, offer, region, search, tiles } from "./dom.js";
import { figure, millis, percent } from "./format.js";
import { CURVES, curves, forecastOf } from "./services.js";
import { timeline } from "./timeline.js";

/** In seconds, on each side of now. @type {[string, string][]} */
const REACHES = [["30", "± 30 seconds"], ["120", "± 2 minutes"], ["600", "± 10 minutes"], ["3600", "± 1 hour"], [
  "21600",
  "± 6 hours",
], [
  "86400",
  "± 1 day",
]];
const CURVES_MAX = 3;
const OWNERS_MAX = 14;

/** @type {import("./dom.js").Page} */
export function page() {
  const [cluster, reach, nodes] = [choice("Cluster", []), choice("Time shown", REACHES), search("Nodes named…")];
  const [totals, demand, key, picture] = [region(), region("stack"), region("heading"), timeline()];
  const card = h("section", { className: "card" }, key.element, picture.element);
  let isFirst = true;

  const update = async () => {
    /** @returns {Promise<import("./types.ts").Timeline>} */
    const ask = (/** @type {string} */ seconds) =>
      get("timeline", { cluster: cluster.value, reach: `${seconds}s`, nodes: nodes.value });
    if (isFirst) {
      // A cluster that is minutes old would otherwise be a sliver.
      const { now, bars } = await ask("21600"),
        age = bars.reduce((most, bar) => Math.max(most, millis(now) - millis(bar.start)), 0);
      reach.value = REACHES.slice(0, 4).find(([seconds]) => age <= 2000 * Number(seconds))?.[0] ?? "21600";
      isFirst = false;
    }
    const [plan, status] = await Promise.all([
      ask(reach.value),
      /** @type {Promise<import("./types.ts").Status>} */ (get("status")),
    ]);
    const services = /** @type {import("./types.ts").Service[]} */ (await get("services"))
      .filter((service) => !plan.cluster || service.cluster === plan.cluster);
    // The largest, by a figure that does not change between refreshes.
    const largest = services.sort((a, b) => b.max_replicas - a.max_replicas).slice(0, CURVES_MAX);
    const forecasts = await Promise.all(largest.map(forecastOf));
    offer(cluster, plan.clusters.map((name) => [name, name]));
    cluster.value = plan.cluster ?? "";

    totals.show(tiles([
      [
        "GPUs in use",
        percent(status.gpus_held, status.gpus),
        `${figure(status.gpus_held)} of ${figure(status.gpus)}${status.gpus_simulated ? ", simulated" : ""}`,
      ],
      ["Running", figure(status.jobs_running), "jobs"],
      ["Waiting", figure(status.jobs_pending), "jobs"],
      [
        "Nodes ready",
        `${figure(status.nodes_ready)} of ${figure(status.nodes)}`,
        `${status.gpus_quarantined || "no"} ${status.gpus_quarantined === 1 ? "GPU" : "GPUs"} quarantined`,
      ],
    ]));
    const now = millis(plan.now), ms = 1000 * Number(reach.value);
    const frame = { from: now - ms, to: now + ms, now, width: cardWidth(), gutter: GUTTER };
    demand.show(
      ...largest.map((service, place) =>
        h(
          "section",
          { className: "card" },
          h(
            "div",
            { className: "heading" },
            h("h2", {}, h("a", { href: "#/services" }, service.name), ", in GPUs"),
            legend(CURVES),
          ),
          chart(curves(forecasts[place]), { ...frame, height: 110, label: `Demand for ${service.name}` }),
        )
      ),
    );
    const owners = picture.draw(plan, frame).slice(0, OWNERS_MAX);
    const leftOut = [
      plan.nodes_left_out && `${figure(plan.nodes_left_out)} more nodes are not shown: search for them by name.`,
      plan.bars_left_out && `The ${figure(plan.bars_left_out)} oldest attempts are not shown.`,
      !plan.nodes.length && "No node with GPUs is here.",
    ];
    key.show(
      legend([["service", "Services"], ...owners]),
      h("span", { className: "quiet" }, leftOut.filter(Boolean).join(" ")),
      legend([["protected", "Protected"], ["interruptible", "Interruptible"], ["reserved", "Reserved"], [
        "planned",
        "Planned",
      ]]),
    );
  };
  return { parts: [heading("Plan", nodes, cluster, reach), totals.element, demand.element, card], update };
}
