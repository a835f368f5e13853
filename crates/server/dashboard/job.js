// One job: why it is as it is, its attempts, and its output as it comes.

import { call, get, isOperator, post, Refused } from "./api.js";
import { action, badge, choice, h, offer, region, table } from "./dom.js";
import { duration, millis, moment, now, relative } from "./format.js";
import { size } from "./queue.js";

/** @typedef {import("./types.ts").Job} Job */

const CHARACTERS_KEPT = 200_000;
const CHUNK_BYTES = 1 << 20;
const NODES_SHOWN = 8;

/** @param {Job} job */
function facts(job) {
  /** @type {[string, string | number | null][]} */
  const all = [
    ["User", job.user],
    ["Budget", job.budget],
    ["GPUs", size(job)],
    ["Priority", job.priority],
    ["Time limit", job.time_limit === "never" ? "none" : job.time_limit],
    ["Protected for", job.protection === "never" ? "its whole run" : job.protection],
    ["If preempted", job.resumable ? "requeued" : "it ends"],
    ["GPU use", job.gpu_utilization_percent === null ? null : `${Math.round(job.gpu_utilization_percent)}%`],
    ["GPU-hours", job.attempts.length ? job.used.gpu_hours.toFixed(2) : null],
    ["Mean GPU use", job.used.gpu_utilization_percent?.toFixed(0).concat("%") ?? null],
    ["Peak GPU memory", mebibytes(job.used.peak_gpu_memory_mib)],
    ["CPU time", job.attempts.length ? duration(1000 * job.used.cpu_seconds) : null],
    ["Peak memory", mebibytes(job.used.peak_memory_mib)],
    ["Submitted", relative(job.submitted_at)],
    ["Exit code", job.exit_code],
  ];
  const shown = all.filter(([, value]) => value !== null);
  return h("dl", {}, ...shown.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))));
}

/** @param {number | null | undefined} mib */
function mebibytes(mib) {
  return mib ? (mib < 1024 ? `${mib} MiB` : `${(mib / 1024).toFixed(1)} GiB`) : null;
}

/** @param {Job} job */
function attempts(job) {
  const rows = job.attempts.map(({ number, started_at, ended_at, ranks, exit_code, reason }) => {
    const blocks = ranks.slice(0, NODES_SHOWN).map(({ node, gpus }) =>
      gpus.length ? `${node}[${gpus.length > 1 ? `${gpus[0]}-${gpus.at(-1)}` : gpus}]` : node
    );
    if (ranks.length > NODES_SHOWN) blocks.push(`and ${ranks.length - NODES_SHOWN} more`);
    const where = h("span", { className: "spaced" }, ...blocks.map((block) => h("span", {}, block)));
    return [
      number,
      moment(started_at),
      duration((ended_at ? millis(ended_at) : now()) - millis(started_at)),
      where,
      exit_code,
      reason,
    ];
  });
  return rows.length > 0 && table(["Attempt", "Started", "Ran", "Nodes and GPUs", "Exit#", "Why it ended"], rows, "");
}

/** @param {string} id */
function output(id) {
  const [attempt, rank, text] = [
    choice("Attempt", []),
    choice("Rank", []),
    h("pre", { className: "output", tabIndex: 0 }),
  ];
  const begin = (/** @type {string} */ source) => ({
    source,
    offset: 0,
    read: "",
    complete: false,
    decoder: new TextDecoder(),
  });
  let reading = begin("");

  const update = async (/** @type {Job} */ job) => {
    offer(
      attempt,
      job.attempts.map(({ number }) => /** @type {[string, string]} */ ([`${number}`, `Attempt ${number}`])).reverse(),
    );
    offer(rank, Array.from({ length: job.nodes }, (_, n) => [`${n}`, `Rank ${n}`]));
    const source = `jobs/${id}/output?attempt=${attempt.value}&rank=${rank.value}`;
    if (source !== reading.source) reading = begin(source);
    for (let chunks = 0; chunks < 16 && !reading.complete; chunks++) {
      const answer = await call(`${source}&offset=${reading.offset}`), bytes = await answer.arrayBuffer();
      reading.offset = Number(answer.headers.get("slotwise-offset")) + bytes.byteLength;
      reading.complete = answer.headers.get("slotwise-complete") === "true";
      reading.read = (reading.read + reading.decoder.decode(bytes, { stream: true })).slice(-CHARACTERS_KEPT);
      if (bytes.byteLength < CHUNK_BYTES) break;
    }
    // A terminal would act on colours, and let a progress bar write over its own line.
    // deno-lint-ignore no-control-regex
    const lines = reading.read.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split(/\r*\n/);
    return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n") || "No output.";
  };
  const show = (/** @type {string} */ words) => {
    const wasAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 8;
    if (text.textContent !== words) text.textContent = words;
    if (wasAtEnd) text.scrollTop = text.scrollHeight;
  };
  const element = h(
    "section",
    { className: "card", hidden: true },
    h("div", { className: "heading" }, h("h2", {}, "Output"), attempt, rank),
    text,
  );
  return { element, update, show };
}

/** @type {import("./dom.js").Page} */
export function page(me, argument) {
  const id = encodeURIComponent(argument), [title, body, log] = [region("heading"), region("stack"), output(id)];
  const update = async () => {
    const [job, why] = /** @type {[Job, { sentences: string[] }]} */ (await Promise.all([
      get(`jobs/${id}`),
      get(`jobs/${id}/explanation`),
    ]));
    const mayAct = !job.ended_at && (isOperator(me) || (me.role === "user" && me.user === job.user));
    const order = (/** @type {string} */ verb) => post(`jobs/${verb}`, { jobs: [job.id] });
    title.show(
      h("h1", {}, `${job.id} · ${job.name} `, badge(job.held_by ? "held" : job.state)),
      mayAct && job.state === "pending" &&
        (job.held_by ? action("Release", () => order("release")) : action("Hold", () => order("hold"))),
      mayAct && action("Cancel", () => confirm(`Cancel job ${job.id}?`) && order("cancel")),
    );
    body.show(
      h("section", { className: "card story" }, ...why.sentences.map((sentence) => h("p", {}, sentence))),
      h(
        "section",
        { className: "card" },
        facts(job),
        h("pre", {}, h("span", { className: "quiet" }, `${job.folder} $ `), job.command.join(" ")),
      ),
      attempts(job),
    );
    log.element.hidden = !job.attempts.length;
    if (log.element.hidden) return;
    if (me.role !== "admin" && me.user !== job.user) return log.show(`Only ${job.user} and the admins can read it.`);
    log.show(
      await log.update(job).catch((error) =>
        error instanceof Refused && error.status === 502 ? error.message : Promise.reject(error)
      ),
    );
  };
  return { parts: [title.element, body.element, log.element], update };
}
