// Why a photo got its result: each face on its feature line, and what each attempt detected.

import { FormDialog } from "../components/dialog.js";
import { Badge, Loaded, Table, Thumbnail } from "../components/widgets.js";
import { formatCount, formatScore } from "../lib/format.js";
import { getJson, path } from "../lib/http.js";
import { html, useEffect, useState } from "../lib/preact.js";
import { getPreviewUrl } from "../lib/urls.js";

const MAX_CANDIDATE_COUNT = 8;
/** The fraction of the line's length drawn beyond each end, since mu can be outside [0, 1]. */
const LINE_MARGIN = 0.25;

const renderCrop = (base64) => html`<${Thumbnail} src=${base64 && `data:image/jpeg;base64,${base64}`} />`;
const getLineStyle = (mu) => ({
  left: `${100 * Math.min(Math.max((mu + LINE_MARGIN) / (1 + 2 * LINE_MARGIN), 0), 1)}%`,
});

function FeatureLine({ face: { line, crop, nameable }, person, threshold }) {
  if (!line) {
    const reason = nameable
      ? "Nobody is named yet, so there is no one to compare it with."
      : "It is too unclear to name.";
    return html`<section>${renderCrop(crop)}<p class="muted">${reason}</p></section>`;
  }
  const renderEnd = (end, mu) =>
    html`<figure style=${getLineStyle(mu)}>${renderCrop(end.crop)}<small title=${end.source}>${end.source}</small></figure>`;
  return html`
    <section>
      <h3>${person ? `Named ${person}` : `Unknown; nearest to ${line.person}`}</h3>
      <p class="muted">
        Score ${formatScore(line.score)} against a threshold of ${formatScore(threshold)}, at distance${" "}
        ${line.distance.toFixed(3)} from the line through two gallery photos.
        ${!nameable && " The face is too small, blurred or turned away to be named safely."}
      </p>
      <div class="feature-line">
        <figure class="query" style=${getLineStyle(line.mu)}>${renderCrop(crop)}<strong>μ = ${line.mu.toFixed(2)}</strong></figure>
        ${line.ends.map(renderEnd)}
      </div>
    </section>
  `;
}

function Attempt({ title, src, page: { width, height }, attempt }) {
  const candidates = attempt.candidates.filter(({ accepted }, rank) => accepted || rank < MAX_CANDIDATE_COUNT);
  const renderRegions = (kind, regions) =>
    regions.map(([x, y, r]) => html`<circle class=${kind} cx=${x} cy=${y} r=${r} />`);
  const renderTriangle = ({ points, accepted }) =>
    html`<polygon class=${accepted ? "accepted" : "rejected"} points=${points.join(" ")} />`;
  const toRow = ({ accepted, measures }) => [
    html`<${Badge} tone=${accepted && "good"} text=${accepted ? "face" : "rejected"} />`,
    ...measures.map((value) => value?.toPrecision(3) ?? "–"),
  ];
  return html`
    <section class="attempt">
      <h3>${title}</h3>
      <svg viewBox="0 0 ${width} ${height}" role="img" aria-label="Regions and candidates">
        <image href=${src} width=${width} height=${height} preserveAspectRatio="none" />
        ${renderRegions("eye", attempt.eye_regions)}${renderRegions("mouth", attempt.mouth_regions)}
        ${candidates.map(renderTriangle).reverse()}
      </svg>
      <ul class="legend">
        <li class="eye">${formatCount(attempt.eye_regions.length, "eye region")}</li>
        <li class="mouth">${formatCount(attempt.mouth_regions.length, "mouth region")}</li>
        <li class="accepted">${formatCount(attempt.candidates.length, "candidate")}</li>
      </ul>
      ${candidates.length > 0 && html`<${Table} columns=${["Candidate", ...attempt.columns]} rows=${candidates.map(toRow)} />`}
    </section>
  `;
}

function renderExplanation(photoId, { record, recipe, threshold, pages, faces }) {
  const renderFace = (face, index) =>
    html`<${FeatureLine} face=${face} person=${record.faces[index].person} threshold=${threshold} />`;
  const renderAttempts = (page) =>
    page.attempts.map((attempt, index) => {
      const title = `${pages.length > 1 ? `Page ${page.page}, attempt` : "Attempt"} ${index + 1}: ${attempt.rung}`;
      return html`<${Attempt} title=${title} src=${getPreviewUrl(photoId, 1024, page.page)} page=${page} attempt=${attempt} />`;
    });
  return html`
    <div class="explanation" tabindex="0">
      <p class="muted">The photo was analyzed again with version ${record.model} (${recipe}), without its labels.</p>
      ${faces.map(renderFace)}${pages.map(renderAttempts)}
    </div>
  `;
}

export function ExplanationDialog({ photoId }) {
  // Not useResource: the analysis is too costly to repeat whenever other data changes.
  const [resource, setResource] = useState({});
  function reload() {
    getJson(path`/photos/${photoId}/explanation`).then(
      (data) => setResource({ data }),
      (error) => setResource({ error, reload }),
    );
  }
  useEffect(reload, []);
  return html`
    <${FormDialog} title="Explanation">
      <${Loaded} resource=${resource}>${(explanation) => renderExplanation(photoId, explanation)}<//>
    <//>
  `;
}
