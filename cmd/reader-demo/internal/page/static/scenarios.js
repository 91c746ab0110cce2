import { count, fromTemplate, sides } from "./dom.js";

export function showScenarios({ scenarios, running }) {
  for (const scenario of scenarios) {
    const { id, disabled, result } = scenario;
    const card = document.getElementById(id) ?? addCard(scenario);
    const measured = result !== null && !result.failed;
    card.classList.toggle("running", id === running);
    card.querySelector("button").disabled = disabled || running !== "";
    card.querySelector(".result").hidden = !measured;
    if (measured) {
      for (const side of sides) card.querySelector(`.score .${side}`).textContent = count(result[side]);
      card.querySelector(".unit").textContent = result.unit;
    }
    const line = card.querySelector(".line");
    const text = disabled ? "Off: it runs only on the demo's own servers." : id === running ? "Measuring…" : (result?.line ?? "");
    if (line.textContent !== text) line.textContent = text; // A screen reader repeats each assignment.
    line.classList.toggle("failed", result?.failed === true);
  }
}

function addCard({ id, title, about }) {
  const card = fromTemplate("scenario", "#scenarios");
  const button = card.querySelector("button");
  card.id = id;
  card.querySelector(".about").textContent = about;
  button.textContent = title;
  button.addEventListener("click", () => {
    button.disabled = true;
    fetch(`/demo/scenarios/${id}`, { method: "POST" }); // The next state shows what came of it.
  });
  return card;
}
