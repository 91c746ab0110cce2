import { bar, count, duration, element, group, request } from "./dom.js";

const sources = { local: "the local cache", redis: "Redis", load: "a load" };

// read returns the items that an endpoint gave, and a line on how it gave them.
async function read(url) {
  const response = await request(url);
  if (!response.ok) return { served: `The shop answered ${response.status}` };
  const header = (name) => response.headers.get(`X-Cache-${name}`);
  const stale = header("Stale") === "true" ? ", and due for a rebuild" : "";
  return { items: await response.json(), served: `Served from ${sources[header("Source")]}, ${duration(Number(header("Age-Ms")))} old${stale}` };
}

// show fills a card from the shop's endpoint that the card links to, or empties it if that fails.
async function show(id, rows, cellsOf) {
  const card = document.getElementById(id);
  const { items, served } = await read(card.querySelector("a").href).catch(() => ({ served: "The shop does not answer" }));
  card.querySelector("ol").replaceChildren(...(items ?? []).slice(0, rows).map((...item) => group("li", "", ...cellsOf(...item))));
  card.querySelector(".served").textContent = served;
  card.querySelector(".served").classList.toggle("failed", !items);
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
    element("span", player),
    element("span", body, "body"),
    element("small", `${Math.max(Math.round((Date.now() - Date.parse(posted)) / 1000), 0)} s ago`),
  ]);
