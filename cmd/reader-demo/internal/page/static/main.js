import { chart, logarithmic } from "./chart.js";
import { count, duration, element, request } from "./dom.js";
import { showNodes } from "./nodes.js";
import { showScenarios } from "./scenarios.js";
import { showFeed, showLeaderboard } from "./shop.js";

// A read is cut short after this many milliseconds, so a latency that reaches it is a lower bound.
const readTimeout = 2000;
const latency = (ms) => (ms >= readTimeout ? `Over ${duration(readTimeout)}` : duration(ms));

const charts = [
  chart({ field: "reads", title: "Reads", about: "answered each second", format: count, coincide: true }),
  chart({ field: "queries", title: "Postgres queries", about: "each second", format: count }),
  chart({ field: "p99", title: "Latency", about: "99th percentile, log scale", format: duration, formatNow: latency, scale: logarithmic }),
  chart({ field: "age", title: "Leaderboard lag", about: "age of its newest score", format: duration }),
  showNodes,
];

let state = { servers: [], scenarios: [] };

async function showState() {
  try {
    state = await (await request("/demo/state")).json();
  } catch {
    // Finished results still hold. All that claims to be current goes.
    state = { ...state, offline: true, servers: [], samples: [] };
  }
  document.getElementById("notice").hidden = !state.offline;
  document.getElementById("servers").replaceChildren(...state.servers.map((text) => element("li", text)));
  showScenarios(state);
  for (const draw of charts) draw(state);
}

async function keepShowing(show) {
  for (;;) {
    if (!document.hidden) await show();
    await new Promise((resume) => setTimeout(resume, 500));
  }
}

[showState, showLeaderboard, showFeed].forEach(keepShowing);
