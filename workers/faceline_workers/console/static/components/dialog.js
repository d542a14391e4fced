// Modal dialogs.

import { useAction } from "../lib/hooks.js";
import { html, useId, useLayoutEffect, useRef } from "../lib/preact.js";
import { Store, useStore } from "../lib/store.js";
import { Toasts } from "./toasts.js";

const activeDialog = new Store(null);
/** The open modal elements, topmost last. Everything outside the topmost is inert, so it hosts the toasts. */
export const modalStack = new Store([]);

export const openDialog = (Component, props) => activeDialog.set(html`<${Component} key=${Symbol()} ...${props} />`);
export const closeDialog = () => activeDialog.set(null);
export const DialogHost = () => useStore(activeDialog);

export function Modal({ onClose, children, ...attributes }) {
  const ref = useRef();
  const isTopmost = useStore(modalStack).at(-1) === ref;
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog.showModal();
    modalStack.set([...modalStack.value, ref]);
    return () => {
      dialog.close(); // Restores the focus.
      modalStack.set(modalStack.value.filter((other) => other !== ref));
    };
  }, []);
  function onCancel(event) {
    if (event.target !== ref.current) return; // A file input's cancel event bubbles.
    event.preventDefault();
    onClose();
  }
  return html`
    <dialog ref=${ref} onCancel=${onCancel} ...${attributes}>${children}${isTopmost && html`<${Toasts} />`}</dialog>
  `;
}

/**
 * A form that closes when `onSubmit(fields)` succeeds, and otherwise shows the error and keeps what was typed.
 * Without `onSubmit` it only informs. If `onSubmit` opens another dialog, that one stays open.
 * With `isDestructive`, Cancel has the initial focus, so that a repeated Enter cannot submit.
 */
export function FormDialog({ title, submitLabel, isDestructive, canSubmit = true, onSubmit, children }) {
  const titleId = useId();
  const { run, isRunning, error } = useAction(async (form) => {
    const dialog = activeDialog.value;
    await onSubmit(Object.fromEntries(new FormData(form)));
    if (activeDialog.value === dialog) closeDialog();
  });
  const submitButton = html`
    <button class="button ${isDestructive ? "danger" : "primary"}" disabled=${!canSubmit} aria-busy=${isRunning}>
      ${submitLabel}
    </button>
  `;
  return html`
    <${Modal} class="form-dialog" aria-labelledby=${titleId} onClose=${closeDialog}>
      <form onSubmit=${(event) => (event.preventDefault(), run(event.target))}>
        <h2 id=${titleId}>${title}</h2>
        ${children}
        ${error && html`<p class="error-text" role="alert">${error.message}</p>`}
        <div class="actions">
          <button type="button" class="button" autofocus=${isDestructive} onClick=${closeDialog}>${onSubmit ? "Cancel" : "Close"}</button>
          ${onSubmit && submitButton}
        </div>
      </form>
    <//>
  `;
}

export const confirmAction = ({ text, ...props }) =>
  openDialog(FormDialog, { ...props, children: html`<p>${text}</p>` });
