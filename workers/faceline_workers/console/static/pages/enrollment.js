// Enrolling portraits: first a preview of who they will become, then a report.

import { FormDialog, openDialog } from "../components/dialog.js";
import { Loaded, Table } from "../components/widgets.js";
import { applyEdit, resolvePerson } from "../lib/edits.js";
import { getPartEnd, stripRootDirectory, toFormData } from "../lib/files.js";
import { formatCount, formatList, formatNumber, formatSentence } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { postJson, sendRequest } from "../lib/http.js";
import { html, useState } from "../lib/preact.js";

const MAX_PART_BYTES = 256 * 2 ** 20;
const MAX_PART_FILE_COUNT = 1000;
const MAX_LISTED_COUNT = 200;

function describeReport({ enrolled, people, unchanged }) {
  const repeats = unchanged ? ` ${formatCount(unchanged, "photo was", "photos were")} there already.` : "";
  return `Enrolled ${formatCount(enrolled, "photo")} of ${formatCount(people, "person", "people")}.${repeats}`;
}

const renderIssues = (title, issues) =>
  issues.length > 0 &&
  html`<h3>${title}: ${formatCount(issues.length, "file")}</h3>
    <${Table} columns=${["File", "Why"]} rows=${issues.slice(0, MAX_LISTED_COUNT).map(({ source, reason }) => [source, formatSentence(reason)])} />`;

async function enrollFiles(entries, person, onProgress) {
  const [refused, flagged] = [[], []];
  for (let start = 0, end; start < entries.length; start = end) {
    end = getPartEnd(entries, start, MAX_PART_BYTES, MAX_PART_FILE_COUNT);
    const body = toFormData(entries.slice(start, end), { person });
    onProgress(start);
    const report = await applyEdit(() => sendRequest("POST", "/people", { body }), describeReport);
    refused.push(...report.refused);
    flagged.push(...report.flagged);
  }
  const children = [renderIssues("Not enrolled", refused), renderIssues("Enrolled, but worth a look", flagged)];
  if (refused.length || flagged.length) openDialog(FormDialog, { title: "Some files need attention", children });
}

function EnrollmentDialog({ directory, entries, person }) {
  const [isOnePerson, setIsOnePerson] = useState(false);
  const [sentCount, setSentCount] = useState(0);
  const sharedName = person?.name ?? (isOnePerson ? directory : null);
  const loadPreview = () =>
    postJson("/enrollment-preview", { paths: entries.map(({ path }) => path), person: sharedName });
  const preview = useResource(loadPreview, [sharedName]);

  const renderPerson = ({ name, photo_count: photoCount }) => html`
    <div><dt>${name}</dt><dd>${formatCount(photoCount, "photo")}</dd></div>
  `;
  const renderPreview = ({ people, archives, other_count: otherCount }) => html`
    ${people.length > 0 && html`<dl class="receipt scrollable" tabindex="0">${people.slice(0, MAX_LISTED_COUNT).map(renderPerson)}</dl>`}
    ${people.length > MAX_LISTED_COUNT && html`<p>And ${formatNumber(people.length - MAX_LISTED_COUNT)} more.</p>`}
    ${
      archives.length > 0 &&
      html`<p>The photos in ${formatList(archives)} are named ${sharedName ?? "after the folders or files inside"}.</p>`
    }
    ${otherCount > 0 && html`<p class="muted">${formatCount(otherCount, "other file")}: left out if hidden or not an image.</p>`}
  `;
  const personCount = preview.data?.people.length;
  const title = person
    ? `Add portraits of ${person.name}?`
    : personCount
      ? `Enroll ${formatCount(personCount, "person", "people")}?`
      : "Enroll these files?";
  const isFlatDirectory = directory && !person && entries.every(({ path }) => !path.includes("/"));
  const enroll = async () =>
    enrollFiles(entries, person?.id ?? (sharedName && (await resolvePerson({ name: sharedName }))), setSentCount);
  return html`
    <${FormDialog} title=${title} submitLabel="Enroll" onSubmit=${enroll} canSubmit=${Boolean(personCount || preview.data?.archives.length)}>
      <${Loaded} resource=${preview}>${renderPreview}<//>
      ${
        isFlatDirectory &&
        html`<label class="option">
        <input type="checkbox" checked=${isOnePerson} onChange=${() => setIsOnePerson(!isOnePerson)} />
        <span>These are all one person, called ${directory}</span>
      </label>`
      }
      ${sentCount > 0 && html`<progress max=${entries.length} value=${sentCount} aria-label="Enrolled" />`}
    <//>
  `;
}

/** `person`, if given, is in all of the photos. */
export const previewEnrollment = (entries, person) =>
  openDialog(EnrollmentDialog, { ...stripRootDirectory(entries), person });
