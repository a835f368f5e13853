// Single sign-on: going to the provider, and coming back with a code.

import { get, post, token } from "./api.js";

/** What the page needs when it is opened again. */
const KEPT = "sign-on";
const redirect_uri = `${location.origin}/`;

export async function isOffered() {
  return Boolean(/** @type {import("./types.ts").SignOnOffer} */ (await get("sign-on")).issuer);
}

export async function goToProvider() {
  /** @type {import("./types.ts").SignOnChallenge} */
  const challenge = await (await post("sign-on/begin", { redirect_uri })).json();
  sessionStorage.setItem(KEPT, JSON.stringify({ ...challenge, page: location.hash }));
  location.assign(challenge.url);
}

/** Takes the token if the provider has just sent the browser back. Only an answer to this tab's own request counts. */
export async function comeBack() {
  const answer = new URLSearchParams(location.search), kept = sessionStorage.getItem(KEPT);
  if (!answer.has("state") || !kept) return;
  const { state, nonce, verifier, page } = JSON.parse(kept), code = answer.get("code");
  sessionStorage.removeItem(KEPT);
  history.replaceState(null, "", `/${page}`);
  if (answer.get("state") !== state) throw new Error("That was the answer to another login: sign in again.");
  if (!code) throw new Error(`The provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
  token.set((await (await post("sign-on/finish", { redirect_uri, code, nonce, verifier })).json()).session.token);
}
