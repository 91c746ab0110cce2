import { linear } from "./chart.js";
import { bar, count, element, group, sideNames, sides } from "./dom.js";

export function showNodes({ samples }) {
  const nodesOf = (side) => samples.at(-1)?.[side].nodes ?? {};
  const { place } = linear(Math.max(500, ...sides.flatMap((side) => Object.values(nodesOf(side)))));
  const addresses = Object.keys({ ...nodesOf("everwarm"), ...nodesOf("aside") }).sort();
  const cards = addresses.map((address) => {
    const bars = sides.flatMap((side) => {
      const rate = nodesOf(side)[address] ?? 0;
      return [element("small", sideNames[side], side), bar(place(rate), side), element("b", count(rate), side)];
    });
    return group("div", "node", element("span", address), ...bars);
  });
  document.querySelector("#nodes > div").replaceChildren(...cards);
}
