import { chart, logarithmic } from "./chart.js";
import { count, duration, element } from "./dom.js";
import { showNodes } from "./nodes.js";
import { showScenarios } from "./scenarios.js";
import { showFeed, showLeaderboard } from "./shop.js";

const charts = [
  chart({ field: "reads", title: "Reads", about: "answered each second", format: count, coincide: true }),
  chart({ field: "queries", title: "Postgres queries", about: "each second", format: count }),
  chart({ field: "p99", title: "Latency", about: "99th percentile, log scale", format: duration, scale: logarithmic }),
  chart({ field: "age", title: "Value age", about: "of the leaderboard, which keeps changing", format: duration }),
  showNodes,
];

async function showState() {
  const state = await (await fetch("/demo/state")).json();
  document.getElementById("servers").replaceChildren(...state.servers.map((text) => element("li", text)));
  showScenarios(state);
  if (state.samples.length > 0) charts.forEach((draw) => draw(state));
}

async function keepShowing(show) {
  const notice = document.getElementById("notice");
  for (;;) {
    try {
      if (!document.hidden) await show();
      notice.hidden = true;
    } catch (error) {
      notice.textContent = `The demo does not answer (${error.message}). Is it still running?`;
      notice.hidden = false;
    }
    await new Promise((resume) => setTimeout(resume, 500));
  }
}

[showState, showLeaderboard, showFeed].forEach(keepShowing);
