// Edits to labels and people. They are sent in order, and each one offers undo.

import { showError, showToast } from "../components/toasts.js";
import { formatCount, isSameName, normalizeName } from "./format.js";
import { getJson, path, postJson } from "./http.js";
import { Store, invalidateData } from "./store.js";

const NAME_LOOKUP_LIMIT = 200;

export const pendingEditCount = new Store(0);
/** `{ eventId, onUndo }` for the edits made in this tab, oldest first. */
const undoStack = [];
let lastEdit = Promise.resolve();

/** Run `sendEdit` after all earlier edits, so that a page need not wait for one before making the next. */
function enqueueEdit(sendEdit) {
  pendingEditCount.set(pendingEditCount.value + 1);
  const edit = lastEdit.then(sendEdit).finally(() => {
    pendingEditCount.set(pendingEditCount.value - 1);
    if (!pendingEditCount.value) invalidateData();
  });
  lastEdit = edit.catch(() => {});
  return edit;
}

/** Send an edit whose response has an `event_id`, and show `describe(response)` with an Undo button. */
export function applyEdit(sendEdit, describe, onUndo) {
  return enqueueEdit(async () => {
    const response = await sendEdit();
    const eventId = response.event_id;
    if (eventId) undoStack.push({ eventId, onUndo });
    showToast(describe(response), { action: eventId && { label: "Undo", run: () => undoEvent(eventId) } });
    return response;
  });
}

/** Undo `eventId`, by default this tab's latest edit, including one that is still being sent. */
export function undoEvent(eventId) {
  return enqueueEdit(async () => {
    eventId ??= undoStack.at(-1)?.eventId;
    if (!eventId) return showToast("Nothing to undo here. Activity lists earlier changes.");
    await postJson(path`/events/${eventId}/undo`);
    const index = undoStack.findIndex((edit) => edit.eventId === eventId);
    if (index >= 0) undoStack.splice(index, 1)[0].onUndo?.();
    showToast("Undone.");
  }).catch((error) => showError("That could not be undone.", error));
}

/** Of `people`, those called `name`: exactly if there are any, otherwise ignoring case and accents. */
export function findNamesakes(people, name) {
  const exactMatches = people.filter((person) => person.name === normalizeName(name));
  return exactMatches.length ? exactMatches : people.filter((person) => isSameName(person.name, name));
}

/** The API's `person` argument for a PersonInput's value `{ name, id, isNew }`. */
export async function resolvePerson({ name, id, isNew }) {
  if (id || isNew) return id ?? name;
  const { items } = await getJson("/catalog/people", { search: normalizeName(name), limit: NAME_LOOKUP_LIMIT });
  const namesakes = findNamesakes(items, name);
  if (namesakes.length > 1) throw new Error(`Several people are called ${name}. Choose one from the list.`);
  return namesakes[0]?.id ?? name;
}

function describeLabels({ name = [], reject = [], ignore = [], clear = [] }, { person }) {
  const formatFaces = (faceIds) => formatCount(faceIds.length, "face");
  const sentences = [
    name.length && `Named ${formatFaces(name)} ${person.name}.`,
    reject.length && `Marked ${formatFaces(reject)} as not ${person.name}.`,
    ignore.length && `Ignored ${formatFaces(ignore)}.`,
    clear.length && `Cleared the labels of ${formatFaces(clear)}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** Apply `labels`, lists of face ids under `name`, `reject`, `ignore` and `clear`, in one atomic request. */
export function labelFaces({ person, ...labels }, onUndo) {
  const sendLabels = async () =>
    postJson("/faces/label", { ...labels, person: person && (await resolvePerson(person)) });
  return applyEdit(sendLabels, (result) => describeLabels(labels, result), onUndo);
}

export function addMissedFace(photoId, { page, box }, person) {
  const sendFace = async () =>
    postJson(path`/photos/${photoId}/faces`, { page, box, person: await resolvePerson(person) });
  return applyEdit(sendFace, (result) => `Added a face of ${result.person.name}.`);
}
