import { linear } from "./chart.js";
import { bar, count, element, group, sides } from "./dom.js";

export function showNodes({ samples }) {
  const last = samples.at(-1);
  const { place } = linear(Math.max(500, ...sides.flatMap((side) => Object.values(last[side].nodes))));
  const addresses = Object.keys({ ...last.everwarm.nodes, ...last.aside.nodes }).sort();
  const cards = addresses.map((address) => {
    const bars = sides.flatMap((side) => {
      const rate = last[side].nodes[address] ?? 0;
      return [bar(place(rate), side), element("b", count(rate), side)];
    });
    return group("div", "node", element("span", address), ...bars);
  });
  document.querySelector("#nodes > div").replaceChildren(...cards);
}
