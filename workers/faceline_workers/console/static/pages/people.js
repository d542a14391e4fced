// Everyone who has a name, and the pairs who may be one person.

import { DropOverlay, FileButton } from "../components/file-drop.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { Button, EmptyState, PageHeader, Thumbnail } from "../components/widgets.js";
import { formatCount, normalizeName } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, path } from "../lib/http.js";
import { usePagedList } from "../lib/paged-list.js";
import { html, useState } from "../lib/preact.js";
import { updateQuery } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { getCropUrl, getGalleryCropUrl, getPersonHref } from "../lib/urls.js";
import { previewEnrollment } from "./enrollment.js";
import { mergePeople } from "./person-dialogs.js";

const PAGE_SIZE = 100;
const MAX_SHOWN_MERGE_COUNT = 3;
const DISMISSED_MERGES_KEY = "dismissed-merges";

/** The URL of one of a person's gallery photos, or null. */
async function loadPortraitUrl(personId, signal) {
  const { photos } = await getJson(path`/people/${personId}`, {}, signal);
  const photo = photos.find(({ usable }) => usable) ?? photos[0];
  return photo ? getGalleryCropUrl(personId, photo.id) : null;
}

function GalleryPortrait({ personId }) {
  const { data } = useResource((signal) => loadPortraitUrl(personId, signal), [personId]);
  return html`<${Thumbnail} src=${data} />`;
}

const Portrait = ({ person }) =>
  person.cover_face
    ? html`<${Thumbnail} src=${getCropUrl(person.cover_face)} />`
    : html`<${GalleryPortrait} personId=${person.id} />`;

function MergeSuggestions() {
  const { data: suggestions = [] } = useResource((signal) => getJson("/catalog/merge-suggestions", {}, signal), []);
  const [dismissedKeys, setDismissedKeys] = useState(
    () => JSON.parse(localStorage.getItem(DISMISSED_MERGES_KEY)) ?? [],
  );
  const getKey = ({ person, into }) => location.search + [person.id, into.id].sort().join();
  function dismiss(suggestion) {
    const keys = [...dismissedKeys, getKey(suggestion)];
    localStorage.setItem(DISMISSED_MERGES_KEY, JSON.stringify(keys));
    setDismissedKeys(keys);
  }
  const renderLink = ({ id, name }) => html`<a href=${getPersonHref(id)}>${name}</a>`;
  const renderSuggestion = (suggestion) => html`
    <li class="card merge-suggestion" key=${getKey(suggestion)}>
      <div class="portraits"><${Portrait} person=${suggestion.person} /><${Portrait} person=${suggestion.into} /></div>
      <p>Is ${renderLink(suggestion.person)} the same person as ${renderLink(suggestion.into)}?</p>
      <div class="actions">
        <${Button} kind="primary" onClick=${() => mergePeople(suggestion.person, suggestion.into.id)}>Merge<//>
        <${Button} onClick=${() => dismiss(suggestion)}>Keep apart<//>
      </div>
    </li>
  `;
  const shown = suggestions
    .filter((suggestion) => !dismissedKeys.includes(getKey(suggestion)))
    .slice(0, MAX_SHOWN_MERGE_COUNT);
  return shown.length > 0 && html`<ul class="stack" aria-label="Suggested merges">${shown.map(renderSuggestion)}</ul>`;
}

const renderPerson = (person) => html`
  <a class="person-tile" href=${getPersonHref(person.id)} title=${person.name}>
    <${Portrait} person=${person} />
    <strong>${person.name}</strong>
    <small>${formatCount(person.photo_count, "photo")}</small>
  </a>
`;

export function PeoplePage({ query }) {
  const text = query.get("search") ?? "";
  const search = normalizeName(text);
  const list = usePagedList((after) => getJson("/catalog/people", { search, after, limit: PAGE_SIZE }), [search]);
  const canCurate = hasPermission("curate");
  const emptyState = search
    ? html`<${EmptyState} icon="search" title="Nobody by that name" text="Try a part of it." />`
    : html`
        <${EmptyState} icon="people" title="Nobody is named yet"
          text=${canCurate && "Name the faces that Faceline has found, or drop a folder of portraits here: one folder for each person, or photos named after them."}>
          ${canCurate && html`<a class="button primary" href="#/review">Name people</a>`}
        <//>
      `;
  return html`
    <${PageHeader} title="People" subtitle=${list.isComplete ? formatCount(list.length, "person", "people") : "Most photos first"}>
      <input type="search" aria-label="Search people" placeholder="Search" value=${text}
        onInput=${({ target }) => updateQuery({ search: target.value }, { replace: true })} />
      ${
        canCurate &&
        html`<${FileButton} onFiles=${previewEnrollment}>Enroll files<//>
        <${FileButton} isDirectory onFiles=${previewEnrollment}>Enroll a folder<//>`
      }
    <//>
    ${canCurate && !search && html`<${MergeSuggestions} />`}
    ${list.isEmpty && emptyState}
    <${VirtualGrid} list=${list} label="People" getId=${(person) => person.id} renderTile=${renderPerson}
      minTileWidth=${136} captionHeight=${76} gap=${12} />
    ${canCurate && html`<${DropOverlay} targets=${[{ label: "Enroll these portraits", icon: "people", onFiles: previewEnrollment }]} />`}
  `;
}
