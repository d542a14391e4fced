// Collections: switching between them, creating and deleting them.

import { FormDialog, openDialog } from "../components/dialog.js";
import { Badge, Button, Loaded, Section } from "../components/widgets.js";
import { useResource } from "../lib/hooks.js";
import { collectionName, getJson, path, postJson, sendRequest } from "../lib/http.js";
import { html, useState } from "../lib/preact.js";
import { currentKey } from "../lib/session.js";
import { invalidateData } from "../lib/store.js";

const DEFAULT_COLLECTION = "default";

const getCurrentName = () => collectionName ?? currentKey.value.collection ?? DEFAULT_COLLECTION;
/** Switching loads the console afresh, so that no state of one collection can reach another. */
const getCollectionHref = (name) => path`/?collection=${name}#/photos`;
export const useCollections = () => useResource((signal) => getJson("/collections", {}, signal), []);

export function CollectionSwitcher() {
  const collections = useCollections().data ?? [];
  if (collections.length < 2 && collections.every(({ name }) => name === getCurrentName())) return null;
  return html`
    <select aria-label="Collection" value=${getCurrentName()} onChange=${({ target }) => location.assign(getCollectionHref(target.value))}>
      ${collections.map(({ name }) => html`<option key=${name}>${name}</option>`)}
    </select>
  `;
}

const CreationDialog = () => html`
  <${FormDialog} title="New collection" submitLabel="Create" onSubmit=${({ name }) => postJson("/collections", { name }).then(invalidateData)}>
    <label class="field">Name<input name="name" required autocomplete="off" /></label>
    <small>Lowercase letters, digits and hyphens.</small>
  <//>
`;

function DeletionDialog({ name }) {
  const [typedName, setTypedName] = useState("");
  async function deleteCollection() {
    await sendRequest("DELETE", path`/collections/${name}`);
    if (name === getCurrentName()) location.replace("/#/settings/collections");
    else invalidateData();
  }
  return html`
    <${FormDialog} title="Delete ${name}?" submitLabel="Delete permanently" isDestructive canSubmit=${typedName === name} onSubmit=${deleteCollection}>
      <p>All of its photos, people, labels and versions are deleted. This cannot be undone.</p>
      <label class="field">Type its name to confirm<input autocomplete="off" onInput=${({ target }) => setTypedName(target.value)} /></label>
    <//>
  `;
}

const renderCollection = ({ name }) => html`
  <li class="setting" key=${name}>
    <strong>${name}</strong>
    <div class="actions">
      ${name === getCurrentName() ? html`<${Badge} tone="good" text="current" />` : html`<a class="button small" href=${getCollectionHref(name)}>Open</a>`}
      ${
        name !== DEFAULT_COLLECTION &&
        html`<${Button} kind="small destructive" onClick=${() => openDialog(DeletionDialog, { name })}>Delete<//>`
      }
    </div>
  </li>
`;

export function CollectionsSection() {
  const resource = useCollections();
  return html`
    <${Section} title="Collections" description="Each has its own photos, people and settings. They share only the workers."
      actions=${html`<${Button} icon="plus" onClick=${() => openDialog(CreationDialog)}>New collection<//>`}>
      <${Loaded} resource=${resource}>${(collections) => html`<ul class="card rows">${collections.map(renderCollection)}</ul>`}<//>
    <//>
  `;
}
