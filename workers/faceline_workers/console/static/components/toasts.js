// Brief messages, with an optional action such as Undo.

import { html } from "../lib/preact.js";
import { Store, useStore } from "../lib/store.js";
import { Icon } from "./icon.js";

const TOAST_MILLISECONDS = 10_000;
const toasts = new Store([]);

const dismissToast = (toast) => toasts.set(toasts.value.filter((other) => other !== toast));

/** A toast replaces the previous one of its kind. An error stays until dismissed. `action` is `{ label, run }`. */
export function showToast(text, { action, isError = false } = {}) {
  const toast = { text, action, isError };
  toasts.set([...toasts.value.filter((other) => other.isError !== isError), toast]);
  if (!isError) setTimeout(dismissToast, TOAST_MILLISECONDS, toast);
}

/** `summary` says what failed; the error's message says why and what to do. */
export const showError = (summary, error) => showToast(`${summary} ${error.message}`, { isError: true });

export function Toasts() {
  const renderToast = (toast) => html`
    <div key=${toast} class=${toast.isError ? "toast error" : "toast"} role=${toast.isError ? "alert" : null}>
      <span>${toast.text}</span>
      ${
        toast.action &&
        html`<button onClick=${() => (dismissToast(toast), toast.action.run())}>${toast.action.label}</button>`
      }
      <button aria-label="Dismiss" onClick=${() => dismissToast(toast)}><${Icon} name="close" /></button>
    </div>
  `;
  return html`<div class="toasts" aria-live="polite">${useStore(toasts).map(renderToast)}</div>`;
}
