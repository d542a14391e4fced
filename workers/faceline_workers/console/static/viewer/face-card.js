// One face of the open photo: who it is, how that was decided, and the actions that change it.

import { openDialog } from "../components/dialog.js";
import { PersonDialog } from "../components/person-input.js";
import { Badge, Button, Thumbnail } from "../components/widgets.js";
import { labelFaces } from "../lib/edits.js";
import { formatScore } from "../lib/format.js";
import { html, joinClasses, useLayoutEffect, useRef } from "../lib/preact.js";
import { hasPermission } from "../lib/session.js";
import { getCropUrl, getPersonHref } from "../lib/urls.js";

const LABEL_ORIGINS = { user: "Confirmed", imported: "Imported name", inferred: "Inferred from a caption" };

/** The best match of an unknown face, if it is close and has not been rejected. */
function getSuggestion(face) {
  const [best] = face.matches;
  const isRejected = face.rejected.some(({ id }) => id === best?.person_id);
  return face.near_miss && !face.person && !face.ignored && !isRejected ? best : null;
}

function listActions(face) {
  const faceIds = [face.id];
  const candidate = face.person ? face : getSuggestion(face);
  const person = { id: candidate?.person_id };
  const askForName = () =>
    openDialog(PersonDialog, {
      title: "Who is this?",
      faceIds,
      submitLabel: "Save",
      onSubmit: (chosen) => labelFaces({ person: chosen, name: faceIds }),
    });
  const hasLabel = face.label || face.ignored || face.rejected.length > 0;
  const actions = [
    candidate && face.label !== "user" && ["Confirm", "y", () => labelFaces({ person, name: faceIds })],
    [face.person ? "Change" : "Name", "e", askForName],
    candidate && !face.drawn && ["Reject", "n", () => labelFaces({ person, reject: faceIds })],
    !face.ignored && !face.drawn && ["Ignore", "i", () => labelFaces({ ignore: faceIds })],
    hasLabel && [face.drawn ? "Remove" : "Clear", "c", () => labelFaces({ clear: faceIds })],
  ];
  return actions.filter(Boolean);
}

function describeOrigin(face) {
  const suggestion = getSuggestion(face);
  if (suggestion) return `Perhaps ${suggestion.person}`;
  if (!face.person) return null;
  if (face.drawn) return "Box drawn by hand";
  return (
    LABEL_ORIGINS[face.label] ?? `Recognized${face.matches[0] ? `, score ${formatScore(face.matches[0].score)}` : ""}`
  );
}

export function FaceCard({ face, number, isActive, onActivate }) {
  const ref = useRef();
  useLayoutEffect(() => void (isActive && number > 1 && ref.current.scrollIntoView({ block: "nearest" })), [isActive]);
  const renderAction = ([label, key, run]) => html`
    <${Button} key=${key} kind="small" shortcut=${isActive && key.toUpperCase()} data-key=${key} onClick=${run}>${label}<//>
  `;
  const name = face.person
    ? html`<a href=${getPersonHref(face.person_id)}>${face.person}</a>`
    : face.ignored
      ? "Ignored"
      : "Unknown";
  return html`
    <li class=${joinClasses("face-card", isActive && "active")} ref=${ref} onClick=${onActivate}>
      <div class="tile"><${Thumbnail} src=${getCropUrl(face.id)} loading="lazy" /><span class="tag">${number}</span></div>
      <div>
        <h3>${name}</h3>
        <small>${describeOrigin(face)}</small>
        ${face.rejected.map((person) => html`<${Badge} tone="bad" text="Not ${person.name}" />`)}
      </div>
      ${hasPermission("curate") && html`<div class="actions">${listActions(face).map(renderAction)}</div>`}
    </li>
  `;
}
