import { bar, count, duration, element, group } from "./dom.js";

const sources = { local: "the local cache", redis: "Redis", load: "a load" };

// show fills a card from the shop's endpoint that the card links to.
async function show(id, rows, cellsOf) {
  const card = document.getElementById(id);
  const served = card.querySelector(".served");
  const response = await fetch(card.querySelector("a").href);
  const header = (name) => response.headers.get(`X-Cache-${name}`);
  const stale = header("Stale") === "true";
  served.classList.toggle("failed", !response.ok);
  if (!response.ok) {
    served.textContent = `The shop answered ${response.status}`;
    return;
  }
  const items = (await response.json()).slice(0, rows);
  card.querySelector("ol").replaceChildren(...items.map((...item) => group("li", "", ...cellsOf(...item))));
  served.textContent = `Served from ${sources[header("Source")]}, ${duration(Number(header("Age-Ms")))} old${stale ? ", and due for a rebuild" : ""}`;
}

export const showLeaderboard = () =>
  show("leaderboard", 8, ({ player, score }, i, ranks) => [
    element("small", i + 1),
    element("span", player),
    bar(score / ranks[0].score),
    element("b", count(score)),
  ]);

export const showFeed = () =>
  show("feed", 7, ({ player, body, posted }) => [
    player,
    element("span", body),
    element("small", `${Math.max(Math.round((Date.now() - Date.parse(posted)) / 1000), 0)} s ago`),
  ]);
