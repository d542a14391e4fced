// The whole archive in one grid.

import { confirmAction } from "../components/dialog.js";
import { DropOverlay, FileButton } from "../components/file-drop.js";
import { PhotoTile, SelectionBar } from "../components/tiles.js";
import { showToast } from "../components/toasts.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { EmptyState, PageHeader } from "../components/widgets.js";
import { catalogStatus } from "../lib/catalog-status.js";
import { formatCount, getBaseName } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { downloadFile, getJson, postJson } from "../lib/http.js";
import { usePagedList, useSelection } from "../lib/paged-list.js";
import { html } from "../lib/preact.js";
import { getHref } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { invalidateData, useStore } from "../lib/store.js";
import { enqueueUpload, uploads } from "../lib/uploads.js";
import { getPreviewUrl } from "../lib/urls.js";
import { RoutedViewer, THUMBNAIL_SIZE, isReadable } from "../viewer/photo-viewer.js";
import { NextStep, Welcome } from "./onboarding.js";
import { PhotoFilters, hasFilters, parseFilters } from "./photo-filters.js";
import { searchByFace } from "./search.js";

const PAGE_SIZE = 100;
const getPhotoId = (photo) => photo.photo_id;

function getCaption(photo) {
  if (!isReadable(photo)) return `Failed: ${getBaseName(photo.source)}`;
  const names = [...new Set(photo.faces.map((face) => face.person).filter(Boolean))];
  const unknownCount = photo.faces.filter((face) => !face.person && !face.ignored).length;
  const otherCount = names.length - 1 + unknownCount;
  if (names.length)
    return names.length === 2 && !unknownCount ? names.join(", ") : names[0] + (otherCount ? ` +${otherCount}` : "");
  return unknownCount > 1 ? `${unknownCount} unknown` : unknownCount ? "Unknown" : null;
}

function listSelectionActions(selection) {
  const photos = [...selection.ids];
  const photoCount = formatCount(photos.length, "photo");
  async function deletePhotos() {
    await postJson("/photos/delete", { photos });
    selection.clear();
    invalidateData();
    showToast(`Deleted ${photoCount}.`);
  }
  const confirmDeletion = () =>
    confirmAction({
      title: `Delete ${photoCount}?`,
      text: "The faces, thumbnails and uploaded copies are deleted. Files in synced folders and buckets are not touched. This cannot be undone.",
      submitLabel: "Delete",
      isDestructive: true,
      onSubmit: deletePhotos,
    });
  return [
    { label: "Export", run: () => downloadFile("/photos/archive", { photos }, "photos.zip") },
    hasPermission("admin") && { label: "Delete", kind: "destructive", run: confirmDeletion },
  ];
}

export function PhotosPage({ query }) {
  const filters = parseFilters(query);
  const list = usePagedList((after) => getJson("/photos", { ...filters, after, limit: PAGE_SIZE }), [filters]);
  const { data: total } = useResource((signal) => getJson("/photos/count", filters, signal), [filters]);
  const selection = useSelection(list, getPhotoId);
  const isImporting = useStore(catalogStatus)?.pending_files > 0;
  const isUploading = useStore(uploads).length > 0;
  const isArchiveEmpty = list.isEmpty && !hasFilters(filters);

  const dropTargets = [
    !isArchiveEmpty && { label: "Search by face", icon: "search", onFiles: searchByFace },
    hasPermission("submit") && { label: "Add to the archive", icon: "imports", onFiles: enqueueUpload },
  ].filter(Boolean);
  const dropOverlay = dropTargets.length > 0 && html`<${DropOverlay} targets=${dropTargets} />`;
  if (isArchiveEmpty) return html`<${Welcome} isBusy=${isImporting || isUploading} />${dropOverlay}`;

  function renderTile(photo, index) {
    const [photoId, caption] = [photo.photo_id, getCaption(photo)];
    return html`
      <${PhotoTile} href=${getHref({ photo: photoId })} src=${isReadable(photo) && getPreviewUrl(photoId, THUMBNAIL_SIZE)}
        label=${[caption, getBaseName(photo.source)].filter(Boolean).join(", ")} caption=${caption}
        isSelected=${selection.ids.has(photoId)} isSelecting=${selection.ids.size > 0}
        onToggle=${(event) => selection.toggle(index, event)} />
    `;
  }
  return html`
    <${PageHeader} title="Photos" subtitle=${total ? formatCount(total.count, "photo") : "\u00a0"}>
      <${FileButton} icon="search" multiple=${false} onFiles=${searchByFace}>Search by face<//>
      ${hasPermission("submit") && html`<${FileButton} kind="primary" icon="plus" onFiles=${enqueueUpload}>Add photos<//>`}
    <//>
    <${PhotoFilters} filters=${filters} />
    ${!hasFilters(filters) && html`<${NextStep} />`}
    ${
      list.isEmpty &&
      html`<${EmptyState} icon="search" title="No photos match"><a class="button" href="#/photos">Clear the filters</a><//>`
    }
    <${VirtualGrid} list=${list} label="Photos" getId=${getPhotoId} renderTile=${renderTile} minTileWidth=${168}
      isPaused=${query.has("photo")} />
    <${SelectionBar} selection=${selection} noun="photo" actions=${listSelectionActions(selection)} />
    <${RoutedViewer} list=${list} getLocation=${(photo) => ({ photo: photo.photo_id })} />
    ${dropOverlay}
  `;
}
