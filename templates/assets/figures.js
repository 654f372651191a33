// What each chart shows: from a section's data and the width to Plotly's traces and layout.
// A point's `customdata` is the number of the layer that a click on it selects, or the address that it opens.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const coloursOf = (items) => {
  const known = new Map([...new Set(items.map((item) => item.family))].map((family) => [family, colour(family)]));
  return items.map((item) => known.get(item.family));
};

// Plotly reads a subset of HTML in every label, and names come from the model.
const literal = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most * 0.65)}…${text.slice(1 - most * 0.35)}` : text);
// A name is never cut, since any part of it may tell it from others. Its lines end at a separator where they can.
const linesOf = (name, most) => name.match(new RegExp(`.{1,${most}}$|.{1,${most}}(?<=[ ./_-])|.{1,${most}}`, "gsu")) ?? [""];
const wrapped = (name, most) => linesOf(name, most).map(literal).join("<br>");
const withShare = (seconds, total) => `${asTime(seconds)} · ${((100 * seconds) / (total || 1)).toFixed(1)}%`;
const axis = (text, more) => ({
  title: { text, font: { color: colour("quiet") } },
  gridcolor: colour("line"),
  zeroline: false,
  automargin: true,
  ...more,
});
const ofLayers = (layers, describe) => ({
  customdata: layers.map((layer) => layer.order),
  hovertext: layers.map((layer) => `${wrapped(layer.title, 48)}<br>${literal(layer.op)} · ${describe(layer)}`),
  hoverinfo: "text",
});

function namedRows(names, width) {
  const folders = names.length > 1 ? (names[0].match(/[^/]*\//g) ?? []) : [];
  while (!names.every((name) => name.startsWith(folders.join("")))) folders.pop();
  const labels = names.map((name) => linesOf(name.slice(folders.join("").length), Math.max(18, Math.floor(width / 20))));
  const left = 12 + 6.8 * Math.max(...labels.flat().map((line) => line.length));
  const ticks = { tickvals: [...names.keys()], ticktext: labels.map((lines) => lines.map(literal).join("<br>")), ticklabelstandoff: 6 };
  const yaxis = axis("", { ...ticks, range: [names.length - 0.5, -0.5], fixedrange: true, showgrid: false });
  return { height: (10 + 16 * Math.max(...labels.map((lines) => lines.length))) * names.length + 12, margin: { l: left, r: 0, t: 8, b: 4 }, bargap: 0.3, yaxis };
}

// A number stays with the name before it: layer3.1.conv1 is conv1 in layer3.1.
const modulePath = (name) => name.split(name.includes("/") ? "/" : /\.(?!\d+(?:\.|$))/).filter(Boolean);

// The tree of modules, such as encoder.layer.3.attention. Layers with none go under their operator.
function nameTree(layers) {
  const boxes = new Map([["", { label: "Model", parent: undefined, seconds: 0, own: 0 }]]);
  const add = (box, layer) => {
    box.seconds += layer.seconds;
    box.family ??= layer.family;
  };
  const pathOf = (layer) => modulePath(layer.module || layer.id);
  const groups = new Set(layers.flatMap((layer) => pathOf(layer).map((_, depth, parts) => parts.slice(0, depth).join("/"))));
  // Slowest first, so that a group takes the colour of its slowest layer.
  for (const layer of [...layers].sort((a, b) => b.seconds - a.seconds)) {
    const parts = pathOf(layer);
    // A layer that shares its module with other layers or modules lies inside it, under its operator.
    if (layer.module && layer.title !== layer.module) parts.push(layer.title.slice(`${layer.module} · `.length));
    else if (layer.module && groups.has(parts.join("/"))) parts.push(layer.op);
    const path = layer.sources.length && parts.length > (layer.module ? 0 : 1) ? parts : [layer.op, layer.title];
    let key = "";
    add(boxes.get(key), layer);
    for (const label of path.slice(0, -1)) {
      const parent = key;
      key += `/${label}`;
      if (!boxes.has(key)) boxes.set(key, { label, parent, seconds: 0, own: 0 });
      add(boxes.get(key), layer);
    }
    boxes.set(`#${layer.order}`, { ...layer, label: path.at(-1), parent: key, own: layer.seconds ?? 0 });
  }
  return boxes;
}

const FIGURES = {
  hierarchy({ layers, total }) {
    const tree = nameTree(layers);
    const boxes = [...tree.values()];
    const trace = {
      type: "treemap",
      ids: [...tree.keys()].map((key) => `:${key}`),
      parents: boxes.map((box) => (box.parent === undefined ? "" : `:${box.parent}`)),
      labels: boxes.map((box) => literal(box.label)),
      values: boxes.map((box) => box.own),
      text: boxes.map((box) => withShare(box.seconds, total)),
      textinfo: "label+text",
      hoverinfo: "label+text",
      customdata: boxes.map((box) => box.order),
      maxdepth: 4,
      textfont: { color: colour("text") },
      marker: { colors: coloursOf(boxes).map((full, index) => full + (boxes[index].order ? "b0" : "28")), line: { color: colour("card"), width: 1 } },
      tiling: { pad: 2 },
    };
    return [[trace], { height: 440, margin: { l: 0, r: 0, t: 28, b: 0 } }];
  },

  timeline({ layers, total }) {
    const lanes = [...new Set(layers.map((layer) => layer.family))];
    const [scale, unit] = total < 1e-3 ? [1e6, "µs"] : [1e3, "ms"];
    let now = 0;
    const trace = {
      type: "bar",
      orientation: "h",
      base: layers.map((layer) => ((now += layer.seconds) - layer.seconds) * scale),
      x: layers.map((layer) => layer.seconds * scale),
      y: layers.map((layer) => lanes.indexOf(layer.family)),
      marker: { color: coloursOf(layers), line: { color: colour("card"), width: layers.length < 200 ? 0.5 : 0 } },
      ...ofLayers(layers, (layer) => withShare(layer.seconds, total)),
    };
    const yaxis = { visible: false, fixedrange: true, range: [lanes.length - 0.5, -0.5] };
    return [[trace], { height: 44 * lanes.length + 70, barmode: "overlay", xaxis: axis(unit, { range: [0, total * scale] }), yaxis }];
  },

  roofline({ layers, total, peak }) {
    const work = (layer) => 2 * layer.macs || layer.operations;
    const shown = layers.filter((layer) => work(layer) && layer.bytes && layer.seconds && layer.bound);
    const x = shown.map((layer) => work(layer) / layer.bytes);
    const roof = (top, dash, name) => {
      const bend = top / peak.bytes_per_second;
      const xs = [Math.min(bend, ...x) / 2, bend, Math.max(bend, ...x) * 10];
      const y = [xs[0] * peak.bytes_per_second, top, top];
      const text = ["", "", `${name} ${asAmount(top, "OP/s")}`];
      const line = { color: colour("quiet"), width: 1.5, dash };
      return { mode: "lines+text", x: xs, y, text, textposition: "top left", line, hoverinfo: "skip" };
    };
    const roofs = [roof(peak.ops_per_second, "solid", "peak")];
    if (peak.source === "measured" && shown.some((layer) => layer.macs && layer.precision === "int8")) {
      roofs.push(roof(peak.int8_ops_per_second, "dash", "int8 peak"));
    }
    const points = {
      mode: "markers",
      x,
      y: shown.map((layer) => work(layer) / layer.seconds),
      marker: { color: coloursOf(shown), size: shown.map((layer) => 6 + 40 * Math.sqrt(layer.seconds / total)), opacity: 0.7 },
      ...ofLayers(shown, (layer) => `${asAmount(work(layer) / layer.seconds, "OP/s")} · bound by ${layer.bound}`),
    };
    const log = { type: "log", dtick: 1 };
    const yaxis = axis("operations a second", { ...log, tickformat: "~s" });
    return [[...roofs, points], { height: 400, xaxis: axis("operations for each byte moved", log), yaxis }];
  },

  memory({ layers }) {
    const most = layers.reduce((best, layer) => (layer.live > best.live ? layer : best));
    const trace = {
      type: "bar",
      x: layers.map((layer) => layer.order),
      y: layers.map((layer) => layer.live),
      marker: { color: coloursOf(layers), line: { width: 0 } },
      ...ofLayers(layers, (layer) => asAmount(layer.live, "B")),
    };
    const toLeft = most.order > layers.length / 2;
    const text = `${wrapped(most.title, 28)}: ${asAmount(most.live, "B")}`;
    const label = { x: most.order, y: most.live, text, ax: toLeft ? -12 : 12, ay: -16, xanchor: toLeft ? "right" : "left" };
    const yaxis = axis("", { tickformat: "~s", ticksuffix: "B", range: [0, 1.18 * most.live], fixedrange: true });
    const xaxis = axis("layer, in execution order", { showgrid: false });
    return [[trace], { height: 320, bargap: layers.length < 200 ? 0.15 : 0, xaxis, yaxis, annotations: [{ ...label, arrowcolor: colour("quiet") }] }];
  },

  errors({ layers, errors }) {
    const shown = layers.filter((layer) => errors[layer.order - 1][0] !== null);
    const figure = (layer, which) => errors[layer.order - 1][which];
    const all = shown.flatMap((layer) => errors[layer.order - 1]);
    // What is exact or has no match is drawn at an edge, or it would flatten the rest.
    const real = all.filter((value) => value > -100 && value < 100);
    const [low, high] = [Math.min(10, ...real) - 5, Math.max(40, ...real) + 5];
    const inWords = (value) => (value >= 200 ? "exact" : value <= -100 ? "no match" : `${value.toFixed(1)} dB`);
    const points = (which) => ({
      x: shown.map((layer) => layer.order),
      y: shown.map((layer) => Math.max(low, Math.min(high, figure(layer, which)))),
      ...ofLayers(shown, (layer) => `${inWords(figure(layer, 0))}; on its own ${inWords(figure(layer, 1))}`),
    });
    const line = { ...points(0), mode: "lines", line: { color: colour("text"), width: 2 } };
    const dots = { ...points(1), mode: "markers", marker: { color: coloursOf(shown), size: shown.length < 200 ? 9 : 5 } };
    const worst = shown.reduce((best, layer) => (figure(layer, 1) < figure(best, 1) ? layer : best));
    const toLeft = worst.order > layers.length / 2;
    const text = `${wrapped(worst.title, 28)}: ${inWords(figure(worst, 1))}`;
    const place = { x: worst.order, y: Math.max(low, Math.min(high, figure(worst, 1))), ax: toLeft ? -14 : 14, ay: 16 };
    const label = { ...place, text, xanchor: toLeft ? "right" : "left", arrowcolor: colour("quiet"), bgcolor: colour("card") };
    const yaxis = axis("SQNR", { ticksuffix: " dB", range: [low - 6, high + 2], fixedrange: true });
    const xaxis = axis("layer, in execution order", { showgrid: false });
    return [[line, dots], { height: 300, xaxis, yaxis, annotations: [label] }];
  },

  stacks({ columns, stacks }, width) {
    const traces = stacks.map(([family, name, seconds]) => ({
      type: "bar",
      orientation: "h",
      x: seconds,
      y: [...columns.keys()],
      marker: { color: colour(family) },
      hovertext: seconds.map((value) => `${name}: ${asTime(value)}`),
      hoverinfo: "text",
    }));
    const layout = namedRows(columns, width);
    const xaxis = axis("", { tickformat: "~s", ticksuffix: "s", fixedrange: true });
    return [traces, { ...layout, height: layout.height + 30, barmode: "stack", xaxis }];
  },
};
