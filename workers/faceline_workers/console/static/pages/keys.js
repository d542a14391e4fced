// API keys.

import { FormDialog, confirmAction, openDialog } from "../components/dialog.js";
import { Button, Loaded, Section, Table } from "../components/widgets.js";
import { formatDate } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, path, postJson, sendRequest } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { currentKey, hasPermission } from "../lib/session.js";
import { invalidateData } from "../lib/store.js";
import { useCollections } from "./collections.js";

const ROLE_DESCRIPTIONS = {
  read: "sees everything",
  submit: "sends photos, and sees only its own jobs",
  curate: "also names faces and enrolls people",
  admin: "also erases, deletes, and manages models and keys",
};

async function createKey({ role, description, collection, expires }) {
  const expiry = expires ? new Date(`${expires}T23:59:59`).toISOString() : null;
  const { key } = await postJson("/keys", { role, description, collection: collection || null, expires: expiry });
  invalidateData();
  const children = html`
    <p>Copy it now. It is stored hashed, and cannot be shown again.</p>
    <input readonly aria-label="The new key" value=${key} onFocus=${({ target }) => target.select()} />
  `;
  openDialog(FormDialog, { title: "Key created", children });
}

function KeyDialog() {
  const collections = useCollections().data ?? [];
  const renderRole = ([role, description]) => html`<option value=${role}>${role}: ${description}</option>`;
  return html`
    <${FormDialog} title="New key" submitLabel="Create" onSubmit=${createKey}>
      <label class="field">Description<input name="description" autocomplete="off" placeholder="Who or what it is for" /></label>
      <label class="field">Role<select name="role">${Object.entries(ROLE_DESCRIPTIONS).map(renderRole)}</select></label>
      <label class="field">Collection
        <select name="collection">
          ${hasPermission("system") && html`<option value="">All collections</option>`}
          ${collections.map(({ name }) => html`<option>${name}</option>`)}
        </select>
      </label>
      <label class="field">Expires (optional)<input name="expires" type="date" /></label>
    <//>
  `;
}

function toRow(key) {
  const confirmRevocation = () =>
    confirmAction({
      title: `Revoke ${key.description || key.id}?`,
      text: `${key.id === currentKey.value.id ? "You are signed in with this key. " : ""}Its programs and console sessions lose access within seconds. This cannot be undone.`,
      submitLabel: "Revoke",
      isDestructive: true,
      onSubmit: () => sendRequest("DELETE", path`/keys/${key.id}`).then(invalidateData),
    });
  return [
    html`${key.description}<small>${key.id}</small>`,
    key.role,
    key.collection ?? "All",
    key.expires ? formatDate(key.expires) : "Never",
    html`<${Button} kind="small destructive" onClick=${confirmRevocation}>Revoke<//>`,
  ];
}

export function KeysSection() {
  const resource = useResource((signal) => getJson("/keys", {}, signal), []);
  const renderKeys = (keys) =>
    keys.length
      ? html`<${Table} columns=${["Key", "Role", "Collection", "Expires", ""]} rows=${keys.map(toRow)} />`
      : html`<p class="muted">Only the server's own key exists.</p>`;
  return html`
    <${Section} title="Keys" description="Give each person or program a key with the least role that it needs."
      actions=${html`<${Button} icon="plus" onClick=${() => openDialog(KeyDialog)}>New key<//>`}>
      <${Loaded} resource=${resource}>${renderKeys}<//>
    <//>
  `;
}
