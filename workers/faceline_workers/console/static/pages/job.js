// One job: its counts, its failures, and the actions that control it.

import { confirmAction } from "../components/dialog.js";
import { Button, Loaded, Notice, PageHeader, Section, Table } from "../components/widgets.js";
import { applyEdit } from "../lib/edits.js";
import { formatCount, formatNumber, formatSentence, formatTime } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, getMediaUrl, path, postJson, sendRequest } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { getHref, navigate } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { invalidateData } from "../lib/store.js";
import { getJobHref, getPhotosHref } from "../lib/urls.js";
import { JobBadge, JobProgress, getJobTitle, isIdle } from "./job-status.js";
import { RecipeAdvice, isRecipeAdvice } from "./recipe.js";
import { Stages } from "./workers.js";

const POLL_MILLISECONDS = 1000;
const FAILURE_PAGE_SIZE = 20;

function JobActions({ job }) {
  const jobPath = path`/jobs/${job.id}`;
  const renderAction = (label, action) =>
    html`<${Button} key=${label} onClick=${() => postJson(`${jobPath}/${action}`).then(invalidateData)}>${label}<//>`;
  const renderDownload = (label, format) =>
    html`<a class="button" href=${getMediaUrl(`${jobPath}/results`, { format })} download="">Download ${label}</a>`;
  const confirmDeletion = () =>
    confirmAction({
      title: "Delete this import?",
      text: "Its uploads, records and face crops are removed, so its photos leave the archive unless another import or a synced folder has them. This cannot be undone.",
      submitLabel: "Delete",
      isDestructive: true,
      onSubmit: () => sendRequest("DELETE", jobPath).then(() => navigate("#/imports", { replace: true })),
    });
  const importNames = () =>
    applyEdit(
      () => postJson(`${jobPath}/import-names`),
      (report) => `Imported ${formatCount(report.new_labels, "name")} from the photos' metadata and sidecars.`,
    );
  const hasPhotos = job.kind === "photos";
  const retryLabel = job.state === "cancelled" ? "Resume" : isIdle(job) && job.counts.failed > 0 && "Retry failed";
  return [
    hasPermission("submit") && !job.ended && job.id !== "inbox" && renderAction("Cancel", "cancel"),
    hasPermission("submit") && hasPhotos && retryLabel && renderAction(retryLabel, "retry"),
    hasPermission("curate") && hasPhotos && isIdle(job) && html`<${Button} onClick=${importNames}>Import names<//>`,
    hasPhotos && [renderDownload("CSV", "csv"), renderDownload("JSONL", "jsonl")],
    hasPermission("admin") && job.ended && html`<${Button} kind="destructive" onClick=${confirmDeletion}>Delete<//>`,
    hasPermission("read") &&
      hasPhotos &&
      html`<a class="button primary" href=${getPhotosHref({ job: job.id })}>Show photos</a>`,
  ];
}

function Counters({ counts }) {
  const counters = {
    "Faces named": counts.named,
    "Faces unknown": counts.faces - counts.named,
    "Files with no face": counts.no_face,
    "Files skipped": counts.skipped,
    "Files failed": counts.failed,
    Retries: counts.retries,
  };
  const renderCounter = ([label, count]) =>
    html`<div class="card"><dt>${label}</dt><dd>${formatNumber(count)}</dd></div>`;
  return html`<dl class="counters">${Object.entries(counters).map(renderCounter)}</dl>`;
}

function FileList({ job, status, title, after }) {
  const loadPage = (signal) =>
    getJson(path`/jobs/${job.id}/results`, { status, after, limit: FAILURE_PAGE_SIZE }, signal);
  const resource = useResource(loadPage, [job.id, after, job.counts[status], job.ended], { keepPrevious: true });
  const toRow = (record) => [record.source, formatSentence(record.error ?? "not an image")];
  const renderPage = ({ records, next, complete }) => html`
    <${Table} columns=${["File", "Cause"]} rows=${records.map(toRow)} />
    <div class="actions centered">
      ${after && html`<a class="button" href=${getJobHref(job.id)}>First page</a>`}
      ${records.length === FAILURE_PAGE_SIZE && !complete && html`<a class="button" href=${getHref({ [status]: next })}>Next page</a>`}
    </div>
  `;
  return html`<${Section} title=${title}><${Loaded} resource=${resource}>${renderPage}<//><//>`;
}

function LiveStages() {
  const { data } = useResource((signal) => getJson("/health", {}, signal), [], { pollMilliseconds: POLL_MILLISECONDS });
  return (
    data &&
    html`<${Section} title="Stages" description="All imports share these queues and workers."><${Stages} health=${data} /><//>`
  );
}

export function JobPage({ id, query }) {
  const resource = useResource((signal) => getJson(path`/jobs/${id}`, {}, signal), [id], {
    pollMilliseconds: POLL_MILLISECONDS,
  });
  const renderFileList = (job, status, title) =>
    job.counts[status] > 0 &&
    html`<${FileList} job=${job} status=${status} title=${title} after=${query.get(status)} />`;
  const renderJob = (job) => html`
    <${PageHeader} title=${getJobTitle(job)} subtitle=${html`<${JobBadge} job=${job} /> ${formatTime(job.created)}`}>
      <${JobActions} job=${job} />
    <//>
    <${JobProgress} job=${job} />
    ${job.error && html`<${Notice} tone="error" text=${job.error} />`}
    ${
      job.state === "cancelled" &&
      job.counts.pending > 0 &&
      html`<${Notice} text="Cancelled: ${formatCount(job.counts.pending, "file was", "files were")} not processed. Resume to process them." />`
    }
    ${job.waiting_for.map((cause) => html`<${Notice} text="Waiting for ${cause}" />`)}
    <${RecipeAdvice} job=${job} />
    ${job.advice.map((advice) => !isRecipeAdvice(advice) && html`<${Notice} text=${advice} />`)}
    ${job.kind === "photos" && html`<${Counters} counts=${job.counts} />`}
    ${!isIdle(job) && hasPermission("read") && html`<${LiveStages} />`}
    ${renderFileList(job, "failed", "Failed files")}${renderFileList(job, "skipped", "Skipped files")}
  `;
  return html`<${Loaded} resource=${resource}>${renderJob}<//>`;
}
