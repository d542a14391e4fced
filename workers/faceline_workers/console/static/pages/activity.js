// The event log, newest first, with undo.

import { Badge, Button, EmptyState, Loaded, PageHeader, Thumbnail } from "../components/widgets.js";
import { undoEvent } from "../lib/edits.js";
import { formatTime } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { getHref, updateQuery } from "../lib/router.js";
import { currentKey, hasPermission } from "../lib/session.js";
import { getPersonHref, getPreviewUrl } from "../lib/urls.js";
import { PhotoViewer } from "../viewer/photo-viewer.js";

const PAGE_SIZE = 30;
const MAX_THUMBNAIL_COUNT = 3;
const MAX_PERSON_LINK_COUNT = 3;
const KEY_NAMES = { root: "the server's key", direct: "the command line" };

function renderEvent(event) {
  const renderPhoto = (photo) => html`
    <a key=${photo} href=${getHref({ photo })} aria-label="Open a photo of this event">
      <${Thumbnail} src=${getPreviewUrl(photo, 256)} loading="lazy" />
    </a>
  `;
  const renderPerson = ({ id, name }) => html` · <a href=${getPersonHref(id)}>${name}</a>`;
  const actor = event.key === currentKey.value.id ? "this key" : (KEY_NAMES[event.key] ?? `key ${event.key}`);
  const canUndo = event.undoable && !event.undone && hasPermission("curate");
  return html`
    <li key=${event.id} class=${event.undone ? "event undone" : "event"}>
      <div>
        <p>${event.summary}</p>
        <small>${formatTime(event.time)} · by ${actor}${event.people.slice(0, MAX_PERSON_LINK_COUNT).map(renderPerson)}</small>
      </div>
      <div class="photo-strip">${event.action !== "delete" && event.photos.slice(0, MAX_THUMBNAIL_COUNT).map(renderPhoto)}</div>
      <div class="actions">
        ${event.undone && html`<${Badge} text="undone" />`}
        ${canUndo && html`<${Button} kind="small" onClick=${() => undoEvent(event.id)}>${event.undoes ? "Redo" : "Undo"}<//>`}
      </div>
    </li>
  `;
}

export function ActivityPage({ query }) {
  const [after, photoId] = [query.get("after"), query.get("photo")];
  const resource = useResource((signal) => getJson("/events", { after, limit: PAGE_SIZE }, signal), [after]);
  const renderPage = ({ items, next }) => html`
    ${
      items.length
        ? html`<ol class="card rows" aria-label="Events">${items.map(renderEvent)}</ol>`
        : html`<${EmptyState} icon="activity" title="No activity yet" text="Every change is listed here, and can be undone from here." />`
    }
    <div class="actions centered">
      ${after && html`<a class="button" href="#/activity">Newest</a>`}
      ${next && html`<a class="button" href=${getHref({ after: next })}>Older</a>`}
    </div>
  `;
  return html`
    <${PageHeader} title="Activity" subtitle="Every change, newest first" />
    <${Loaded} resource=${resource}>${renderPage}<//>
    ${photoId && html`<${PhotoViewer} photoId=${photoId} onClose=${() => updateQuery({ photo: null }, { replace: true })} />`}
  `;
}
