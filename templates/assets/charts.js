// Draws each chart when it comes into view, and again when the colours or the width change.
"use strict";

// Plotly is large, so it is loaded only once the tables work and a chart is wanted.
const plotlyAddress = new URL("plotly.min.js", document.currentScript.src);
let plotlyLoaded;
const loadPlotly = () =>
  (plotlyLoaded ??= new Promise((onload) => document.head.append(Object.assign(element("script"), { src: plotlyAddress, onload }))));

const drawnAt = new Map();

async function draw(chart) {
  await loadPlotly();
  const width = chart.clientWidth;
  if (!width) return;
  drawnAt.set(chart, width);
  const section = chart.closest("section");
  const [traces, layout] = FIGURES[chart.dataset.chart](dataOf(section), width, section);
  const theme = {
    width,
    showlegend: false,
    hovermode: "closest",
    margin: { l: 10, r: 10, t: 12, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(chart).fontFamily, size: 12, color: colour("text") },
  };
  await Plotly.react(chart, traces, { ...theme, ...layout }, { displayModeBar: false, showTips: false });
  const event = chart.dataset.chart === "hierarchy" ? "plotly_treemapclick" : "plotly_click";
  chart.removeAllListeners(event);
  chart.on(event, ({ points }) => {
    if (!points[0].customdata) return true;
    const { customdata } = points[0];
    if (typeof customdata === "string") location.href = customdata;
    else location.hash = `${section.id}-${customdata}`;
    return false;
  });
}

const stale = (chart) => drawnAt.get(chart) !== chart.clientWidth;
const watcher = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && stale(target) && draw(target)),
  { rootMargin: "800px" },
);
document.querySelectorAll("[data-chart]").forEach((chart) => watcher.observe(chart));
addEventListener("resize", () => [...drawnAt.keys()].filter(stale).forEach(draw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of drawnAt.keys()) {
    drawnAt.set(chart, null);
    draw(chart);
  }
});

for (const group of document.querySelectorAll(".views")) {
  const views = [...group.querySelectorAll("[data-view]")];
  const buttons = views.map((view) => element("button", view.dataset.view));
  const key = `${group.closest("section").id} view`;
  const show = (chosen) =>
    views.forEach((view, index) => {
      view.hidden = index !== chosen;
      buttons[index].setAttribute("aria-pressed", !view.hidden);
    });
  buttons.forEach((button, index) => button.addEventListener("click", () => (show(index), choose(key, index))));
  group.querySelector(".tabs").append(...buttons);
  show(choices[key] ?? 0);
}
