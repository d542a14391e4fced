// Recognition, versions, workers, and who has access.

import { PageHeader, Tabs } from "../components/widgets.js";
import { html } from "../lib/preact.js";
import { hasPermission } from "../lib/session.js";
import { CollectionsSection } from "./collections.js";
import { KeysSection } from "./keys.js";
import { FalseMatchRateSection, RecipeSection } from "./recipe.js";
import { VersionsSection } from "./versions.js";
import { WorkersSection } from "./workers.js";

/** Each tab has a label, the permission that it needs, and its sections. */
const TABS = {
  recognition: ["Recognition", "read", [RecipeSection, FalseMatchRateSection]],
  versions: ["Versions", "read", [VersionsSection]],
  workers: ["Workers", "read", [WorkersSection]],
  collections: ["Collections", "system", [CollectionsSection]],
  keys: ["Keys", "admin", [KeysSection]],
};

export function SettingsPage({ id }) {
  const allowedTabs = Object.entries(TABS).filter(([, [, permission]]) => hasPermission(permission));
  const [currentName, [, , sections]] = allowedTabs.find(([name]) => name === id) ?? allowedTabs[0];
  const tabs = allowedTabs.map(([name, [label]]) => [label, `#/settings/${name}`, name === currentName]);
  return html`
    <${PageHeader} title="Settings" />
    <${Tabs} label="Settings" tabs=${tabs} />
    ${sections.map((Section) => html`<${Section} />`)}
  `;
}
