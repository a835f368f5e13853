// Nodes and the health of their GPUs, with those that need someone first.

import { get, isOperator, post } from "./api.js";
import { legend } from "./chart.js";
import { action, badge, h, heading, jobLink, region, search, table } from "./dom.js";
import { figure } from "./format.js";

/** @typedef {import("./types.ts").Node} ClusterNode */

const ROWS_MAX = 256;
const JOBS_MAX = 8;
const BY_NAME = new Intl.Collator("en", { numeric: true });
const HEALTHS = ["healthy", "degraded", "occupied", "unknown", "quarantined"];

/** @param {ClusterNode} node */
function isWell(node) {
  return node.state === "ready" && node.devices.every((device) => device.health === "healthy");
}

/** @param {ClusterNode} node */
function drainButton({ name, drain }) {
  if (drain) return action("Undrain", () => post(`nodes/${name}/undrain`, {}));
  return action("Drain", () => {
    const reason = prompt(`Why is ${name} to be drained? Its jobs keep their contracts.`);
    return reason && post(`nodes/${name}/drain`, { reason });
  });
}

/** @type {import("./dom.js").Page} */
export function page(me) {
  const [named, list] = [search("Nodes named…"), region("stack")];
  const update = async () => {
    const nodes = /** @type {ClusterNode[]} */ (await get("nodes")).filter((node) =>
      node.name.includes(named.value.trim())
    );
    nodes.sort((a, b) => Number(isWell(a)) - Number(isWell(b)) || BY_NAME.compare(a.name, b.name));
    const rows = nodes.slice(0, ROWS_MAX).map((node) => {
      const gpus = node.devices.map(({ index, health, reason }) =>
        h("i", { className: health, title: [`GPU ${index}`, health, reason].filter(Boolean).join(": ") })
      );
      const faults = node.devices.filter((device) => device.reason).map((device) =>
        `GPU ${device.index}: ${device.reason}`
      );
      const notes = node.drain ? `${node.drain.by}: ${node.drain.reason}` : faults[0];
      const type = node.simulated && node.gpu_type !== "simulated" ? `${node.gpu_type} (simulated)` : node.gpu_type;
      return [
        h("span", { className: "unbroken" }, node.name),
        badge(node.state),
        node.cluster,
        type,
        h("span", { className: "gpus" }, ...gpus),
        `${node.gpus_free} of ${node.gpus}`,
        h(
          "span",
          { className: "spaced" },
          ...node.jobs.slice(0, JOBS_MAX).map((id) => jobLink(id)),
          node.jobs.length > JOBS_MAX && `and ${node.jobs.length - JOBS_MAX} more`,
        ),
        h("span", { className: "quiet note" }, notes),
        isOperator(me) && drainButton(node),
      ];
    });
    list.show(
      table(["Node", "State", "Cluster", "GPU type", "Health", "Free#", "Jobs", "Notes", "#"], rows, "No such nodes."),
      nodes.length > ROWS_MAX &&
        h("p", { className: "quiet" }, `${figure(nodes.length - ROWS_MAX)} more: search for them by name.`),
    );
  };
  const key = legend(HEALTHS.map((health) => [health, health[0].toUpperCase() + health.slice(1)]));
  return { parts: [heading("Nodes", key, named), list.element], update };
}
