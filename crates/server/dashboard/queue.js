// Jobs, a page at a time, with why each waits.

import { get } from "./api.js";
import { action, badge, choice, h, heading, jobLink, region, search, table } from "./dom.js";
import { duration, millis, now, relative } from "./format.js";

/** @typedef {import("./types.ts").Job} Job */

const PAGE = 100;

/** @param {Job} job */
export function size(job) {
  return job.nodes > 1 ? `${job.nodes} × ${job.gpus}` : `${job.gpus}`;
}

/** @param {Job} job */
function timing(job) {
  const start = job.waiting?.expected_start, last = job.attempts.at(-1);
  if (job.ended_at) return `ended ${relative(job.ended_at)}`;
  if (job.state === "running" && last) return `for ${duration(now() - millis(last.started_at))}`;
  return start && millis(start) > now()
    ? `starts ${relative(start)}`
    : `waited ${duration(now() - millis(job.submitted_at))}`;
}

/** @type {import("./dom.js").Page} */
export function page(me) {
  const state = choice("State", [
    ["pending,running", "Waiting and running"],
    ["pending", "Waiting"],
    ["running", "Running"],
    ["failed,preempted,timed-out", "Unsuccessful"],
    ["succeeded", "Succeeded"],
    ["cancelled", "Cancelled"],
  ]);
  const [whose, name, list] = [
    choice("User", [["", "Everyone's"], [me.user, "Mine"]]),
    search("Jobs named…"),
    region("stack"),
  ];
  /** The last id of each page before this one. @type {number[]} */
  let before = [];
  let asked = "";

  const update = async () => {
    const filter = { state: state.value, user: whose.value, name: name.value };
    if (asked !== JSON.stringify(filter)) [asked, before] = [JSON.stringify(filter), []];
    /** @type {Job[]} */
    const found = await get("jobs", { ...filter, after: before.at(-1) ?? null, limit: PAGE + 1 });
    const rows = found.slice(0, PAGE).map((job) => [
      jobLink(job.id),
      h("span", { className: "name" }, jobLink(job.id, job.name)),
      badge(job.held_by ? "held" : job.state),
      job.user,
      job.budget,
      size(job),
      job.priority,
      h("span", { className: "unbroken" }, timing(job)),
      h(
        "span",
        { className: "quiet why" },
        job.reason ?? (job.idle_for && `its GPUs have been idle for ${job.idle_for}`),
      ),
    ]);
    list.show(
      table(["Id#", "Name", "State", "User", "Budget", "GPUs#", "Priority#", "Time", "Why"], rows, "No such jobs."),
      h(
        "div",
        { className: "pager" },
        before.length > 0 && action("Previous", () => before.pop()),
        found.length > PAGE && action("Next", () => before.push(found[PAGE - 1].id)),
      ),
    );
  };
  return { parts: [heading("Queue", name, whose, state), list.element], update };
}
