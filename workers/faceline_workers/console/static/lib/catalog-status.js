// Follows the catalog's status, and reloads the page's data as names spread and photos arrive.

import { getJson } from "./http.js";
import { Store, dataRevision, invalidateData } from "./store.js";

const POLL_MILLISECONDS = 2000;

/** The server's CatalogStatus; null before the first response and while the server is unreachable. */
export const catalogStatus = new Store(null);

const getFingerprint = (status) =>
  [status.current, status.photos, status.model, status.outdated_photos, status.unclustered_faces > 0].join();

export function watchCatalogStatus() {
  let [fingerprint, polledRevision] = [undefined, dataRevision.value];
  async function poll() {
    if (!document.hidden) {
      // The effects of an edit can begin and end between two polls, and leave the status as it was.
      const wasEdited = polledRevision !== dataRevision.value;
      polledRevision = dataRevision.value;
      const status = await getJson("/catalog/status").catch(() => null);
      catalogStatus.set(status);
      const previousFingerprint = fingerprint;
      fingerprint = status ? getFingerprint(status) : "unreachable";
      if (status && (wasEdited || fingerprint !== (previousFingerprint ?? fingerprint))) {
        polledRevision += 1;
        invalidateData();
      }
    }
    setTimeout(poll, POLL_MILLISECONDS);
  }
  poll();
  addEventListener("focus", invalidateData); // Another user or tab may have made changes.
}
