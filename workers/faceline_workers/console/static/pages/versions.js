// Model versions: training a new one, and rolling back to an earlier one.

import { FormDialog, confirmAction, openDialog } from "../components/dialog.js";
import { showToast } from "../components/toasts.js";
import { Badge, Button, Loaded, Section, Table } from "../components/widgets.js";
import { capitalize, formatCount, formatNumber, formatPercent, formatScore, formatTime } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, path, postJson } from "../lib/http.js";
import { html, useState } from "../lib/preact.js";
import { navigate } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { invalidateData } from "../lib/store.js";
import { getJobHref } from "../lib/urls.js";

const PAGE_SIZE = 8;
const COLUMNS = ["Version", "Change", "Recipe", "People", "Photos", "Held-out accuracy", "Threshold", ""];

function ActivationDialog({ version, verb }) {
  const preview = useResource((signal) => getJson(path`/models/${version}/rollback-preview`, {}, signal), [version]);
  async function activate() {
    await postJson(path`/models/${version}/activate`);
    invalidateData();
    showToast(`Version ${version} is active. Activate the previous one to go back.`);
  }
  const renderPerson = ({ name, photos, removed }) => html`
    <li><strong>${name}</strong> ${removed ? "is no longer recognized" : `loses ${formatCount(photos.length, "gallery photo")}`}</li>
  `;
  const renderPreview = ({ people, photo_count: photoCount }) =>
    people.length
      ? html`<p>This drops ${formatCount(photoCount, "gallery photo")} of ${formatCount(people.length, "person", "people")}:</p>
          <ul class="bullets scrollable" tabindex="0">${people.map(renderPerson)}</ul>`
      : html`<p>No person or gallery photo is dropped.</p>`;
  return html`
    <${FormDialog} title="${verb} version ${version}?" submitLabel=${verb.replace(" to", "")} onSubmit=${activate}
      isDestructive=${preview.data?.people.length > 0} canSubmit=${Boolean(preview.data)}>
      <${Loaded} resource=${preview}>${renderPreview}<//>
      <p class="muted">Labels are kept.</p>
    <//>
  `;
}

const confirmTraining = () =>
  confirmAction({
    title: "Train a new version?",
    text: "The workers rebuild the model from the stored gallery photos, and activate it.",
    submitLabel: "Train",
    onSubmit: async () => navigate(getJobHref((await postJson("/models/train")).id)),
  });

export function VersionsSection() {
  const [shownCount, setShownCount] = useState(PAGE_SIZE);
  const loadModels = (signal) => getJson("/models", { limit: shownCount + 1 }, signal);
  const resource = useResource(loadModels, [shownCount], { keepPrevious: true });
  const isAdmin = hasPermission("admin");

  function toRow(model, index, models) {
    const verb = models.slice(0, index).some(({ active }) => active) ? "Roll back to" : "Activate";
    const onClick = () => openDialog(ActivationDialog, { version: model.name, verb });
    return [
      html`<strong class="nowrap">${model.name}</strong>`,
      html`${capitalize(model.note)}<small>${formatTime(model.created)}</small>`,
      model.recipe,
      formatNumber(model.people),
      formatNumber(model.photos),
      model.held_out_accuracy === null ? "–" : formatPercent(model.held_out_accuracy),
      model.people ? formatScore(model.threshold) : "–",
      model.active
        ? html`<${Badge} tone="good" text="active" />`
        : isAdmin && html`<${Button} kind="small" onClick=${onClick}>${verb.replace(" to", "")}<//>`,
    ];
  }
  const renderModels = (models) => html`
    ${
      models.length
        ? html`<${Table} columns=${COLUMNS} rows=${models.slice(0, shownCount).map(toRow)} />`
        : html`<p class="muted">The first version is created with the first import.</p>`
    }
    ${
      models.length > shownCount &&
      html`<div class="actions centered"><${Button} onClick=${() => setShownCount(shownCount + 3 * PAGE_SIZE)}>Show older<//></div>`
    }
  `;
  return html`
    <${Section} title="Model versions" description="Changes to the gallery create a new version."
      actions=${isAdmin && html`<${Button} onClick=${confirmTraining}>Train<//>`}>
      <${Loaded} resource=${resource}>${renderModels}<//>
    <//>
  `;
}
