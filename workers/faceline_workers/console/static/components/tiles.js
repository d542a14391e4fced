// Tiles for photo and face grids, and the bar that acts on a selection of them.

import { formatCount } from "../lib/format.js";
import { useShortcuts } from "../lib/hooks.js";
import { html, joinClasses, useRef } from "../lib/preact.js";
import { getGalleryCropUrl } from "../lib/urls.js";
import { Icon } from "./icon.js";
import { Button, Thumbnail } from "./widgets.js";

const REFERENCE_PHOTO_COUNT = 3;

const Checkbox = ({ label, isSelected, onToggle, children }) => html`
  <button type="button" class="tile-checkbox" role="checkbox" aria-label=${label} aria-checked=${isSelected} onClick=${onToggle}>
    ${children}<span class="check-mark"><${Icon} name="check" /></span>
  </button>
`;

/** A click opens the photo or, once anything is selected, selects it. Space always selects. */
export function PhotoTile({ href, src, label, caption, isSelected, isSelecting, onToggle }) {
  function toggle(event) {
    event.preventDefault();
    onToggle(event);
  }
  return html`
    <div class=${joinClasses("tile photo-tile", isSelected && "selected")}>
      <a href=${href} aria-label=${label} onClick=${isSelecting ? toggle : null}
        onKeyDown=${(event) => event.key === " " && onToggle && toggle(event)}>
        <${Thumbnail} src=${src} />${caption && html`<span class="caption">${caption}</span>`}
      </a>
      ${onToggle && html`<${Checkbox} label="Select ${label}" isSelected=${isSelected} onToggle=${onToggle} />`}
    </div>
  `;
}

/** A click selects the face; the corner button, or P, shows it in its photo. */
export function FaceTile({ faceId, label, tag, isSelected, onToggle, onShowPhoto, ...imageProps }) {
  const image = html`<${Thumbnail} ...${imageProps} />`;
  return html`
    <div class=${joinClasses("tile face-tile", isSelected && "selected")} data-face=${faceId}>
      ${onToggle ? html`<${Checkbox} label=${label} isSelected=${isSelected} onToggle=${onToggle}>${image}<//>` : image}
      ${tag && html`<span class="tag">${tag}</span>`}
      <button type="button" class="corner-button" tabindex=${onToggle ? -1 : null} title="Show in its photo (P)"
        aria-label="Show in its photo" onClick=${onShowPhoto}><${Icon} name="expand" /></button>
    </div>
  `;
}

export const getFocusedFaceId = () => document.activeElement.closest("[data-face]")?.dataset.face;

/** `actions` holds `{ label, key, kind, run }`; false entries are skipped. */
export function SelectionBar({ selection, noun, actions }) {
  const ref = useRef();
  const renderAction = ({ label, key, kind, run }) =>
    html`<${Button} kind=${kind} shortcut=${key?.toUpperCase()} data-key=${key} onClick=${run}>${label}<//>`;
  const enabledActions = actions.filter(Boolean);
  const toShortcut = ({ key }) => [key, () => ref.current.querySelector(`[data-key="${key}"]`).click()];
  useShortcuts(ref, { ...Object.fromEntries(enabledActions.map(toShortcut)), escape: selection.clear });
  if (!selection.ids.size) return null;
  return html`
    <div class="selection-bar" role="group" aria-label="Selection" ref=${ref}>
      <${Button} kind="quiet" icon="close" aria-label="Clear the selection" onClick=${selection.clear} />
      <strong>${formatCount(selection.ids.size, noun)}</strong>
      ${enabledActions.map(renderAction)}
    </div>
  `;
}

/** The first of a person's gallery `photos`, to compare faces with. */
export function ReferencePhotos({ personId, photos }) {
  const renderPhoto = ({ id }) =>
    html`<${Thumbnail} key=${id} src=${getGalleryCropUrl(personId, id)} alt="Gallery photo" />`;
  return html`<div class="portraits">${photos
    .filter(({ usable }) => usable)
    .slice(0, REFERENCE_PHOTO_COUNT)
    .map(renderPhoto)}</div>`;
}
