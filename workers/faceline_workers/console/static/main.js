// The application shell: navigation, the status indicator, and the page for the current location.

import { DialogHost, closeDialog, modalStack } from "./components/dialog.js";
import { Icon } from "./components/icon.js";
import { SignInDialog } from "./components/sign-in-dialog.js";
import { Toasts, showToast } from "./components/toasts.js";
import { Button, Loaded } from "./components/widgets.js";
import { catalogStatus, watchCatalogStatus } from "./lib/catalog-status.js";
import { pendingEditCount, undoEvent } from "./lib/edits.js";
import { formatCount } from "./lib/format.js";
import { useResource, useShortcuts } from "./lib/hooks.js";
import { getJson } from "./lib/http.js";
import { html, render, useLayoutEffect, useRef } from "./lib/preact.js";
import { navigate, route } from "./lib/router.js";
import { currentKey, hasPermission, signIn, signOut } from "./lib/session.js";
import { useStore } from "./lib/store.js";
import { getActiveUpload, uploads } from "./lib/uploads.js";
import { ActivityPage } from "./pages/activity.js";
import { CollectionSwitcher } from "./pages/collections.js";
import { ImportsPage } from "./pages/imports.js";
import { JobPage } from "./pages/job.js";
import { PeoplePage } from "./pages/people.js";
import { PersonPage } from "./pages/person.js";
import { PhotosPage } from "./pages/photos.js";
import { ReviewPage } from "./pages/review.js";
import { SearchPage } from "./pages/search.js";
import { SettingsPage } from "./pages/settings.js";

/** A page with a `label` is in the navigation. `DetailPage` serves `#/page/id`. */
const PAGES = {
  photos: { label: "Photos", permission: "read", Page: PhotosPage },
  people: { label: "People", permission: "read", Page: PeoplePage, DetailPage: PersonPage },
  review: { label: "Review", permission: "curate", Page: ReviewPage },
  activity: { label: "Activity", permission: "read", Page: ActivityPage },
  imports: { label: "Imports", permission: "read_job", Page: ImportsPage, DetailPage: JobPage },
  settings: { label: "Settings", permission: "read", Page: SettingsPage },
  search: { permission: "read", Page: SearchPage },
};

/** What is still in progress, as `{ text, href, isProblem }`; null if nothing is. */
function describeStatus(status, upload) {
  if (upload)
    return { text: `Uploading ${Math.floor((100 * upload.sentBytes) / (upload.totalBytes || 1))}%`, href: "#/imports" };
  if (!status) return null;
  if (status.problems.length) return { text: "Needs attention", href: "#/settings/workers", isProblem: true };
  if (status.pending_files)
    return { text: `Analyzing ${formatCount(status.pending_files, "file")}`, href: "#/imports" };
  return status.current ? null : { text: "Updating names", href: "#/settings/workers" };
}

function StatusIndicator() {
  useStore(uploads);
  const status = describeStatus(useStore(catalogStatus), getActiveUpload());
  return html`
    <div class="status-indicator">
      ${status && html`<a class=${status.isProblem ? "error-text" : "spinner"} href=${status.href}>${status.text}</a>`}
    </div>
  `;
}

function Shell() {
  const mainRef = useRef();
  const { page: requestedName, id, query } = useStore(route);
  const allowedPages = Object.entries(PAGES).filter(([, { permission }]) => hasPermission(permission));
  const [pageName, { Page, DetailPage }] = allowedPages.find(([name]) => name === requestedName) ?? allowedPages[0];
  const CurrentPage = (id && DetailPage) || Page;
  const pageKey = `${pageName}/${id && DetailPage ? id : ""}`;

  useShortcuts(mainRef, { u: hasPermission("curate") && (() => undoEvent()) });
  useLayoutEffect(() => {
    scrollTo(0, 0);
    if (!mainRef.current.contains(document.activeElement)) mainRef.current.focus({ preventScroll: true });
  }, [pageKey]);
  useLayoutEffect(() => void (hasPermission("read") && watchCatalogStatus()), []);

  const renderLink = ([name, { label }]) =>
    label && html`<a href="#/${name}" aria-current=${name === pageName && "page"}><${Icon} name=${name} />${label}</a>`;
  return html`
    <header class="sidebar">
      <a class="brand" href="#/" aria-label="Faceline"><img src="/static/icon.svg" alt="" width="28" height="28" /><span>Faceline</span></a>
      <${CollectionSwitcher} />
      <nav aria-label="Main">${allowedPages.map(renderLink)}</nav>
      <${StatusIndicator} />
      <${Button} kind="quiet sign-out" icon="signOut" aria-label="Sign out" onClick=${signOut}><span>Sign out</span><//>
    </header>
    <main tabindex="-1" ref=${mainRef}><${CurrentPage} key=${pageKey} id=${id} query=${query} /><${DialogHost} /></main>
  `;
}

function App() {
  // Reloaded like other data, since the user may sign in again with a key of another role.
  const resource = useResource((signal) => getJson("/keys/current", {}, signal), []);
  if (resource.data) currentKey.value = resource.data;
  const hasModal = useStore(modalStack).length > 0;
  return html`
    ${resource.data ? html`<${Shell} role=${resource.data.role} />` : html`<main><${Loaded} resource=${resource} /></main>`}
    <${SignInDialog} />
    ${!hasModal && html`<${Toasts} />`}
  `;
}

/** A sign-in link reaches this page, and not the sign-in page, while the browser still has a session cookie. */
async function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("pass");
  if (!token) return;
  navigate("#/", { replace: true });
  await signIn(token).catch(() => {}); // If the link has expired, the first request asks for a key if need be.
}

addEventListener("hashchange", closeDialog);
addEventListener("hashchange", signInFromLink);
addEventListener("beforeunload", (event) => (getActiveUpload() || pendingEditCount.value) && event.preventDefault());
addEventListener("unhandledrejection", ({ reason }) => {
  // A TypeError or the like is a bug here, and its message would mean nothing to the user.
  const isUserFacing = reason.name === "Error";
  showToast(isUserFacing ? reason.message : "Something went wrong. Reload the page.", { isError: true });
});
// A file dropped where nothing accepts it would otherwise replace the console.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
await signInFromLink();
render(html`<${App} />`, document.body);
