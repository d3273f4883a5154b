/** The demo page. It uses nothing of tokenrail but the package's public API. */

import { startBreaking } from "./breaking.js";
import { startConversations } from "./conversation.js";
import { startDevice } from "./device.js";
import { arrowKeys, byId, select, within } from "./dom.js";
import { startImages } from "./images.js";
import { goOffline } from "./offline.js";
import { loadFirstModel, startPicker } from "./picker.js";
import { startPlayground } from "./playground.js";
import { stop } from "./state.js";

const tabList = within(document, "[role=tablist]", HTMLElement);
const tabs = Array.from(tabList.querySelectorAll("button"));
const panelId = (tab: HTMLElement): string => tab.getAttribute("aria-controls") ?? "";

function showTab(chosen: HTMLElement): void {
  select(chosen);
  for (const tab of tabs) byId(panelId(tab), HTMLElement).hidden = tab !== chosen;
  // The panels share one scroller, and a long one may have left it far down.
  within(document, "main", HTMLElement).scrollTop = 0;
  // The slash keeps the browser from scrolling to the panel.
  history.replaceState(null, "", `#/${panelId(chosen)}`);
}

function followAddress(): void {
  const tab = tabs.find((tab) => location.hash === `#/${panelId(tab)}`) ?? tabs[0];
  if (tab) showTab(tab);
}

for (const tab of tabs) tab.onclick = () => showTab(tab);
arrowKeys(tabList, showTab);
addEventListener("hashchange", followAddress);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") stop();
});

followAddress();
startConversations();
startImages();
startPlayground();
startBreaking();
startDevice();
startPicker();
await goOffline();
await loadFirstModel();
