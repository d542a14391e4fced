// The session. The cookie alone grants nothing: requests also need the CSRF token, which only this origin can read.

import { Store } from "./store.js";

const CSRF_TOKEN_KEY = "proof";

/** The signed-in key: its id, role, collection and permissions. */
export const currentKey = new Store(null);
/** While the user is asked to sign in again: the promise that interrupted requests wait for. */
export const pendingSignIn = new Store(null);

export const getCsrfToken = () => localStorage.getItem(CSRF_TOKEN_KEY) ?? "";
export const hasPermission = (permission) => currentKey.value.permissions.includes(permission);

export function requestSignIn() {
  if (!pendingSignIn.value) pendingSignIn.set(Promise.withResolvers());
  return pendingSignIn.value.promise;
}

function resumeRequests() {
  pendingSignIn.value?.resolve();
  pendingSignIn.set(null);
}

/** Exchange an API key or a sign-in link's token for a session. */
export async function signIn(secret) {
  const utf8Bytes = String.fromCharCode(...new TextEncoder().encode(secret)); // Header values are bytes.
  const request = fetch("/session", { method: "POST", headers: { Authorization: `Bearer ${utf8Bytes}` } });
  const response = await request.catch(() => null);
  if (response?.status === 401) throw new Error("That key is wrong, revoked or expired.");
  if (!response?.ok) throw new Error("Faceline is not answering. Check that it is running, then try again.");
  localStorage.setItem(CSRF_TOKEN_KEY, (await response.json()).proof);
  resumeRequests();
}

export async function signOut() {
  const request = fetch("/session", { method: "DELETE", headers: { "X-Faceline-Proof": getCsrfToken() } });
  const response = await request.catch(() => null);
  if (!response?.ok && response?.status !== 401) {
    throw new Error("Faceline is not answering, so you are still signed in. Try again.");
  }
  localStorage.removeItem(CSRF_TOKEN_KEY);
  location.replace("/");
}

// Signing in from another tab renews this tab's session too.
addEventListener("storage", (event) => event.key === CSRF_TOKEN_KEY && event.newValue && resumeRequests());
