// One cluster or suggestion. Its actions apply only once its faces are on screen.

import { PersonInput } from "../components/person-input.js";
import { FaceTile, ReferencePhotos, getFocusedFaceId } from "../components/tiles.js";
import { showError, showToast } from "../components/toasts.js";
import { moveGridFocus } from "../components/virtual-grid.js";
import { Button, Notice, Shortcut } from "../components/widgets.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { useResource, useShortcuts } from "../lib/hooks.js";
import { getJson, path } from "../lib/http.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { getCropUrl } from "../lib/urls.js";
import { PhotoViewer } from "../viewer/photo-viewer.js";
import { MAX_SHOWN_FACE_COUNT } from "./review-queue.js";

const EXPANSION_FACE_COUNT = 96;

function SuggestedPerson({ personId }) {
  const { data } = useResource((signal) => getJson(path`/people/${personId}`, {}, signal), [personId]);
  return html`<${ReferencePhotos} personId=${personId} photos=${data?.photos ?? []} />`;
}

/** Which faces are included. An unticked face is rejected; after "Untick all" the rest are left undecided. */
function useInclusion(faceIds, initialState = { isPicking: false, toggledIds: new Set() }) {
  const [state, setState] = useState(initialState);
  const { isPicking, toggledIds } = state;
  const isIncluded = (faceId) => toggledIds.has(faceId) === isPicking;
  function toggle(faceId) {
    const ids = new Set(toggledIds);
    if (!ids.delete(faceId)) ids.add(faceId);
    setState({ isPicking, toggledIds: ids });
  }
  const toggleAll = () => setState({ isPicking: !isPicking, toggledIds: new Set() });
  const rejectedIds = isPicking ? [] : [...toggledIds];
  return { state, isPicking, isIncluded, toggle, toggleAll, includedIds: faceIds.filter(isIncluded), rejectedIds };
}

/** A card that is not `isCurrent` is hidden; rendering it loads its crops in advance. */
export function ReviewCard({ card, isCurrent, prefersTyping, onDecide, onSkip }) {
  const [ref, inputRef] = [useRef(), useRef()];
  const isSuggestion = card.kind === "suggestion";
  const [person, setPerson] = useState(card.draft?.person ?? card.person ?? { name: "" });
  const [shownCount, setShownCount] = useState(MAX_SHOWN_FACE_COUNT);
  const [openFace, setOpenFace] = useState(null);
  const [loadState, setLoadState] = useState({ failedIds: [], attemptCount: 0 });
  const inclusion = useInclusion(card.faces, card.draft?.inclusion);

  // Faces come most typical first, so any that do not belong are likely at the end: show both ends.
  const headCount = MAX_SHOWN_FACE_COUNT / 2;
  const shownIds = card.faces.toSpliced(headCount, Math.max(card.faces.length - shownCount, 0));
  const hiddenCount = card.faces.length - shownIds.length;

  const focusInput = () => (inputRef.current.focus({ preventScroll: true }), inputRef.current.select());
  const focusFaces = () => ref.current.querySelector(".tile-checkbox")?.focus({ preventScroll: true });
  useLayoutEffect(() => {
    if (isCurrent) (isSuggestion && !prefersTyping ? focusFaces : focusInput)();
  }, [isCurrent]);

  /** The included faces that an action may label, or null after telling the user why there are none. */
  function getTargetIds() {
    const images = [...ref.current.querySelectorAll("[data-face] img")].filter((image) => image.naturalWidth);
    const visibleIds = images.map((image) => image.closest("[data-face]").dataset.face);
    const isAllowed = (faceId) => (isSuggestion ? visibleIds.includes(faceId) : !loadState.failedIds.includes(faceId));
    const targetIds = visibleIds.length ? inclusion.includedIds.filter(isAllowed) : [];
    if (targetIds.length) return targetIds;
    showToast(
      inclusion.includedIds.length ? "Nothing was changed: the faces have not loaded." : "Tick at least one face.",
    );
    return null;
  }
  function decide(getLabels, chosen) {
    const targetIds = getTargetIds();
    if (targetIds) onDecide(getLabels(targetIds), { person: chosen, inclusion: inclusion.state });
  }
  function nameFaces(chosen) {
    if (!chosen.name.trim()) return focusInput();
    decide((faceIds) => ({ person: chosen, name: faceIds, reject: inclusion.rejectedIds }), chosen);
  }
  const rejectFaces = () => decide((faceIds) => ({ person: card.person, reject: faceIds }));
  const ignoreFaces = () => decide((faceIds) => ({ ignore: faceIds }));
  const showPhoto = (faceId) =>
    getJson(path`/faces/${faceId}`).then(setOpenFace, (error) => showError("The photo could not be opened.", error));

  useShortcuts(
    ref,
    isCurrent && {
      y: isSuggestion && (() => nameFaces(card.person)),
      n: isSuggestion && rejectFaces,
      i: ignoreFaces,
      s: onSkip,
      e: focusInput,
      a: inclusion.toggleAll,
      m: () => setShownCount(shownCount + EXPANSION_FACE_COUNT),
      p: () => showPhoto(getFocusedFaceId() ?? shownIds[0]),
    },
  );
  function onFacesKeyDown(event) {
    if (event.key !== "Enter" || event.repeat) return moveGridFocus(event);
    event.preventDefault();
    nameFaces(person);
  }
  function onFormKeyDown(event) {
    if (event.key === "Enter" && event.repeat) event.preventDefault(); // A held key must not confirm the next card.
    if (event.key === "Escape" && !event.defaultPrevented) focusFaces();
  }

  const renderFace = (faceId, index) => html`
    <li key="${faceId} ${loadState.attemptCount}">
      <${FaceTile} faceId=${faceId} src=${getCropUrl(faceId)} label="Face ${index + 1}" fetchpriority=${isCurrent ? "high" : "low"}
        isSelected=${inclusion.isIncluded(faceId)} onToggle=${() => inclusion.toggle(faceId)} onShowPhoto=${() => showPhoto(faceId)}
        onError=${() => setLoadState((state) => ({ ...state, failedIds: [...state.failedIds, faceId] }))} />
    </li>
  `;
  const faceCount = formatCount(card.faces.length, "face");
  const isPartial = inclusion.includedIds.length < card.faces.length;
  return html`
    <article class="card review-card" ref=${ref} hidden=${!isCurrent}>
      <header>
        ${isSuggestion && html`<${SuggestedPerson} personId=${card.person.id} />`}
        <div>
          <h2>${isSuggestion ? `Is this ${card.person.name}?` : "Who is this?"}</h2>
          <p class="muted">${isPartial ? `${formatNumber(inclusion.includedIds.length)} of ${faceCount}` : faceCount}</p>
        </div>
        <form onSubmit=${(event) => (event.preventDefault(), nameFaces(person))} onKeyDown=${onFormKeyDown}>
          <${PersonInput} label="Name" placeholder="Type a name" inputRef=${inputRef} value=${person} onChange=${setPerson} onChoose=${nameFaces} />
          <button class="button primary">${isSuggestion && person.id === card.person.id ? "Yes" : "Name"}<${Shortcut} keys="Enter" /></button>
        </form>
      </header>
      <div class="actions">
        ${isSuggestion && html`<${Button} shortcut="N" onClick=${rejectFaces}>No<//>`}
        <${Button} shortcut="I" onClick=${ignoreFaces}>Ignore<//>
        <${Button} shortcut="S" onClick=${onSkip}>Skip<//>
        ${
          card.faces.length > 1 &&
          html`<${Button} kind="quiet" shortcut="A" onClick=${inclusion.toggleAll}>${inclusion.isPicking ? "Tick all" : "Untick all"}<//>`
        }
      </div>
      ${
        loadState.failedIds.length > 0 &&
        html`<${Notice} tone="error" text="${formatCount(loadState.failedIds.length, "face")} could not be loaded, and will be left as is.">
        <${Button} onClick=${() => setLoadState({ failedIds: [], attemptCount: loadState.attemptCount + 1 })}>Try again<//>
      <//>`
      }
      <ul class="face-grid" aria-label="Faces" onKeyDown=${onFacesKeyDown}>${shownIds.map(renderFace)}</ul>
      ${
        hiddenCount > 0 &&
        html`<footer>
        <p class="muted">These are the most and the least typical faces. The other ${formatNumber(hiddenCount)} are labeled with them.</p>
        <${Button} kind="quiet" shortcut="M" onClick=${() => setShownCount(shownCount + EXPANSION_FACE_COUNT)}>Show more<//>
      </footer>`
      }
      ${openFace && html`<${PhotoViewer} photoId=${openFace.photo_id} faceId=${openFace.id} onClose=${() => setOpenFace(null)} />`}
    </article>
  `;
}
