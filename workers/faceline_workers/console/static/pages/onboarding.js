// The first visit: from no photos to named people.

import { FileButton } from "../components/file-drop.js";
import { Icon } from "../components/icon.js";
import { Notice, Spinner } from "../components/widgets.js";
import { usePageTitle, useResource } from "../lib/hooks.js";
import { getJson } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { hasPermission } from "../lib/session.js";
import { enqueueUpload } from "../lib/uploads.js";
import { RecipeAdvice } from "./recipe.js";

const STEPS = [
  ["imports", "Add photos", "Drop a folder, a zip or single photos. Nothing leaves your machines."],
  ["review", "Name each person once", "Faceline clusters the faces. Type a name for each cluster."],
  ["people", "Names spread", "Every other photo of that person is named, now and in later imports."],
];

export function Welcome({ isBusy }) {
  usePageTitle("Photos");
  const renderStep = ([icon, title, text]) =>
    html`<li class="card"><${Icon} name=${icon} /><h2>${title}</h2><p class="muted">${text}</p></li>`;
  const uploadControls = html`
    <div class="actions">
      <${FileButton} kind="primary large" isDirectory onFiles=${enqueueUpload}>Choose a folder<//>
      <${FileButton} kind="large" onFiles=${enqueueUpload}>Choose files<//>
    </div>
    <p class="muted">For a large archive, <code>faceline sync DIRECTORY</code> reads it where it is.</p>
  `;
  return html`
    <div class="welcome">
      <h1>Name the people in your photos</h1>
      <ol>${STEPS.map(renderStep)}</ol>
      ${
        isBusy
          ? html`<${Spinner} text="Finding faces…" /><a href="#/imports">See the progress</a>`
          : hasPermission("submit")
            ? uploadControls
            : html`<p class="muted">There are no photos yet.</p>`
      }
    </div>
  `;
}

async function loadProgress(signal) {
  const [people, jobs] = await Promise.all([
    getJson("/catalog/people", { limit: 1 }, signal),
    getJson("/jobs", { limit: 1 }, signal),
  ]);
  const needsNames = !people.items.length && (await getJson("/review", { limit: 1 }, signal)).items.length > 0;
  return { needsNames, latestJob: jobs[0] };
}

/** Leads on to Review while nobody has been named, and offers another recipe if this one is failing. */
export function NextStep() {
  const { data } = useResource(loadProgress, []);
  if (!data || !hasPermission("curate")) return null;
  return html`
    ${data.latestJob && html`<${RecipeAdvice} job=${data.latestJob} />`}
    ${
      data.needsNames &&
      html`<${Notice} tone="info" text="Faceline has clustered the faces it found. Tell it who they are.">
      <a class="button primary" href="#/review">Name people</a>
    <//>`
    }
  `;
}
