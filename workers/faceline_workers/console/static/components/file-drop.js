// Choosing files and directories, and dropping them anywhere on a page.

import { listChosenFiles, listDroppedFiles } from "../lib/files.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { Icon } from "./icon.js";
import { showToast } from "./toasts.js";
import { Button } from "./widgets.js";

/** A button that opens the file chooser and passes `{ path, file }` entries to `onFiles`. */
export function FileButton({ onFiles, isDirectory, multiple = true, children, ...props }) {
  const inputRef = useRef();
  function onChange({ target }) {
    const entries = listChosenFiles(target);
    target.value = "";
    if (entries.length) onFiles(entries);
  }
  return html`
    <input type="file" hidden ref=${inputRef} multiple=${multiple} webkitdirectory=${isDirectory} onChange=${onChange} />
    <${Button} onClick=${() => inputRef.current.click()} ...${props}>${children}<//>
  `;
}

/**
 * Accept files dropped anywhere in the window. `targets` holds `{ label, icon, onFiles }`;
 * with several, the window is split into columns while dragging.
 */
export function DropOverlay({ targets }) {
  const [activeIndex, setActiveIndex] = useState(null);
  const latestTargets = useRef();
  latestTargets.current = targets;

  useLayoutEffect(() => {
    const getTargetIndex = (event) => Math.floor((event.clientX / innerWidth) * latestTargets.current.length);
    const isFileDrag = (event) => event.dataTransfer.types.includes("Files");
    async function onDrop(event) {
      setActiveIndex(null);
      if (!isFileDrag(event)) return;
      const { onFiles } = latestTargets.current[getTargetIndex(event)];
      const entries = await listDroppedFiles(event.dataTransfer).catch(() => null);
      if (entries?.length) onFiles(entries);
      else showToast(entries ? "That folder is empty." : "Those files could not be read.", { isError: true });
    }
    const controller = new AbortController();
    const options = { signal: controller.signal };
    addEventListener("dragover", (event) => isFileDrag(event) && setActiveIndex(getTargetIndex(event)), options);
    addEventListener("dragleave", (event) => event.relatedTarget || setActiveIndex(null), options);
    addEventListener("drop", onDrop, options);
    return () => controller.abort();
  }, []);

  const renderTarget = ({ label, icon }, index) =>
    html`<div class=${index === activeIndex ? "active" : null}><${Icon} name=${icon} />${label}</div>`;
  return activeIndex !== null && html`<div class="drop-overlay">${targets.map(renderTarget)}</div>`;
}
