// The filters of the Photos page. Their values are the location's query parameters, named as in the API.

import { Icon } from "../components/icon.js";
import { PersonInput } from "../components/person-input.js";
import { showToast } from "../components/toasts.js";
import { resolvePerson } from "../lib/edits.js";
import { useResource } from "../lib/hooks.js";
import { getJson, path } from "../lib/http.js";
import { html, useId, useState } from "../lib/preact.js";
import { updateQuery } from "../lib/router.js";
import { getJobTitle } from "./job-status.js";

const JOB_OPTION_COUNT = 100;

export function parseFilters(query) {
  const scalars = ["from", "to", "prefix", "job", "unknown"].map((name) => [name, query.get(name)]);
  return { person: query.getAll("person"), ...Object.fromEntries(scalars) };
}

export const hasFilters = (filters) => Object.values(filters).some((value) => value?.length);

function PersonChip({ personId, onRemove }) {
  const { data } = useResource((signal) => getJson(path`/people/${personId}`, {}, signal), [personId]);
  const name = data?.name ?? "…";
  return html`<button class="chip" aria-label="Remove ${name}" onClick=${onRemove}>${name}<${Icon} name="close" /></button>`;
}

function PeopleFilter({ personIds }) {
  const [draft, setDraft] = useState({ name: "" });
  async function addPerson(person) {
    const personId = await resolvePerson(person);
    if (!personId.startsWith("id:"))
      return showToast(`Nobody is called “${person.name}”. Choose a name from the list.`);
    setDraft({ name: "" });
    updateQuery({ person: [...new Set([...personIds, personId])] });
  }
  const renderChip = (personId) => html`
    <${PersonChip} key=${personId} personId=${personId}
      onRemove=${() => updateQuery({ person: personIds.filter((other) => other !== personId) })} />
  `;
  return html`
    <form onSubmit=${(event) => (event.preventDefault(), draft.name.trim() && addPerson(draft))}>
      <${PersonInput} label="Person" placeholder=${personIds.length ? "Together with…" : "Person"} allowNew=${false}
        value=${draft} onChange=${setDraft} onChoose=${addPerson} />
    </form>
    ${personIds.map(renderChip)}
  `;
}

function DirectoryFilter({ prefix }) {
  const listId = useId();
  const [draft, setDraft] = useState(null);
  const text = draft ?? prefix ?? "";
  const parent = text.slice(0, text.lastIndexOf("/") + 1);
  const loadChildren = (signal) => getJson("/photos/directories", { prefix: parent }, signal);
  const { data: directories = [] } = useResource(loadChildren, [parent]);
  return html`
    <input type="search" aria-label="Folder" placeholder="Folder" list=${listId} value=${text} autocomplete="off"
      onInput=${({ target }) => (setDraft(target.value), target.value || updateQuery({ prefix: null }))}
      onChange=${({ target }) => (setDraft(null), target.value && updateQuery({ prefix: target.value }))} />
    <datalist id=${listId}>${directories.map((directory) => html`<option value=${directory.prefix} />`)}</datalist>
  `;
}

function JobFilter({ jobId }) {
  const { data: jobs = [] } = useResource((signal) => getJson("/jobs", { limit: JOB_OPTION_COUNT }, signal), []);
  const options = jobs.filter((job) => job.kind === "photos" && job.counts.total);
  if (jobId && !options.some(({ id }) => id === jobId)) options.push({ id: jobId });
  return html`
    <select aria-label="Import" value=${jobId ?? ""} onChange=${({ target }) => updateQuery({ job: target.value })}>
      <option value="">All imports</option>
      ${options.map((job) => html`<option key=${job.id} value=${job.id}>${getJobTitle(job)}</option>`)}
    </select>
  `;
}

function DateFilter({ label, name, value }) {
  // While a year is typed, the input reports 0001, 0019 and 0198 on the way to 1985.
  const onChange = ({ target }) =>
    target.value.startsWith("0") || updateQuery({ [name]: target.value }, { replace: true });
  const setValue = (input) => input && input !== document.activeElement && (input.value = value ?? "");
  return html`<label class="date">${label}<input type="date" max="9999-12-31" ref=${(input) => void setValue(input)} onChange=${onChange} /></label>`;
}

export function PhotoFilters({ filters }) {
  const [isExpanded, setIsExpanded] = useState(Boolean(filters.from || filters.to || filters.prefix || filters.job));
  return html`
    <div class="filters" role="search">
      <${PeopleFilter} personIds=${filters.person} />
      <button class="button" aria-pressed=${Boolean(filters.unknown)}
        onClick=${() => updateQuery({ unknown: filters.unknown ? null : "true" })}>Unknown faces</button>
      <button class="button narrow-only" aria-expanded=${isExpanded} onClick=${() => setIsExpanded(!isExpanded)}>More</button>
      <div class=${isExpanded ? "more-filters expanded" : "more-filters"}>
        <${DateFilter} label="From" name="from" value=${filters.from} />
        <${DateFilter} label="To" name="to" value=${filters.to} />
        <${DirectoryFilter} prefix=${filters.prefix} />
        <${JobFilter} jobId=${filters.job} />
      </div>
      ${hasFilters(filters) && html`<a class="button quiet" href="#/photos">Clear</a>`}
    </div>
  `;
}
