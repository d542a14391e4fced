// The upload queue. Files go in resumable parts, and the position is saved, so that a reload loses nothing.

import { showError, showToast } from "../components/toasts.js";
import { getPartEnd, stripRootDirectory, sumSizes, toFormData } from "./files.js";
import { formatCount, formatNumber } from "./format.js";
import { collectionName, getJson, path, postJson, sendRequest, sleep } from "./http.js";
import { Store, invalidateData } from "./store.js";

const STORAGE_KEY = `uploads/${collectionName ?? ""}`;
const MAX_PART_BYTES = 16 * 2 ** 20;
const MAX_PART_FILE_COUNT = 256;
const RETRY_DELAYS_SECONDS = [1, 2, 4, 8, 15, 30, 60];

/** The chosen files, by upload id. A browser cannot keep them across a reload. */
const entriesById = new Map();
const readSavedUploads = () => JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? [];

/**
 * Unfinished uploads, oldest first. `state` is "queued", "sending" or "interrupted". `fileIndex` is the next file to
 * send, and `offset` the server's count of accepted files before it, which includes the members of archives.
 */
export const uploads = new Store(
  readSavedUploads().map((upload) => ({ ...upload, state: "interrupted", error: null })),
);
export const getActiveUpload = () => uploads.value.find(({ state }) => state === "sending");
export const hasFiles = (upload) => entriesById.has(upload.id);

function updateUpload(upload, changes) {
  Object.assign(upload, changes);
  // Entry by entry, since other tabs save their uploads under the same key.
  const otherUploads = readSavedUploads().filter(({ id }) => id !== upload.id);
  localStorage.setItem(STORAGE_KEY, JSON.stringify(upload.state ? [...otherUploads, upload] : otherUploads));
  uploads.notify();
}

function removeUpload(upload) {
  entriesById.delete(upload.id);
  uploads.value = uploads.value.filter((other) => other !== upload);
  updateUpload(upload, { state: null });
}

/** Identify a choice of files by an FNV-1a hash of their paths, sizes and times. */
function computeFingerprint(entries) {
  let hash = 0x811c9dc5;
  for (const { path, file } of entries) {
    for (const character of `${path} ${file.size} ${file.lastModified} `)
      hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193);
  }
  return `${entries.length} ${sumSizes(entries)} ${hash}`;
}

/** Queue `{ path, file }` entries as one job. Choosing the files of an interrupted upload resumes it. */
export function enqueueUpload(chosenEntries) {
  const { directory, entries } = stripRootDirectory(chosenEntries);
  const fingerprint = computeFingerprint(entries);
  let upload = uploads.value.find((other) => other.fingerprint === fingerprint);
  if (upload && upload.state !== "interrupted") return showToast("Those files are being uploaded already.");
  if (!upload) {
    const title =
      directory ?? entries[0].path + (entries.length > 1 ? ` and ${formatNumber(entries.length - 1)} more` : "");
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    upload = {
      id,
      title,
      fingerprint,
      fileCount: entries.length,
      totalBytes: sumSizes(entries),
      sentBytes: 0,
      fileIndex: 0,
      offset: 0,
    };
    uploads.value.push(upload);
  }
  entriesById.set(upload.id, entries);
  const verb = getActiveUpload() ? "Queued" : upload.jobId ? "Resuming the upload of" : "Uploading";
  showToast(`${verb} ${formatCount(entries.length, "file")}.`);
  resumeUpload(upload);
}

export function resumeUpload(upload) {
  updateUpload(upload, { state: "queued", error: null });
  if (!getActiveUpload()) processQueue();
}

/** Stop `upload` and cancel its job, which keeps the photos that it has processed. */
export async function discardUpload(upload) {
  removeUpload(upload);
  if (upload.jobId)
    await postJson(path`/jobs/${upload.jobId}/cancel`).catch((error) => error.status === 404 || Promise.reject(error));
  invalidateData();
}

async function processQueue() {
  for (let upload; !getActiveUpload() && (upload = uploads.value.find(({ state }) => state === "queued"));) {
    updateUpload(upload, { state: "sending" });
    try {
      await sendUpload(upload, entriesById.get(upload.id));
      removeUpload(upload);
    } catch (error) {
      if (!upload.state) continue; // Discarded.
      updateUpload(upload, { state: "interrupted", error: error.message });
      showError(`The upload of ${upload.title} stopped; you can resume it under Imports.`, error);
    }
    invalidateData();
  }
}

async function sendWithRetries(upload, send) {
  for (let attemptIndex = 0; ; attemptIndex++) {
    if (!upload.state) throw new Error("The upload was discarded.");
    try {
      const response = await send();
      upload.error = null;
      return response;
    } catch (error) {
      if (!error.isTransient || attemptIndex === RETRY_DELAYS_SECONDS.length) throw error;
      updateUpload(upload, { error: "The connection was lost. Retrying…" });
      await sleep(1000 * RETRY_DELAYS_SECONDS[attemptIndex]);
    }
  }
}

async function sendUpload(upload, entries) {
  if (!upload.jobId) {
    const options = { body: { title: upload.title, keep_sidecars: true }, headers: { "Idempotency-Key": upload.id } };
    updateUpload(upload, {
      jobId: (await sendWithRetries(upload, () => sendRequest("POST", "/uploads", options))).job,
    });
  }
  const uploadPath = path`/uploads/${upload.jobId}`;
  let completedBytes = sumSizes(entries.slice(0, upload.fileIndex));
  while (upload.fileIndex < entries.length) {
    const part = entries.slice(
      upload.fileIndex,
      getPartEnd(entries, upload.fileIndex, MAX_PART_BYTES, MAX_PART_FILE_COUNT),
    );
    const sendPart = () =>
      sendRequest("POST", `${uploadPath}/files`, { query: { offset: upload.offset }, body: toFormData(part) });
    const isLargeFile = part[0].file.size > MAX_PART_BYTES;
    const { offset } = await (isLargeFile
      ? sendInChunks(upload, part[0], completedBytes)
      : sendWithRetries(upload, sendPart));
    completedBytes += sumSizes(part);
    updateUpload(upload, { offset, fileIndex: upload.fileIndex + part.length, sentBytes: completedBytes });
  }
  await sendWithRetries(upload, () => postJson(`${uploadPath}/complete`));
}

async function sendInChunks(upload, { path: name, file }, completedBytes) {
  const uploadPath = path`/uploads/${upload.jobId}`;
  const { chunk_count: stagedCount } = await sendWithRetries(upload, () => getJson(uploadPath));
  for (let index = stagedCount; index * MAX_PART_BYTES < file.size; index++) {
    const body = file.slice(index * MAX_PART_BYTES, (index + 1) * MAX_PART_BYTES, "application/octet-stream");
    await sendWithRetries(upload, () => sendRequest("PUT", `${uploadPath}/chunks/${index}`, { body }));
    updateUpload(upload, { sentBytes: completedBytes + index * MAX_PART_BYTES + body.size });
  }
  return sendWithRetries(upload, () =>
    sendRequest("POST", `${uploadPath}/assemble`, { query: { offset: upload.offset, name } }),
  );
}
