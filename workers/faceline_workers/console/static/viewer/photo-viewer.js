// A photo over the current page, with its faces and the controls to correct them.

import { Modal, openDialog } from "../components/dialog.js";
import { Icon } from "../components/icon.js";
import { PersonDialog } from "../components/person-input.js";
import { Button, EmptyState, Loaded, Notice } from "../components/widgets.js";
import { addMissedFace, undoEvent } from "../lib/edits.js";
import { formatSentence, formatTime, getBaseName } from "../lib/format.js";
import { useResource, useShortcuts } from "../lib/hooks.js";
import { getJson, getMediaUrl, path } from "../lib/http.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { route, updateQuery } from "../lib/router.js";
import { hasPermission } from "../lib/session.js";
import { useStore } from "../lib/store.js";
import { getPhotosHref, getPreviewUrl } from "../lib/urls.js";
import { ExplanationDialog } from "./explanation.js";
import { FaceCard } from "./face-card.js";
import { Picture } from "./picture.js";

export const THUMBNAIL_SIZE = devicePixelRatio > 1.5 ? 512 : 256;
const PREVIEW_SIZE = 2048;
/** After a reload, the open photo is looked for among this many items, to find its neighbors. */
const MAX_SEARCHED_ITEM_COUNT = 5000;

export const isReadable = (photo) => ["done", "no_face"].includes(photo.status) || photo.faces.length > 0;

async function loadPhoto(photoId, signal) {
  const photo = await getJson(path`/photos/${photoId}`, {}, signal);
  const hasFaceOnLaterPage = photo.faces.some((face) => face.page > 1);
  const pageSizes = hasFaceOnLaterPage ? await getJson(path`/photos/${photoId}/pages`, {}, signal) : [photo];
  return { ...photo, pageSizes };
}

function PhotoDetails({ photo }) {
  const renderSource = (source) => {
    const directory = source.slice(0, source.lastIndexOf("/") + 1);
    return html`<dd><a href=${getPhotosHref({ prefix: directory })} hidden=${!directory}>${directory}</a>${getBaseName(source)}</dd>`;
  };
  return html`
    <dl>
      ${photo.taken_at && html`<dt>Taken</dt><dd>${formatTime(photo.taken_at)}</dd>`}
      ${photo.width && html`<dt>Size</dt><dd>${photo.width} × ${photo.height} pixels</dd>`}
      <dt>${photo.sources.length > 1 ? "Files" : "File"}</dt>${photo.sources.map(renderSource)}
    </dl>
  `;
}

function PhotoContent({ photo, initialFaceId }) {
  const ref = useRef();
  const [chosenFaceId, setChosenFaceId] = useState(initialFaceId);
  const [isDrawing, setIsDrawing] = useState(false);
  const { photo_id: photoId, pageSizes } = photo;
  const faces = photo.faces.map((face, index) => ({ face, number: index + 1 }));
  const activeIndex = Math.max(
    photo.faces.findIndex(({ id }) => id === chosenFaceId),
    0,
  );
  const activeFaceId = photo.faces[activeIndex]?.id;

  const stepFace = (step) => setChosenFaceId(photo.faces.at((activeIndex + step) % faces.length)?.id);
  const toFaceShortcut = (key) => [key, () => ref.current.querySelector(`.active [data-key=${key}]`)?.click()];
  const canDraw = hasPermission("curate") && isReadable(photo);
  useShortcuts(ref, {
    ...Object.fromEntries([..."yenic"].map(toFaceShortcut)),
    arrowdown: () => stepFace(1),
    arrowup: () => stepFace(-1),
    a: () => setIsDrawing(canDraw && !isDrawing),
    escape: isDrawing && (() => setIsDrawing(false)),
  });
  useLayoutEffect(() => ref.current.querySelector(".drawing-surface")?.focus(), [isDrawing]);

  const nameDrawnBox = (page, box) =>
    openDialog(PersonDialog, {
      title: "Who is in the box?",
      submitLabel: "Save",
      onSubmit: (person) => addMissedFace(photoId, { page, box }, person).then(() => setIsDrawing(false)),
    });
  const renderPage = (page) => html`
    <${Picture} key=${page} src=${getPreviewUrl(photoId, PREVIEW_SIZE, page)} size=${pageSizes[page - 1]}
      placeholderSrc=${getPreviewUrl(photoId, THUMBNAIL_SIZE, page)} alt="Page ${page} of the photo"
      faces=${faces.filter(({ face }) => face.page === page)} activeFaceId=${activeFaceId}
      onActivate=${setChosenFaceId} onDraw=${isDrawing && ((box) => nameDrawnBox(page, box))} />
  `;
  const renderFace = ({ face, number }) => html`
    <${FaceCard} key=${face.id} face=${face} number=${number} isActive=${face.id === activeFaceId}
      onActivate=${() => setChosenFaceId(face.id)} />
  `;
  const failure = html`
    <${EmptyState} icon="warning" text=${formatSentence(photo.error ?? "it is not an image")}
      title=${photo.status === "skipped" ? "This file was skipped" : "This file could not be processed"} />
  `;
  return html`
    <div class="viewer-body" ref=${ref}>
      <div class="pictures" tabindex=${pageSizes.length > 1 ? 0 : null}>
        ${isReadable(photo) ? [...new Set([1, ...photo.faces.map(({ page }) => page)])].map(renderPage) : failure}
      </div>
      <aside aria-label="Faces and details">
        ${isReadable(photo) && photo.error && html`<${Notice} text=${photo.error} />`}
        ${photo.status === "no_face" && !faces.length && html`<p class="muted">No face found.</p>`}
        ${faces.length > 0 && html`<ul class="face-cards">${faces.map(renderFace)}</ul>`}
        ${
          isDrawing &&
          html`<${Notice} tone="info" text="Drag a box round the face. Or move it with the arrow keys, resize it with Shift and press Enter." />`
        }
        <div class="actions">
          ${
            canDraw &&
            html`<${Button} shortcut="A" onClick=${() => setIsDrawing(!isDrawing)}>${isDrawing ? "Stop drawing" : "Add a face"}<//>`
          }
          ${isReadable(photo) && html`<${Button} onClick=${() => openDialog(ExplanationDialog, { photoId })}>Explain<//>`}
        </div>
        <${PhotoDetails} photo=${photo} />
      </aside>
    </div>
  `;
}

export function PhotoViewer({ photoId, faceId, onClose, onPrevious, onNext }) {
  const ref = useRef();
  const resource = useResource((signal) => loadPhoto(photoId, signal), [photoId]);
  useShortcuts(ref, { arrowleft: onPrevious, arrowright: onNext, u: hasPermission("curate") && (() => undoEvent()) });
  const renderStep = (icon, label, onClick) =>
    html`<${Button} kind="quiet" icon=${icon} aria-label=${label} aria-disabled=${!onClick} onClick=${() => onClick?.()} />`;
  return html`
    <${Modal} class="viewer" aria-label="Photo" onClose=${onClose}>
      <header ref=${ref}>
        <${Button} kind="quiet" icon="close" aria-label="Close" onClick=${onClose} />
        <h2 tabindex="-1" autofocus>${resource.data ? getBaseName(resource.data.source) : "Photo"}</h2>
        <a class="button quiet" href=${getMediaUrl(path`/photos/${photoId}/original`)} aria-label="Download the original"
          download=${resource.data ? getBaseName(resource.data.source) : ""}><${Icon} name="download" /></a>
        ${renderStep("previous", "Previous photo", onPrevious)}${renderStep("next", "Next photo", onNext)}
      </header>
      <${Loaded} resource=${resource}>
        ${(photo) => html`<${PhotoContent} key=${photoId + faceId} photo=${photo} initialFaceId=${faceId} />`}
      <//>
    <//>
  `;
}

/**
 * The viewer for the location's `photo` and `face` parameters. It steps through the PagedList `list`,
 * whose items `getLocation` maps to those parameters.
 */
export function RoutedViewer({ list, getLocation }) {
  const { query } = useStore(route);
  const [photoId, faceId] = [query.get("photo"), query.get("face")];
  useStore(list);
  const index = list.findIndex((item) => {
    const { photo, face = null } = getLocation(item);
    return photo === photoId && face === faceId;
  });
  // An edit can remove the open photo from a filtered list; its successor then has its index.
  const lastIndex = useRef(-1);
  if (index >= 0 || !photoId) lastIndex.current = index;
  const nextIndex = index >= 0 ? index + 1 : lastIndex.current;

  useLayoutEffect(() => {
    if (!photoId) return;
    if (lastIndex.current >= 0) list.setRange(Math.max(lastIndex.current - 1, 0), lastIndex.current + 20);
    else if (list.length < MAX_SEARCHED_ITEM_COUNT) list.setRange(list.length, list.length + 1);
  }, [list, photoId, lastIndex.current, list.length]);

  if (!photoId) return null;
  function getStepHandler(targetIndex) {
    const item = targetIndex >= 0 && list.getItem(targetIndex);
    return item ? () => updateQuery(getLocation(item), { replace: true }) : null;
  }
  return html`
    <${PhotoViewer} photoId=${photoId} faceId=${faceId} onPrevious=${getStepHandler(lastIndex.current - 1)}
      onNext=${getStepHandler(nextIndex)} onClose=${() => updateQuery({ photo: null, face: null }, { replace: true })} />
  `;
}
