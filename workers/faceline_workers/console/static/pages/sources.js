// Synced directories and bucket prefixes, and syncing them again.

import { FormDialog, openDialog } from "../components/dialog.js";
import { showToast } from "../components/toasts.js";
import { Button, Loaded, Section } from "../components/widgets.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, postJson } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { hasPermission } from "../lib/session.js";
import { invalidateData } from "../lib/store.js";
import { getPhotosHref } from "../lib/urls.js";

const CHANGE_FIELDS = ["added", "changed", "moved", "removed", "failed"];

async function resyncSource(root) {
  const report = await postJson("/sources/resync", { root });
  invalidateData();
  const changes = CHANGE_FIELDS.filter((field) => report[field]).map(
    (field) => `${formatNumber(report[field])} ${field}`,
  );
  const summary = `Synced: ${changes.join(", ") || "no changes"}.`;
  if (!report.failures.length) return showToast(summary);
  const renderFailure = ({ source, reason }) =>
    html`<li><strong>${source.slice(root.length).replace(/^\//, "")}</strong>: ${reason}</li>`;
  const children = html`<p>${summary}</p><ul class="bullets scrollable" tabindex="0">${report.failures.map(renderFailure)}</ul>`;
  openDialog(FormDialog, { title: "Some files could not be read", children });
}

const renderSource = ({ root, file_count: fileCount, can_resync: canResync }) => html`
  <li class="setting" key=${root}>
    <div>
      <strong>${root}</strong>
      <p class="muted">${formatCount(fileCount, "photo")}${!canResync && " · To pick up changes, run faceline sync on the machine that has it."}</p>
    </div>
    <div class="actions">
      ${canResync && hasPermission("curate") && html`<${Button} kind="small" onClick=${() => resyncSource(root)}>Sync now<//>`}
      <a class="button small" href=${getPhotosHref({ prefix: root.replace(/\/?$/, "/") })}>Show photos</a>
    </div>
  </li>
`;

export function SyncedSources() {
  const resource = useResource((signal) => getJson("/sources", {}, signal), []);
  const description = html`<code>faceline sync DIRECTORY</code> adds a folder or a bucket.`;
  return html`
    <${Section} title="Synced sources" description=${description}>
      <${Loaded} resource=${resource}>${(sources) => sources.length > 0 && html`<ul class="card rows" aria-label="Synced sources">${sources.map(renderSource)}</ul>`}<//>
    <//>
  `;
}
