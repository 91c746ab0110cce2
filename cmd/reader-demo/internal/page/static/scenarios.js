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
    if (measured) {
      setText(card.querySelector(".unit"), result.unit);
      for (const side of sides) showScore(card, side, result[side]);
    }

    let text = result?.summary ?? "";
    if (disabled) text = "Off: it runs only on the demo's own servers.";
    if (id === running) text = offline ? "Interrupted." : "Measuring…";
    const summary = card.querySelector(".summary");
    setText(summary, text);
    summary.classList.toggle("failed", result?.failed === true);
  }
}

function showScore(card, side, { value, lowerBound, reads, failedReads }) {
  const row = card.querySelector(`.score.${side}`);
  setText(row.querySelector("b"), `${lowerBound ? "Over " : ""}${count(value)}`);
  setText(row.querySelector(".failed"), failedReads > 0 ? `${sideNames[side]} failed ${count(failedReads)} of ${count(reads)} reads` : "");
}

function addCard(id) {
  const card = fromTemplate("scenario", "#scenarios");
  const button = card.querySelector("button");
  card.id = id;
  button.addEventListener("click", () => {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    // The next state shows what came of it, or the notice says that the demo does not answer.
    request(`/demo/scenarios/${id}`, { method: "POST" }).catch(() => {});
  });
  return card;
}
