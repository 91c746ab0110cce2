import { count, fromTemplate, sides } from "./dom.js";

const span = 60_000;
const margin = { left: 48, top: 16, bottom: 18 };
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// A scale has the values to label, and gives a value's place from 0 (the bottom) to 1.
export function linear(largest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(largest, 10)));
  const top = power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= largest);
  return { ticks: [0, top / 2, top], place: (value) => value / top };
}

export function logarithmic() {
  return { ticks: [0.01, 1, 100, 10_000], place: (value) => Math.max(Math.log10(value / 0.01), 0) / 6 };
}

// chart adds a card that plots one field of the samples, and returns the function that redraws it.
export function chart({ field, title, about, format, formatNow = format, scale = linear, coincide = false }) {
  const card = fromTemplate("chart", "#charts");
  const canvas = card.querySelector("canvas");
  card.id = field;
  card.querySelector("h2 span").textContent = canvas.ariaLabel = title;
  card.querySelector("h2 small").textContent = about;

  return ({ samples, scenarios }) => {
    const last = samples.at(-1);
    for (const side of sides) {
      const { [field]: value, failed } = last?.[side] ?? {};
      card.querySelector(`.now .${side} b`).textContent = value === undefined ? "–" : formatNow(value);
      card.querySelector(`.now .${side} .failed`).textContent = failed > 0 ? `${count(failed)}/s fail` : "";
    }
    const plot = clear(canvas);
    if (!last) return;
    const valuesOf = (side) => samples.map((sample) => sample[side][field]);
    const { ticks, place } = scale(Math.max(...sides.flatMap(valuesOf).map((value) => value ?? 0)));
    const x = (at) => plot.right - ((last.at - at) / span) * (plot.right - margin.left);
    const y = (value) => plot.bottom - place(value) * (plot.bottom - margin.top);

    drawAxes(plot, ticks.map((tick) => [y(tick), format(tick)]));
    plot.pen.beginPath();
    plot.pen.rect(margin.left, 0, plot.right, plot.bottom + 2);
    plot.pen.clip();
    for (const run of runsOf(samples)) {
      drawBand(plot, x(run.from), x(run.to), scenarios.findIndex(({ id }) => id === run.id) + 1);
    }
    for (const side of sides.toReversed()) {
      const points = valuesOf(side).flatMap((value, i) => (value === undefined ? [] : [[x(samples[i].at), y(value)]]));
      drawLine(plot, side, points, coincide);
    }
  };
}

function clear(canvas) {
  const { clientWidth, clientHeight } = canvas;
  canvas.width = clientWidth * devicePixelRatio;
  canvas.height = clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  return { pen, right: clientWidth - 2, bottom: clientHeight - margin.bottom };
}

function drawAxes({ pen, right, bottom }, ticks) {
  pen.textAlign = "right";
  for (const [y, label] of ticks) {
    pen.fillStyle = color("line");
    pen.fillRect(margin.left, Math.round(y), right - margin.left, 1);
    pen.fillStyle = color("dim");
    pen.fillText(label, margin.left - 8, y + 4);
  }
  pen.fillText("now", right, bottom + 15);
  pen.textAlign = "left";
  pen.fillText("1 min ago", margin.left, bottom + 15);
}

// runsOf returns the stretches of time in which a scenario ran.
function runsOf(samples) {
  const runs = [];
  samples.forEach(({ scenario, at }, i) => {
    const previous = samples[i - 1];
    if (!scenario) return;
    if (previous?.scenario !== scenario) runs.push({ id: scenario, from: previous?.at ?? at });
    runs.at(-1).to = at;
  });
  return runs;
}

function drawBand({ pen, bottom }, from, to, number) {
  pen.fillStyle = "#ffffff0d";
  pen.fillRect(from, margin.top, to - from - 1, bottom - margin.top);
  pen.fillStyle = color("dim");
  pen.textAlign = "center";
  pen.fillText(number, (from + to) / 2, margin.top - 5);
}

// drawLine dashes the line on top if the two are expected to coincide.
function drawLine({ pen }, side, points, coincide) {
  Object.assign(pen, { strokeStyle: color(side), lineWidth: 2, lineJoin: "round" });
  pen.setLineDash(coincide && side === "everwarm" ? [6, 6] : []);
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  pen.stroke();
}
