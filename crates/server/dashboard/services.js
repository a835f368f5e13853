// Each service: its replicas, and its forecast against the demand that came.

import { get } from "./api.js";
import { cardWidth, chart, legend } from "./chart.js";
import { h, heading, region } from "./dom.js";
import { figure, millis } from "./format.js";

/** @typedef {import("./types.ts").Forecast} Forecast */

/** @type {[string, string][]} */
export const CURVES = [["actual", "Demand"], ["median", "Forecast"], ["upper", "Its 95th percentile"]];

/** @param {Forecast} forecast @returns {import("./chart.js").Line[]} */
export function curves({ actual, past, ahead }) {
  return [
    ...[past, ahead].flatMap((bands) => /** @type {import("./chart.js").Line[]} */ ([
      { style: "upper", filled: true, points: bands.map((band) => [millis(band.time), band.p95]) },
      { style: "median", points: bands.map((band) => [millis(band.time), band.p50]) },
    ])),
    { style: "actual", points: actual.map((sample) => [millis(sample.time), sample.gpus]) },
  ];
}

/** @param {string | null} [cluster] */
export async function servicesWithForecasts(cluster) {
  /** @type {import("./types.ts").Service[]} */
  const services = await get("services");
  return Promise.all(
    services.filter((service) => !cluster || service.cluster === cluster).map(async (service) => (
      { service, forecast: /** @type {Forecast} */ (await get(`services/${service.name}/forecast`)) }
    )),
  );
}

/** @type {import("./dom.js").Page} */
export function page() {
  const list = region("stack");
  const update = async () => {
    const cards = (await servicesWithForecasts()).map(({ service, forecast }) => {
      const now = millis(forecast.now), to = millis(forecast.ahead.at(-1)?.time ?? forecast.now);
      const frame = { label: `Demand for ${service.name}, in GPUs`, from: 2 * now - to, to, now, height: 220 };
      const facts = [
        `${service.ready} of ${service.replicas} replicas ready (${service.min_replicas} to ${service.max_replicas} allowed)`,
        service.demand_gpus === null ? "no signal of demand" : `demand ${figure(service.demand_gpus)} GPUs`,
        `forecast peak ${figure(service.forecast_peak_gpus)}`,
        `this week short of demand for ${service.short_for}, and ${figure(service.lent_gpu_hours)} GPU-hours lent`,
        `cluster ${service.cluster}`,
      ];
      return h(
        "section",
        { className: "card" },
        h("div", { className: "heading" }, h("h2", {}, service.name), legend(CURVES)),
        h("p", { className: "quiet" }, facts.join(" · ")),
        service.rollout.reason &&
          h(
            "p",
            { className: service.rollout.state === "failed" ? "alarm" : "quiet" },
            `Rollout ${service.rollout.state}: ${service.rollout.reason}`,
          ),
        ...service.expected.map(({ from, until, gpus }) =>
          h("p", { className: "quiet" }, `${figure(gpus)} GPUs are expected from ${from} until ${until}`)
        ),
        service.error && h("p", { className: "alarm" }, service.error),
        chart(curves(forecast), { ...frame, width: cardWidth() }),
      );
    });
    const note = h(
      "p",
      { className: "quiet" },
      "In GPUs. Left of the line is what was forecast a day ago, against what came.",
    );
    list.show(
      ...cards,
      cards.length ? note : h("p", { className: "card empty" }, "There are no services. slotwise apply makes one."),
    );
  };
  return { parts: [heading("Services"), list.element], update };
}
