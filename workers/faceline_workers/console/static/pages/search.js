// Search by face: everywhere that a face from a dropped photo appears.

import { DropOverlay, FileButton } from "../components/file-drop.js";
import { openDialog } from "../components/dialog.js";
import { PersonDialog } from "../components/person-input.js";
import { FaceTile, SelectionBar } from "../components/tiles.js";
import { showToast } from "../components/toasts.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { EmptyState, PageHeader, Tabs } from "../components/widgets.js";
import { labelFaces } from "../lib/edits.js";
import { formatCount } from "../lib/format.js";
import { sendRequest } from "../lib/http.js";
import { PagedList, useSelection } from "../lib/paged-list.js";
import { html, useMemo, useState } from "../lib/preact.js";
import { getHref, navigate, updateQuery } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { Store, useStore } from "../lib/store.js";
import { getCropUrl } from "../lib/urls.js";
import { RoutedViewer } from "../viewer/photo-viewer.js";

const MAX_HIT_COUNT = 1000;
/** The query photo is kept in memory only, so a reload forgets it. */
const queryFile = new Store(null);
const getFaceId = (hit) => hit.face.id;
const getLocation = (hit) => ({ photo: hit.photo_id, face: hit.face.id });

export function searchByFace(entries) {
  if (entries.length > 1) return showToast("Search takes one photo at a time.", { isError: true });
  queryFile.set(entries[0].file);
  navigate("#/search");
}

function SearchResults({ file, faceNumber, isViewerOpen }) {
  const [queryFaceCount, setQueryFaceCount] = useState(0);
  async function loadHits() {
    const body = new FormData();
    body.append("file", file);
    body.append("face", faceNumber);
    body.append("limit", MAX_HIT_COUNT);
    const { boxes, hits } = await sendRequest("POST", "/search", { body });
    setQueryFaceCount(boxes.length);
    return { items: hits, next: null };
  }
  // Not usePagedList: every search is recorded in the event log, so it is not repeated when other data changes.
  const list = useMemo(() => new PagedList(loadHits), [file, faceNumber]);
  const selection = useSelection(list, getFaceId);
  useStore(list);

  const renderTile = (hit, index) => html`
    <${FaceTile} faceId=${hit.face.id} src=${getCropUrl(hit.face.id)} label=${hit.source} tag=${hit.face.person}
      isSelected=${selection.ids.has(hit.face.id)} onShowPhoto=${() => updateQuery(getLocation(hit))}
      onToggle=${hasPermission("curate") && ((event) => selection.toggle(index, event))} />
  `;
  async function nameFaces(person) {
    await labelFaces({ person, name: [...selection.ids] }, () => list.refresh());
    selection.clear();
    list.refresh();
  }
  const askForName = () =>
    openDialog(PersonDialog, { title: "Who is this?", submitLabel: "Save", onSubmit: nameFaces });
  const toTab = (_, index) => [`Face ${index + 1}`, getHref({ number: index + 1 }), index + 1 === faceNumber];
  return html`
    ${
      queryFaceCount > 1 &&
      html`<${Tabs} label="Faces in the photo, largest first" tabs=${Array.from({ length: queryFaceCount }, toTab)} />`
    }
    ${
      list.isEmpty
        ? html`<${EmptyState} icon="search" title="No match" text="No face in the archive is close enough to this one." />`
        : list.isComplete && html`<p class="muted">${formatCount(list.length, "match", "matches")}, best first</p>`
    }
    <${VirtualGrid} list=${list} label="Matches" getId=${getFaceId} renderTile=${renderTile} minTileWidth=${124}
      isPaused=${isViewerOpen} />
    <${SelectionBar} selection=${selection} noun="face" actions=${[{ label: "Name…", key: "e", run: askForName }]} />
    <${RoutedViewer} list=${list} getLocation=${getLocation} />
  `;
}

export function SearchPage({ query }) {
  const file = useStore(queryFile);
  return html`
    <${PageHeader} title="Search by face" subtitle=${file?.name}>
      <${FileButton} icon="search" multiple=${false} onFiles=${searchByFace}>Choose a photo<//>
    <//>
    ${
      file
        ? html`<${SearchResults} file=${file} faceNumber=${Number(query.get("number") ?? 1)} isViewerOpen=${query.has("photo")} />`
        : html`<${EmptyState} icon="search" title="Drop a photo here" text="Faceline finds everywhere else that the face appears. The photo is not stored." />`
    }
    <${DropOverlay} targets=${[{ label: "Search by face", icon: "search", onFiles: searchByFace }]} />
  `;
}
