// Files that the user chose or dropped, as `{ path, file }` entries.

const toPromise = (call) => new Promise((resolve, reject) => call(resolve, reject));

async function listEntry(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await toPromise(entry.file.bind(entry)) }];
  const reader = entry.createReader();
  const listings = [];
  // readEntries returns at most 100 entries a call.
  for (let children; (children = await toPromise(reader.readEntries.bind(reader))).length;) {
    listings.push(...(await Promise.all(children.map(listEntry))));
  }
  return listings.flat();
}

export async function listDroppedFiles(dataTransfer) {
  // The items are readable only until the drop handler returns, so read them all before any await.
  const listings = [...dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry ? listEntry(entry) : [{ path: item.getAsFile().name, file: item.getAsFile() }];
    });
  return (await Promise.all(listings)).flat();
}

export const listChosenFiles = (input) =>
  [...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));

/** Sort `entries` and, as on the command line, make the paths in a single directory relative to it. */
export function stripRootDirectory(entries) {
  const sorted = entries.toSorted((first, second) => (first.path < second.path ? -1 : 1));
  const directory = sorted[0].path.split("/")[0];
  if (!sorted.every(({ path }) => path.startsWith(`${directory}/`))) return { entries: sorted };
  return { directory, entries: sorted.map(({ path, file }) => ({ path: path.slice(directory.length + 1), file })) };
}

export const sumSizes = (entries) => entries.reduce((sum, { file }) => sum + file.size, 0);

/** The end index of the part that begins at `start`. A part holds at least one entry, however large. */
export function getPartEnd(entries, start, maxBytes, maxFileCount) {
  let [end, byteCount] = [start + 1, entries[start].file.size];
  while (end < Math.min(entries.length, start + maxFileCount) && (byteCount += entries[end].file.size) <= maxBytes)
    end++;
  return end;
}

export function toFormData(entries, fields = {}) {
  const formData = new FormData();
  for (const { path, file } of entries) formData.append("file", file, path);
  for (const [name, value] of Object.entries(fields)) if (value) formData.append(name, value);
  return formData;
}
