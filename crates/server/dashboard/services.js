// Each service: its replicas, and its forecast against the demand that came.

import { get } from "./api.js";
import { cardWidth, chart, legend } from "./chart.js";
import { h, heading, region, search } from "./dom.js";
import { figure, millis } from "./format.js";

/** @typedef {import("./types.ts").Forecast} Forecast */
/** @typedef {import("./types.ts").Service} Service */

/** Each costs the leader a call at every refresh. */
const CHARTS_MAX = 8;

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

/** @param {Service} service @returns {Promise<Forecast>} */
export function forecastOf(service) {
  return get(`services/${service.name}/forecast`);
}

/** @param {Service} service */
async function demandChart(service) {
  const forecast = await forecastOf(service);
  const now = millis(forecast.now), to = millis(forecast.ahead.at(-1)?.time ?? forecast.now);
  const frame = { label: `Demand for ${service.name}, in GPUs`, from: 2 * now - to, to, now, height: 220 };
  return chart(curves(forecast), { ...frame, width: cardWidth() });
}

/** @type {import("./dom.js").Page} */
export function page() {
  const [named, list] = [search("Services named…"), region("stack")];
  const update = async () => {
    const all = /** @type {Service[]} */ (await get("services"));
    const services = all.filter((service) => service.name.includes(named.value.trim()));
    const charts = await Promise.all(services.slice(0, CHARTS_MAX).map(demandChart));
    const cards = services.map((service, place) => {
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
        h("div", { className: "heading" }, h("h2", {}, service.name), charts[place] && legend(CURVES)),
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
        charts[place],
      );
    });
    const note = h(
      "p",
      { className: "quiet" },
      "In GPUs. Left of the line is what was forecast a day ago, against what came.",
      services.length > CHARTS_MAX && ` The first ${CHARTS_MAX} have a chart: search for another by name.`,
    );
    list.show(
      cards.length ? note : h(
        "p",
        { className: "card empty" },
        all.length ? "No such services." : "There are no services. slotwise apply makes one.",
      ),
      ...cards,
    );
  };
  return { parts: [heading("Services", named), list.element], update };
}
