// The recipe and the false match rate.

import { confirmAction } from "../components/dialog.js";
import { showToast } from "../components/toasts.js";
import { Badge, Button, Loaded, Notice, Section } from "../components/widgets.js";
import { catalogStatus } from "../lib/catalog-status.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { getJson, path, postJson, sendRequest } from "../lib/http.js";
import { html } from "../lib/preact.js";
import { hasPermission } from "../lib/session.js";
import { invalidateData, useStore } from "../lib/store.js";

const RECIPE_DESCRIPTIONS = {
  neural: "For any photo: groups, profiles, small faces, uneven light. Downloads its weights once.",
  eigenface: "For frontal portraits only. Needs no weights.",
};
const FALSE_MATCH_RATES = [0.05, 0.01, 0.001, 0.0001];

function useActiveRecipe() {
  const version = useStore(catalogStatus)?.model;
  const loadModel = async (signal) => (version ? getJson(path`/models/${version}`, {}, signal) : null);
  return useResource(loadModel, [version], { keepPrevious: true }).data?.recipe;
}

/** Without `recipe`, only the photos that the active recipe has not analyzed are processed. */
async function reprocess(recipe) {
  await postJson("/catalog/reprocess", { recipe });
  invalidateData();
  showToast("Reprocessing. Names and labels are kept.");
}

export const isRecipeAdvice = (advice) => advice.includes("neural");

/** The job's advice to use the neural recipe, with a button in place of its command lines. */
export function RecipeAdvice({ job }) {
  const recipe = useActiveRecipe();
  const advice = job.advice.find(isRecipeAdvice);
  if (!advice || recipe !== "eigenface") return null;
  const canSwitch = hasPermission("admin");
  const text = `${advice.split(". ")[0]}. The eigenface recipe suits frontal portraits only.`;
  return html`
    <${Notice} text="${text} ${canSwitch ? "" : "An administrator can switch to the neural recipe."}">
      ${canSwitch && html`<${Button} kind="primary" onClick=${() => reprocess("neural")}>Switch to neural and reprocess<//>`}
    <//>
  `;
}

export function RecipeSection() {
  const activeRecipe = useActiveRecipe();
  const outdatedCount = useStore(catalogStatus)?.outdated_photos;
  const isAdmin = hasPermission("admin");
  const confirmSwitch = (recipe) =>
    confirmAction({
      title: `Switch to the ${recipe} recipe?`,
      text: "Every photo is analyzed again from its original. Names and labels are kept, and the archive stays usable meanwhile.",
      submitLabel: "Switch and reprocess",
      onSubmit: () => reprocess(recipe),
    });
  const renderRecipe = ([recipe, description]) => html`
    <li class="setting">
      <div><strong>${recipe}</strong><p class="muted">${description}</p></div>
      ${
        recipe === activeRecipe
          ? html`<${Badge} tone="good" text="in use" />`
          : isAdmin &&
            html`<${Button} aria-label="Switch to ${recipe}" onClick=${() => confirmSwitch(recipe)}>Switch<//>`
      }
    </li>
  `;
  return html`
    <${Section} title="Recipe" description="How faces are found and described.">
      <ul class="card rows">${Object.entries(RECIPE_DESCRIPTIONS).map(renderRecipe)}</ul>
      ${
        outdatedCount > 0 &&
        html`<${Notice} text="${formatCount(outdatedCount, "photo has", "photos have")} not been analyzed with this recipe yet.">
        ${isAdmin && html`<${Button} onClick=${() => reprocess()}>Reprocess<//>`}
      <//>`
      }
    <//>
  `;
}

export function FalseMatchRateSection() {
  const resource = useResource((signal) => getJson("/catalog/settings", {}, signal), []);
  const formatRate = (rate) => `1 in ${formatNumber(1 / rate)}`;
  async function saveRate(rate, previousRate) {
    await sendRequest("PUT", "/catalog/settings", { body: { strangers: rate } });
    invalidateData();
    const action = previousRate && { label: "Undo", run: () => saveRate(previousRate) };
    showToast(`The false match rate is now ${formatRate(rate)}. Names are being updated.`, { action });
  }
  function renderRates({ strangers: currentRate }) {
    const rates = [...new Set([...FALSE_MATCH_RATES, currentRate])].sort((first, second) => second - first);
    const renderRate = (rate) => html`
      <${Button} key=${rate} aria-pressed=${rate === currentRate} disabled=${!hasPermission("admin")}
        onClick=${() => rate !== currentRate && saveRate(rate, currentRate)}>${formatRate(rate)}<//>
    `;
    return html`<div class="actions" role="group" aria-label="False match rate">${rates.map(renderRate)}</div>`;
  }
  return html`
    <${Section} title="False match rate"
      description="How often the face of someone you have not named may get a name. A lower rate leaves more faces unknown.">
      <${Loaded} resource=${resource}>${renderRates}<//>
    <//>
  `;
}
