// Small components that several pages use.

import { capitalize, formatSentence } from "../lib/format.js";
import { SHORTCUT_MODIFIER, useAction, usePageTitle } from "../lib/hooks.js";
import { html, joinClasses, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { Icon } from "./icon.js";
import { showToast } from "./toasts.js";

/** A button whose async `onClick` runs once at a time, and whose failure is shown as a toast. */
export function Button({ kind, icon, shortcut, onClick, children, ...attributes }) {
  const { run, isRunning } = useAction(async (event) => {
    try {
      await onClick(event);
    } catch (error) {
      showToast(error.message, { isError: true });
    }
  });
  return html`
    <button type="button" class=${joinClasses("button", kind)} aria-busy=${isRunning} onClick=${run} ...${attributes}>
      ${icon && html`<${Icon} name=${icon} />`}${children}${shortcut && html`<${Shortcut} keys=${shortcut} />`}
    </button>
  `;
}

/** A key hint. The stylesheet shows a letter's modifier only while a text field has the focus. */
export const Shortcut = ({ keys }) =>
  html`<kbd aria-hidden="true">${keys.length === 1 && html`<span>${SHORTCUT_MODIFIER} </span>`}${keys}</kbd>`;

export function PageHeader({ title, subtitle, children }) {
  usePageTitle(title);
  return html`
    <header class="page-header">
      <div><h1>${title}</h1>${subtitle && html`<p class="muted">${subtitle}</p>`}</div>
      <div class="actions">${children}</div>
    </header>
  `;
}

export const Section = ({ title, description, actions, children }) => html`
  <section>
    <header class="section-header">
      <div><h2>${title}</h2>${description && html`<p class="muted">${description}</p>`}</div>
      <div class="actions">${actions}</div>
    </header>
    ${children}
  </section>
`;

export const EmptyState = ({ icon, title, text, children }) => html`
  <div class="empty-state">
    ${icon && html`<${Icon} name=${icon} />`}
    <h2>${title}</h2>
    ${text && html`<p class="muted">${text}</p>`}
    <div class="actions">${children}</div>
  </div>
`;

export const Badge = ({ tone, text }) => html`<span class=${joinClasses("badge", tone)}>${capitalize(text)}</span>`;
export const Spinner = ({ text = "Loading…" }) => html`<p class="spinner" role="status">${text}</p>`;

export const Notice = ({ tone = "warning", text, children }) => html`
  <div class="notice ${tone}" role=${tone === "error" ? "alert" : null}><p>${formatSentence(text)}</p>${children}</div>
`;

export const LoadError = ({ error, onRetry }) => html`
  <${Notice} tone="error" text="This could not be loaded. ${error.message}">
    <${Button} onClick=${onRetry}>Try again<//>
  <//>
`;

/** Render `children(data)` once `resource`, from useResource, has loaded. */
export function Loaded({ resource: { data, error, reload }, children }) {
  return [
    error && html`<${LoadError} error=${error} onRetry=${reload} />`,
    data === undefined ? !error && html`<${Spinner} />` : children(data),
  ];
}

/** `tabs` holds `[label, href, isCurrent]`; false entries are skipped. */
export function Tabs({ label, tabs }) {
  const renderTab = ([text, href, isCurrent]) => html`<a href=${href} aria-current=${isCurrent && "page"}>${text}</a>`;
  return html`<nav class="tabs" aria-label=${label}>${tabs.filter(Boolean).map(renderTab)}</nav>`;
}

/** On a narrow screen each row becomes a card, with the column names as labels. */
export function Table({ columns, rows }) {
  const renderRow = (cells) =>
    html`<tr>${cells.map((cell, index) => html`<td data-label=${columns[index]}><div>${cell}</div></td>`)}</tr>`;
  const renderColumn = (column) => (column ? html`<th scope="col">${column}</th>` : html`<td />`);
  return html`
    <table class="card">
      <thead><tr>${columns.map(renderColumn)}</tr></thead>
      <tbody>${rows.map(renderRow)}</tbody>
    </table>
  `;
}

/** An image that leaves a plain tile if it cannot be loaded. */
export function Thumbnail({ src, alt = "", onError, ...attributes }) {
  const [failedSrc, setFailedSrc] = useState();
  const ref = useRef();
  useLayoutEffect(() => {
    // An unfinished download would hold one of the browser's six connections after the tile has gone.
    const image = ref.current;
    return () => image?.complete === false && image.removeAttribute("src");
  }, []);
  if (!src || src === failedSrc) return html`<span class="thumbnail missing"><${Icon} name="photos" /></span>`;
  const handleError = () => (setFailedSrc(src), onError?.());
  return html`
    <img class="thumbnail" ref=${ref} src=${src} alt=${alt} draggable=${false} onError=${handleError} ...${attributes} />
  `;
}
