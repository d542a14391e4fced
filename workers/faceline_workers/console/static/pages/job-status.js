// A job's title, state and progress, as the Imports pages show them.

import { Badge } from "../components/widgets.js";
import { formatCount, formatDuration, formatNumber } from "../lib/format.js";
import { html } from "../lib/preact.js";

const TONES_BY_STATE = { done: "good", running: "info", queued: "info", waiting: "caution", cancelled: "caution" };

/** The inbox job never ends, but it is idle while no file is pending. */
export const isIdle = (job) => Boolean(job.ended) || (job.id === "inbox" && !job.counts.pending);
export const getJobTitle = (job) => (job.id === "inbox" ? "Inbox" : job.title || job.id);

export function JobBadge({ job }) {
  if (job.error) return html`<${Badge} tone="bad" text="failed" />`;
  if (job.state === "running" && isIdle(job)) return html`<${Badge} text="watching" />`;
  return html`<${Badge} tone=${TONES_BY_STATE[job.state]} text=${job.state} />`;
}

export function JobProgress({ job }) {
  const { total, pending, failed, faces } = job.counts;
  const processed = `${formatNumber(total - pending)} of ${formatCount(total, "file")}`;
  const facts = isIdle(job)
    ? [pending ? processed : formatCount(total, "file"), job.kind === "photos" && formatCount(faces, "face")]
    : [
        processed,
        job.rate && `${formatNumber(job.rate)} a second`,
        job.seconds_left && `${formatDuration(job.seconds_left)} left`,
      ];
  const problems = [
    job.ended && pending && `${formatNumber(pending)} not processed`,
    failed && `${formatNumber(failed)} failed`,
  ];
  return html`
    <div class="job-progress">
      <p class="muted">
        ${facts.filter(Boolean).join(" · ")}
        ${problems.filter(Boolean).map((text) => html` · <span class="error-text">${text}</span>`)}
      </p>
      ${!isIdle(job) && html`<progress max=${total || 1} value=${total - pending} aria-label="Progress" />`}
    </div>
  `;
}
