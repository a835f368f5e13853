// Signing in, choosing the page, and keeping it up to date.

import { get, Refused, token } from "./api.js";
import { h, refresh } from "./dom.js";
import { setClock } from "./format.js";
import { page as budgets } from "./budgets.js";
import { page as job } from "./job.js";
import { page as nodes } from "./nodes.js";
import { page as plan } from "./plan.js";
import { page as queue } from "./queue.js";
import { page as replicas } from "./replicas.js";
import { page as services } from "./services.js";
import { comeBack, goToProvider, isOffered } from "./sign-on.js";

/** @type {Record<string, import("./dom.js").Page>} */
const TABS = { plan, queue, services, budgets, nodes, replicas };
const REFRESH_MS = 1500;
/** Of the time that a refresh took, so that a page that is costly to answer is asked for less often. */
const REST_FACTOR = 10;

/** Ends the loop of the page that is open. */
let opened = new AbortController();

function brand() {
  return h("a", { className: "brand", href: "#/plan" }, h("img", { src: "dashboard/icon.svg", alt: "" }), "Slotwise");
}

/** @param {string} problem */
function signIn(problem) {
  token.clear();
  const field = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "sw1_…" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    token.set(field.value);
    open();
  };
  const onclick = () => goToProvider().catch((error) => signIn(error.message));
  const provider = h("button", { type: "button", hidden: true, onclick }, "Use single sign-on");
  isOffered().then((offered) => provider.hidden = !offered, () => {});
  document.body.replaceChildren(
    h(
      "form",
      { className: "card sign-in", onsubmit },
      brand(),
      provider,
      h("label", {}, "Token", field),
      problem && h("p", { className: "alarm", role: "alert" }, problem),
      h("button", {}, "Sign in"),
      h("p", { className: "quiet" }, h("code", {}, "slotwise dashboard"), " prints a link that signs you in."),
    ),
  );
  field.focus();
}

/** Does `work` again and again, until another page is opened or the token is refused.
 * @param {AbortSignal} signal @param {HTMLElement} banner @param {() => Promise<void>} work */
async function keepDoing(signal, banner, work) {
  let isWanted = true, wake = () => {};
  const hurry = () => (isWanted = true, wake());
  ["refresh", "resize", "visibilitychange"].forEach((event) => addEventListener(event, hurry, { signal }));
  while (!signal.aborted) {
    const began = performance.now();
    let rest = REFRESH_MS;
    try {
      const isSeen = isWanted || !document.hidden;
      isWanted = false;
      if (isSeen) await work();
      banner.textContent = "";
      rest = Math.max(rest, REST_FACTOR * Math.min(performance.now() - began, 1000));
    } catch (error) {
      if (!(error instanceof Refused)) console.error(error);
      else if (error.status === 401 && !signal.aborted) return signIn(error.message);
      banner.textContent = error instanceof Error ? error.message : "";
    }
    if (!isWanted) await new Promise((resolve) => setTimeout(wake = () => resolve(null), rest));
  }
}

function open() {
  opened.abort();
  const { signal } = opened = new AbortController();
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/plan");
  }
  if (!token.get()) return signIn("");

  const [, asked, argument = ""] = location.hash.split("/"),
    tab = asked === "job" ? "queue" : Object.hasOwn(TABS, asked) ? asked : "plan";
  const links = Object.keys(TABS).map((name) =>
    h("a", { href: `#/${name}`, ariaCurrent: name === tab ? "page" : null }, name)
  );
  const [who, banner, main] = [
    h("span", { className: "quiet" }),
    h("p", { className: "banner", role: "status" }),
    h("main", { className: "stack" }),
  ];
  const signOut = h("button", { onclick: () => (token.clear(), open()) }, "Sign out");
  document.body.replaceChildren(h("header", {}, brand(), h("nav", {}, ...links), who, signOut), banner, main);
  document.title = `${asked === "job" ? `Job ${argument}` : tab[0].toUpperCase() + tab.slice(1)} · Slotwise`;

  /** @type {ReturnType<import("./dom.js").Page> | undefined} */
  let page;
  keepDoing(signal, banner, async () => {
    if (!page) {
      const [me, status] = /** @type {[import("./types.ts").Me, import("./types.ts").Status]} */ (await Promise.all([
        get("me"),
        get("status"),
      ]));
      setClock(status.time);
      who.textContent = `${me.user} · ${me.role}`;
      page = (asked === "job" ? job : TABS[tab])(me, argument);
      main.replaceChildren(...page.parts);
    }
    await page.update();
  });
}

// A canvas does not follow the style sheet by itself.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
addEventListener("hashchange", open);
comeBack().then(open, (error) => signIn(error.message));
