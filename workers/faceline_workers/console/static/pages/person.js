// One person: their faces with the least certain first, and their gallery photos.

import { openDialog } from "../components/dialog.js";
import { DropOverlay, FileButton } from "../components/file-drop.js";
import { Icon } from "../components/icon.js";
import { PersonDialog } from "../components/person-input.js";
import { FaceTile, ReferencePhotos, SelectionBar, getFocusedFaceId } from "../components/tiles.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { Button, EmptyState, Loaded, PageHeader, Tabs, Thumbnail } from "../components/widgets.js";
import { applyEdit, labelFaces } from "../lib/edits.js";
import { formatCount, getBaseName } from "../lib/format.js";
import { useResource, useShortcuts } from "../lib/hooks.js";
import { getJson, path, sendRequest } from "../lib/http.js";
import { usePagedList, useSelection } from "../lib/paged-list.js";
import { html, useRef } from "../lib/preact.js";
import { updateQuery } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { getCropUrl, getGalleryCropUrl, getPersonHref, getPhotosHref } from "../lib/urls.js";
import { RoutedViewer } from "../viewer/photo-viewer.js";
import { previewEnrollment } from "./enrollment.js";
import { ErasureDialog, MergeDialog, RenameDialog } from "./person-dialogs.js";

const PAGE_SIZE = 200;
const getFaceId = (face) => face.id;
const getLocation = (face) => ({ photo: face.photo_id, face: face.id });

function listSelectionActions(person, selection) {
  const faceIds = [...selection.ids];
  const applyLabels = (labels) => labelFaces(labels).then(selection.clear);
  const askForName = () =>
    openDialog(PersonDialog, {
      title: faceIds.length > 1 ? `Who are these ${formatCount(faceIds.length, "face")}?` : "Who is this?",
      faceIds,
      submitLabel: "Save",
      onSubmit: (other) => applyLabels({ person: other, name: faceIds }),
    });
  return [
    { label: "Not this person", key: "n", kind: "primary", run: () => applyLabels({ person, reject: faceIds }) },
    { label: "Confirm", key: "y", run: () => applyLabels({ person, name: faceIds }) },
    { label: "Someone else…", key: "e", run: askForName },
    { label: "Ignore", key: "i", run: () => applyLabels({ ignore: faceIds }) },
  ];
}

function PersonFaces({ person, isViewerOpen }) {
  const ref = useRef();
  const list = usePagedList(
    (after) => getJson(path`/people/${person.id}/faces`, { after, limit: PAGE_SIZE }),
    [person.id],
  );
  const selection = useSelection(list, getFaceId);
  const canCurate = hasPermission("curate");
  function showFocusedFace() {
    const face = list.getItem(list.findIndex(({ id }) => id === getFocusedFaceId()));
    if (face) updateQuery(getLocation(face));
  }
  useShortcuts(ref, { p: showFocusedFace });

  const renderTile = (face, index) => html`
    <${FaceTile} faceId=${face.id} src=${getCropUrl(face.id)} label=${getBaseName(face.source)}
      tag=${face.label && (face.label === "user" ? "Confirmed" : "Imported")} isSelected=${selection.ids.has(face.id)}
      onToggle=${canCurate && ((event) => selection.toggle(index, event))} onShowPhoto=${() => updateQuery(getLocation(face))} />
  `;
  return html`
    <div class="reference" ref=${ref} hidden=${list.isEmpty}>
      <${ReferencePhotos} personId=${person.id} photos=${person.photos} />
      <p class="muted">Least certain first.${canCurate && " Select the wrong ones; Shift selects a range."}</p>
    </div>
    ${
      list.isEmpty &&
      html`<${EmptyState} icon="review" title="Not in any photo yet" text="Their faces appear here as soon as they are recognized." />`
    }
    <${VirtualGrid} list=${list} label="Faces" getId=${getFaceId} renderTile=${renderTile} minTileWidth=${112} isPaused=${isViewerOpen} />
    <${SelectionBar} selection=${selection} noun="face" actions=${listSelectionActions(person, selection)} />
    <${RoutedViewer} list=${list} getLocation=${getLocation} />
  `;
}

function PersonGallery({ person, onFiles }) {
  const canCurate = hasPermission("curate");
  const removePhoto = (photo) =>
    applyEdit(
      () => sendRequest("DELETE", path`/people/${person.id}/photos/${photo.id}`),
      () => `Removed ${getBaseName(photo.source)} from the gallery.`,
    );
  const renderPhoto = (photo) => html`
    <li key=${photo.id}>
      <div class="tile face-tile">
        <${Thumbnail} src=${getGalleryCropUrl(person.id, photo.id)} loading="lazy" />
        ${!photo.usable && html`<span class="tag">No face found</span>`}
        ${
          canCurate &&
          html`<button class="corner-button" aria-label="Remove ${photo.source}" onClick=${() => removePhoto(photo)}>
          <${Icon} name="close" />
        </button>`
        }
      </div>
      <small title=${photo.source}>${getBaseName(photo.source)}</small>
    </li>
  `;
  return html`
    <div class="section-header">
      <p class="muted">
        ${person.photos.length ? "Faces are compared with these photos." : "Without a gallery photo, this person cannot be recognized."}
        ${" Other angles and other light help most."}
      </p>
      ${canCurate && html`<${FileButton} icon="plus" onFiles=${onFiles}>Add portraits<//>`}
    </div>
    <ul class="face-grid" aria-label="Gallery photos">${person.photos.map(renderPhoto)}</ul>
  `;
}

function PersonView({ person, query }) {
  const loadCount = (signal) => getJson("/photos/count", { person: person.id }, signal);
  const { data: total } = useResource(loadCount, [person.id]);
  const subtitle = [total && formatCount(total.count, "photo"), person.external_id].filter(Boolean).join(" · ");
  const [href, isGallery] = [getPersonHref(person.id), query.get("tab") === "gallery"];
  const tabs = [
    ["Faces", href, !isGallery],
    [`Gallery (${person.photos.length})`, `${href}?tab=gallery`, isGallery],
  ];
  const onFiles = (entries) => previewEnrollment(entries, person);
  const renderDialogButton = (label, Dialog, kind) =>
    html`<${Button} kind=${kind} onClick=${() => openDialog(Dialog, { person })}>${label}<//>`;
  return html`
    <${PageHeader} title=${person.name} subtitle=${subtitle || "\u00a0"}>
      <a class="button" href=${getPhotosHref({ person: person.id })}>Show photos</a>
      ${hasPermission("curate") && [renderDialogButton("Rename", RenameDialog), renderDialogButton("Merge", MergeDialog)]}
      ${hasPermission("admin") && renderDialogButton("Erase", ErasureDialog, "destructive")}
    <//>
    <${Tabs} label="Person" tabs=${tabs} />
    ${
      isGallery
        ? html`<${PersonGallery} person=${person} onFiles=${onFiles} />`
        : html`<${PersonFaces} person=${person} isViewerOpen=${query.has("photo")} />`
    }
    ${
      hasPermission("curate") &&
      html`<${DropOverlay} targets=${[{ label: `Add portraits of ${person.name}`, icon: "people", onFiles }]} />`
    }
  `;
}

export function PersonPage({ id, query }) {
  const resource = useResource((signal) => getJson(path`/people/${decodeURIComponent(id)}`, {}, signal), [id]);
  return html`<${Loaded} resource=${resource}>${(person) => html`<${PersonView} person=${person} query=${query} />`}<//>`;
}
