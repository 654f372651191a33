// Draws each chart when it comes into view, and again when the colours or the width change.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Plotly reads a subset of HTML in every label, and names come from the model.
const literal = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const shortened = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

function bars(element, items) {
  const places = items.map((_, index) => index);
  const letters = Math.max(14, Math.floor(element.clientWidth / 17));
  const labels = items.map((item) => shortened(item.label, letters));
  const labelWidth = 12 + 6.8 * Math.max(...labels.map((label) => label.length));
  const room = Math.max(element.clientWidth - labelWidth, 150);
  const trace = {
    type: "bar",
    orientation: "h",
    x: items.map((item) => item.share),
    y: places,
    text: items.map((item) => literal(item.text)),
    textposition: "outside",
    textfont: { color: colour("quiet") },
    cliponaxis: false,
    constraintext: "none",
    hovertext: items.map((item) => literal(`${item.label}: ${item.text}`)),
    hoverinfo: "text",
    marker: { color: items.map((item) => colour(item.family)), cornerradius: 3 },
  };
  const layout = {
    height: 26 * items.length + 12,
    margin: { l: labelWidth, r: 0, t: 8, b: 4 },
    bargap: 0.3,
    xaxis: { visible: false, fixedrange: true, range: [0, (items[0].share * room) / (room - 112)] },
    yaxis: {
      range: [items.length - 0.5, -0.5],
      tickvals: places,
      ticktext: labels.map(literal),
      ticklabelstandoff: 6,
      automargin: true,
      fixedrange: true,
      showgrid: false,
      zeroline: false,
    },
  };
  return [[trace], layout];
}

async function draw(element) {
  const section = element.closest(".benchmark");
  const items = JSON.parse(section.querySelector("script[type='application/json']").textContent)[element.dataset.chart];
  const [traces, layout] = bars(element, items);
  const theme = {
    width: element.clientWidth,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: colour("text") },
  };
  await Plotly.react(element, traces, { ...theme, ...layout }, { displayModeBar: false });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points }) => {
    const row = items[points[0].pointIndex].row;
    if (row) location.hash = `${section.id}-${row}`;
  });
}

const drawn = new Map();
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      drawn.set(target, target.clientWidth);
      draw(target);
    }
  },
  { rootMargin: "800px" },
);
document.querySelectorAll("[data-chart]").forEach((element) => watcher.observe(element));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach((_, element) => draw(element)));
addEventListener("resize", () => {
  for (const [element, width] of drawn) {
    if (element.clientWidth === width) continue;
    drawn.set(element, element.clientWidth);
    draw(element);
  }
});
