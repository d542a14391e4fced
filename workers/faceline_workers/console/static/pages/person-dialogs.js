// Renaming, merging and erasing a person.

import { FormDialog, openDialog } from "../components/dialog.js";
import { PersonDialog } from "../components/person-input.js";
import { Loaded } from "../components/widgets.js";
import { applyEdit, resolvePerson } from "../lib/edits.js";
import { formatNumber } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { path, postJson, sendRequest } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { navigate } from "../lib/router.js";
import { invalidateData } from "../lib/store.js";
import { getPersonHref } from "../lib/urls.js";

const RECEIPT_LABELS = {
  gallery_photos: "Gallery photos",
  named_faces: "Named faces",
  unnamed_faces: "Unnamed faces that match them",
  labels: "Labels",
  photos: "Photos that those faces are in",
  model_versions: "Model versions rewritten",
};

export function RenameDialog({ person }) {
  const rename = ({ name }) =>
    applyEdit(
      () => sendRequest("PATCH", path`/people/${person.id}`, { body: { name } }),
      (renamed) => `Renamed ${person.name} to ${renamed.name}.`,
    );
  return html`
    <${FormDialog} title="Rename ${person.name}" submitLabel="Rename" onSubmit=${rename}>
      <label class="field">New name
        <input name="name" required autocomplete="off" defaultValue=${person.name} onFocus=${({ target }) => target.select()} />
      </label>
    <//>
  `;
}

export const mergePeople = (person, targetId) =>
  applyEdit(
    () => postJson(path`/people/${person.id}/merge`, { into: targetId }),
    (target) => `Merged ${person.name} into ${target.name}.`,
  );

export function MergeDialog({ person }) {
  async function merge(target) {
    const targetId = await resolvePerson(target);
    if (!targetId.startsWith("id:")) throw new Error(`Nobody is called “${target.name}”. Choose a name from the list.`);
    navigate(getPersonHref((await mergePeople(person, targetId)).id), { replace: true });
  }
  return html`
    <${PersonDialog} title="Merge ${person.name} into someone else" submitLabel="Merge" allowNew=${false} onSubmit=${merge}
      text="All their faces and gallery photos go to the person you choose. You can undo this." />
  `;
}

/** The server puts commands between backticks. */
const renderRemainder = (text) =>
  html`<li>${text.split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part))}</li>`;

function Receipt({ receipt }) {
  const renderCount = ([field, label]) => html`<div><dt>${label}</dt><dd>${formatNumber(receipt[field])}</dd></div>`;
  return html`
    <dl class="receipt">${Object.entries(RECEIPT_LABELS).map(renderCount)}</dl>
    ${
      receipt.remaining.length > 0 &&
      html`<h3>What remains</h3><ul class="bullets">${receipt.remaining.map(renderRemainder)}</ul>`
    }
  `;
}

export function ErasureDialog({ person }) {
  const erasePath = path`/people/${person.id}/erase`;
  const dryRun = useResource(() => postJson(erasePath, { dry_run: true }), [person.id]);
  async function erase(fields) {
    const receipt = await postJson(erasePath, { block_future: "block_future" in fields });
    navigate("#/people", { replace: true });
    invalidateData();
    openDialog(FormDialog, { title: `${person.name} was erased`, children: html`<${Receipt} receipt=${receipt} />` });
  }
  return html`
    <${FormDialog} title="Erase ${person.name}?" submitLabel="Erase permanently" isDestructive
      canSubmit=${Boolean(dryRun.data)} onSubmit=${erase}>
      <p>Their name, face crops and embeddings are removed everywhere. This cannot be undone.</p>
      ${dryRun.data ? html`<${Receipt} receipt=${dryRun.data} />` : html`<${Loaded} resource=${dryRun} />`}
      <label class="option">
        <input type="checkbox" name="block_future" />
        <span>Also drop their face from future photos<small>Faceline keeps nameless embeddings for this.</small></span>
      </label>
    <//>
  `;
}
