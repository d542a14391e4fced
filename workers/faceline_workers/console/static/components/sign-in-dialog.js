// Signing in again over the current page, so that an edit in progress survives the session's expiry.

import { useAction } from "../lib/hooks.js";
import { html } from "../lib/preact.js";
import { pendingSignIn, signIn } from "../lib/session.js";
import { invalidateData, useStore } from "../lib/store.js";
import { Modal } from "./dialog.js";

function SignInForm() {
  const { run, isRunning, error } = useAction((form) => signIn(form.elements.key.value.trim()).then(invalidateData));
  return html`
    <form onSubmit=${(event) => (event.preventDefault(), run(event.target))}>
      <h2>Sign in again</h2>
      <p>Your session has ended. Sign in, and what you were doing will continue.</p>
      <label class="field">API key<input name="key" type="password" autocomplete="current-password" required /></label>
      ${error && html`<p class="error-text" role="alert">${error.message}</p>`}
      <div class="actions"><button class="button primary" aria-busy=${isRunning}>Sign in</button></div>
    </form>
  `;
}

export const SignInDialog = () =>
  useStore(pendingSignIn) &&
  html`<${Modal} class="form-dialog" aria-label="Sign in again" closedby="none" onClose=${() => {}}><${SignInForm} /><//>`;
