import { count, fromTemplate, request, setText, sideNames, sides } from "./dom.js";

// showScenarios sets every text each time, since the demo may have been restarted with other flags.
export function showScenarios({ scenarios, running, offline }) {
  for (const { id, title, about, disabled, result } of scenarios) {
    const card = document.getElementById(id) ?? addCard(id);
    const button = card.querySelector("button");
    card.classList.toggle("running", id === running && !offline);
    setText(button, title);
    // A button that is really disabled would lose the keyboard's focus.
    button.ariaDisabled = String(Boolean(disabled || running || offline));
    setText(card.querySelector(".about"), about);

    const measured = result !== null && !result.failed;
    card.querySelector(".result").hidden = !measured;
    if (measured) result.comparisons.forEach((comparison, i) => showComparison(card, comparison, i));

    let text = result?.summary ?? "";
    if (disabled) text = "Off: it runs only on the demo's own servers.";
    if (id === running) text = offline ? "Interrupted." : "Measuring…";
    const summary = card.querySelector(".summary");
    setText(summary, text);
    summary.classList.toggle("failed", result?.failed === true);
  }
}

function showComparison(card, comparison, i) {
  const box = card.querySelector(".result").children[i] ?? fromTemplate("comparison", `#${card.id} .result`);
  setText(box.querySelector(".unit"), comparison.unit);
  for (const side of sides) {
    const { value, lowerBound, reads, failedReads } = comparison[side];
    const row = box.querySelector(`.score.${side}`);
    setText(row.querySelector("b"), `${lowerBound ? "Over " : ""}${count(value)}`);
    setText(row.querySelector(".failed"), failedReads > 0 ? `${sideNames[side]} failed ${count(failedReads)} of ${count(reads)} reads` : "");
  }
}

function addCard(id) {
  const card = fromTemplate("scenario", "#scenarios");
  card.id = id;
  card.querySelector("button").addEventListener("click", ({ detail: clicks }) => {
    // The second half of a double click would lose to the first.
    if (clicks < 2) press(card);
  });
  return card;
}

// press asks the demo even if the button is dimmed, since only the demo knows what other tabs have started.
async function press(card) {
  for (const refusal of document.querySelectorAll(".refusal")) setText(refusal, "");
  card.querySelector("button").ariaDisabled = "true";
  try {
    const response = await request(`/demo/scenarios/${card.id}`, { method: "POST" });
    if (!response.ok) setText(card.querySelector(".refusal"), `Your press started nothing: ${(await response.text()).trim()}.`);
  } catch {
    // The notice says that the demo does not answer.
  }
}
