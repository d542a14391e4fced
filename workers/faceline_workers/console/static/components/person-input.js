// A combobox for a person's name, with suggestions that ignore case and accents.

import { findNamesakes } from "../lib/edits.js";
import { formatCount, normalizeName } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, sleep } from "../lib/http.js";
import { html, useId, useState } from "../lib/preact.js";
import { getCropUrl } from "../lib/urls.js";
import { FormDialog } from "./dialog.js";
import { Icon } from "./icon.js";
import { Thumbnail } from "./widgets.js";

const SUGGESTION_COUNT = 6;
const MAX_SHOWN_FACE_COUNT = 5;
const DEBOUNCE_MILLISECONDS = 80;

/**
 * `value` is `{ name, id, isNew }`: `id` or `isNew` is set once an option has been chosen.
 * Choosing one calls `onChange`, then `onChoose`. With none highlighted, Enter submits the enclosing form.
 */
export function PersonInput({ value, onChange, onChoose, label, allowNew = true, inputRef, ...attributes }) {
  const listId = useId();
  const [isOpen, setIsOpen] = useState(false);
  const [activeKey, setActiveKey] = useState(null);
  const search = isOpen ? normalizeName(value.name) : null;
  async function loadPeople(signal) {
    if (search === null) return [];
    await sleep(DEBOUNCE_MILLISECONDS); // The next key aborts `signal`, and the request is never sent.
    return (await getJson("/catalog/people", { search, limit: SUGGESTION_COUNT }, signal)).items;
  }
  const { data: people } = useResource(loadPeople, [search]);

  const options = isOpen && people ? [...people] : [];
  if (allowNew && search && people?.length && !people.some(({ name }) => name === search)) {
    options.push({ name: search, isNew: true });
  }
  const getKey = (option) => option.id ?? "new";
  const namesakes = search ? findNamesakes(people ?? [], search) : [];
  const defaultKey = namesakes.length === 1 ? namesakes[0].id : null;
  const activeIndex = options.findIndex((option) => getKey(option) === (activeKey ?? defaultKey));

  const closeList = () => (setIsOpen(false), setActiveKey(null));
  function choose({ name, id, isNew }) {
    closeList();
    onChange({ name, id, isNew });
    onChoose?.({ name, id, isNew });
  }

  function onKeyDown(event) {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      setIsOpen(true);
      const option = options.at((activeIndex < 0 && step < 0 ? -1 : activeIndex + step) % options.length);
      if (option) setActiveKey(getKey(option));
    } else if (event.key === "Escape" && options.length) {
      event.preventDefault();
      closeList();
    } else if (event.key === "Enter" && activeKey && activeIndex >= 0) {
      event.preventDefault();
      choose(options[activeIndex]);
    } else if (event.key === "Enter") closeList();
  }

  const renderOption = (option, index) => html`
    <li key=${getKey(option)} id="${listId}-${index}" role="option" aria-selected=${index === activeIndex}
      onMouseDown=${(event) => event.preventDefault()} onClick=${() => choose(option)}>
      ${
        option.isNew
          ? html`<span class="thumbnail missing"><${Icon} name="plus" /></span><span>New person: ${option.name}</span>`
          : html`<${Thumbnail} src=${getCropUrl(option.cover_face)} /><span>${option.name}</span>
            <small>${formatCount(option.photo_count, "photo")}</small>`
      }
    </li>
  `;
  return html`
    <div class="combobox">
      <input ref=${inputRef} role="combobox" aria-label=${label} aria-autocomplete="list" aria-controls=${listId}
        aria-expanded=${options.length > 0} aria-activedescendant=${activeIndex < 0 ? null : `${listId}-${activeIndex}`}
        autocomplete="off" spellcheck=${false} value=${value.name} onKeyDown=${onKeyDown} onBlur=${closeList}
        onInput=${({ target }) => (setIsOpen(true), setActiveKey(null), onChange({ name: target.value }))}
        ...${attributes} />
      <ul id=${listId} role="listbox" aria-label="People" hidden=${!options.length}>${options.map(renderOption)}</ul>
    </div>
  `;
}

/** A dialog that asks for a person, and passes the PersonInput's value to `onSubmit`. It shows the first `faceIds`. */
export function PersonDialog({ text, faceIds = [], allowNew, onSubmit, ...props }) {
  const [person, setPerson] = useState({ name: "" });
  const renderFace = (faceId) => html`<${Thumbnail} key=${faceId} src=${getCropUrl(faceId)} alt="A face to name" />`;
  return html`
    <${FormDialog} ...${props} onSubmit=${() => onSubmit(person)}>
      ${text && html`<p>${text}</p>`}
      ${faceIds.length > 0 && html`<div class="face-strip">${faceIds.slice(0, MAX_SHOWN_FACE_COUNT).map(renderFace)}</div>`}
      <${PersonInput} label="Name" placeholder="Name" required value=${person} onChange=${setPerson} allowNew=${allowNew} />
    <//>
  `;
}
