import { bar, count, duration, element, group, request } from "./dom.js";

const sources = { local: "the local cache", redis: "Redis", load: "a load" };

// read returns the value that an endpoint gave, and a line on how it gave it.
async function read(url) {
  const response = await request(url);
  if (!response.ok) return { served: `The shop answered ${response.status}` };
  const header = (name) => response.headers.get(`X-Cache-${name}`);
  const stale = header("Stale") === "true" ? ", and due for a rebuild" : "";
  return { value: await response.json(), served: `Served from ${sources[header("Source")]}, built ${duration(Number(header("Age-Ms")))} ago${stale}` };
}

// show fills a card from the shop's endpoint that the card links to, or empties it if that fails.
async function show(id, linesOf) {
  const card = document.getElementById(id);
  const { value, served } = await read(card.querySelector("a").href).catch(() => ({ served: "The shop does not answer" }));
  const lines = value ? linesOf(value) : [];
  card.querySelector("ol").replaceChildren(...lines.map((cells) => group("li", "", ...cells)));
  card.querySelector(".served").textContent = served;
  card.querySelector(".served").classList.toggle("failed", !value);
}

export const showLeaderboard = () =>
  show("leaderboard", ({ rows }) => rows.slice(0, 8).map(({ rank, value: { player, score } }) => [
    element("small", rank),
    element("span", player),
    bar(score / rows[0].value.score),
    element("b", count(score)),
  ]));

export const showFeed = () =>
  show("feed", (posts) => posts.slice(0, 7).map(({ player, body, posted }) => [
    element("span", player),
    element("span", body, "body"),
    element("small", `${Math.max(Math.round((Date.now() - Date.parse(posted)) / 1000), 0)} s ago`),
  ]));
