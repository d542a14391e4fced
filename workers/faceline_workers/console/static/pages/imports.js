// How photos arrive: uploads in progress, synced sources and jobs.

import { DropOverlay, FileButton } from "../components/file-drop.js";
import { Button, Loaded, PageHeader, Section } from "../components/widgets.js";
import { formatBytes, formatCount, formatTime } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { getHref } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { useStore } from "../lib/store.js";
import { discardUpload, enqueueUpload, hasFiles, resumeUpload, uploads } from "../lib/uploads.js";
import { getJobHref } from "../lib/urls.js";
import { JobBadge, JobProgress, getJobTitle } from "./job-status.js";
import { SyncedSources } from "./sources.js";

const PAGE_SIZE = 30;
const POLL_MILLISECONDS = 1500;

function describeUpload(upload) {
  const position = `${formatBytes(upload.sentBytes)} of ${formatBytes(upload.totalBytes)}`;
  if (upload.state === "queued") return "Queued";
  if (upload.state === "sending")
    return upload.error ?? (upload.sentBytes === upload.totalBytes ? "Storing…" : position);
  return `Interrupted at ${position}. ${upload.error ?? "Drop or choose the same files again to resume."}`;
}

const renderUpload = (upload) => html`
  <li class="job-row" key=${upload.id}>
    <div><strong>${upload.title}</strong><small>${formatCount(upload.fileCount, "file")}</small></div>
    <div class="job-progress">
      <p class=${upload.state === "interrupted" ? "error-text" : "muted"}>${describeUpload(upload)}</p>
      <progress max=${upload.totalBytes || 1} value=${upload.sentBytes} aria-label="Uploaded" />
    </div>
    <div class="actions">
      ${
        upload.state === "interrupted" &&
        hasFiles(upload) &&
        html`<${Button} kind="small" onClick=${() => resumeUpload(upload)}>Resume<//>`
      }
      <${Button} kind="small" onClick=${() => discardUpload(upload)}>Cancel<//>
    </div>
  </li>
`;

const renderJob = (job) => html`
  <li class="job-row" key=${job.id}>
    <div><a href=${getJobHref(job.id)}>${getJobTitle(job)}</a><small>${formatTime(job.created)}</small></div>
    <${JobProgress} job=${job} />
    <${JobBadge} job=${job} />
  </li>
`;

function Jobs({ offset }) {
  const loadJobs = (signal) => getJson("/jobs", { offset, limit: PAGE_SIZE + 1 }, signal);
  const resource = useResource(loadJobs, [offset], { pollMilliseconds: POLL_MILLISECONDS });
  function renderJobs(allJobs) {
    const jobs = allJobs.slice(0, PAGE_SIZE).filter((job) => job.id !== "inbox" || job.counts.total);
    return html`
      ${jobs.length ? html`<ul class="card rows" aria-label="Jobs">${jobs.map(renderJob)}</ul>` : html`<p class="muted">None yet.</p>`}
      <div class="actions centered">
        ${offset > 0 && html`<a class="button" href="#/imports">Newest</a>`}
        ${allJobs.length > PAGE_SIZE && html`<a class="button" href=${getHref({ offset: offset + PAGE_SIZE })}>Older</a>`}
      </div>
    `;
  }
  return html`<${Section} title="Jobs"><${Loaded} resource=${resource}>${renderJobs}<//><//>`;
}

export function ImportsPage({ query }) {
  const unfinishedUploads = useStore(uploads);
  const dropZone = html`
    <div class="drop-zone">
      <div>
        <h2>Drop photos, a folder or a zip here</h2>
        <p class="muted">You can keep working, and add more, while they upload.</p>
      </div>
      <div class="actions">
        <${FileButton} kind="primary" onFiles=${enqueueUpload}>Choose files<//>
        <${FileButton} isDirectory onFiles=${enqueueUpload}>Choose a folder<//>
      </div>
    </div>
    <${DropOverlay} targets=${[{ label: "Add to the archive", icon: "imports", onFiles: enqueueUpload }]} />
  `;
  return html`
    <${PageHeader} title="Imports" />
    ${hasPermission("submit") && dropZone}
    ${
      unfinishedUploads.length > 0 &&
      html`<${Section} title="Uploads"><ul class="card rows" aria-label="Uploads">${unfinishedUploads.map(renderUpload)}</ul><//>`
    }
    ${hasPermission("read") && html`<${SyncedSources} />`}
    <${Jobs} offset=${Number(query.get("offset"))} />
  `;
}
