// The stages, the workers that serve them, and the shards.

import { Badge, Loaded, Notice, Section, Table } from "../components/widgets.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson } from "../lib/http.js";
import { html } from "../lib/preact.js";

const POLL_MILLISECONDS = 2000;
const STAGES = {
  segment: ["Segment", "Decodes photos, finds face regions"],
  candidates: ["Candidates", "Proposes faces"],
  select: ["Select", "Keeps the faces, retries the rest"],
  recognise: ["Recognize", "Searches the gallery"],
};

export function Stages({ health }) {
  function renderStage([stage, [title, purpose]]) {
    const queues = Object.entries(health.queues).filter(([queue]) => queue.startsWith(stage));
    const queuedCount = queues.reduce((sum, [, depth]) => sum + depth, 0);
    const workers = health.workers.filter((worker) => worker.stages.includes(stage));
    const busyCount = workers.filter((worker) => worker.busy_with === stage).length;
    const tone = !workers.length ? "bad" : busyCount || queuedCount ? "info" : "";
    return html`
      <li class="card ${tone}">
        <strong>${title}</strong><small>${purpose}</small>
        <p>
          ${formatCount(queuedCount, "batch", "batches")} queued<br />
          ${workers.length ? `${busyCount} of ${formatCount(workers.length, "worker")} busy` : "No worker"}
        </p>
      </li>
    `;
  }
  return html`<ol class="stages" aria-label="Stages">${Object.entries(STAGES).map(renderStage)}</ol>`;
}

const toWorkerRow = ({ id, stages, group, busy_with: busyWith }) => [
  id,
  stages.join(", "),
  group ?? "–",
  html`<${Badge} tone=${busyWith && "info"} text=${busyWith ?? "idle"} />`,
];
const toGroupRow = ({ group, shards, workers }) => [
  group,
  shards.join(", "),
  workers ? formatNumber(workers) : html`<${Badge} tone="bad" text="none" />`,
];

export function WorkersSection() {
  const resource = useResource((signal) => getJson("/health", {}, signal), [], { pollMilliseconds: POLL_MILLISECONDS });
  const renderHealth = (health) => html`
    ${health.problems.map((problem) => html`<${Notice} text=${problem} />`)}
    <${Stages} health=${health} />
    ${
      health.workers.length > 0 &&
      html`<${Table} columns=${["Worker", "Stages", "Search group", "Now"]} rows=${health.workers.map(toWorkerRow)} />`
    }
    ${
      health.groups.length > 1 &&
      html`<${Table} columns=${["Search group", "Shards", "Workers"]} rows=${health.groups.map(toGroupRow)} />`
    }
  `;
  const isOk = resource.data?.ok;
  const badge =
    resource.data &&
    html`<${Badge} tone=${isOk ? "good" : "caution"} text=${isOk ? "all parts are up" : "needs attention"} />`;
  return html`<${Section} title="Workers" actions=${badge}><${Loaded} resource=${resource}>${renderHealth}<//><//>`;
}
