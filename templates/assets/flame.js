// A command's call stacks, with each caller below what it calls.
"use strict";

FIGURES.flame = ({ frames, seconds }) => {
  const boxes = frames.map(([name, parent, time, base]) => ({ name, parent, time, base, own: time }));
  for (const box of boxes) {
    const caller = boxes[box.parent];
    box.depth = caller ? caller.depth + 1 : 1;
    if (caller) caller.own -= box.time;
  }
  const largest = Math.max(0.05 * seconds, ...boxes.map((box) => Math.abs(box.time - box.base)));
  const alpha = (share) => Math.round(255 * share).toString(16).padStart(2, "0");
  const tint = ({ name, time, base }) => {
    if (base !== null) return colour(time > base ? "bad" : "conv") + alpha(0.06 + (0.55 * Math.abs(time - base)) / largest);
    const hash = [...name].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 997, 0);
    return colour(hash % 2 ? "layout" : "elementwise") + alpha(0.35 + (hash % 7) / 25);
  };
  const change = ({ time, base }) =>
    base === null ? "" : base ? ` · ${time < base ? "−" : "+"}${asTime(Math.abs(time - base))} from the base` : " · new";
  const trace = {
    type: "icicle",
    ids: ["all", ...boxes.map((_, at) => `f${at}`)],
    parents: ["", ...boxes.map((box) => (box.parent === null ? "all" : `f${box.parent}`))],
    labels: ["all", ...boxes.map((box) => literal(box.name))],
    values: [seconds - boxes.reduce((sum, box) => sum + (box.depth === 1 ? box.time : 0), 0), ...boxes.map((box) => box.own)].map((value) => Math.max(0, value)),
    hovertext: [asTime(seconds), ...boxes.map((box) => `${literal(box.name)}<br>${withShare(box.time, seconds)}${change(box)}`)],
    hoverinfo: "text",
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
    textfont: { color: colour("text"), size: 12 },
    textposition: "middle left",
    marker: { colors: [colour("wash"), ...boxes.map(tint)], line: { color: colour("card"), width: 1 } },
    leaf: { opacity: 1 },
    tiling: { orientation: "v", flip: "y" },
    pathbar: { side: "bottom" },
  };
  const rows = 1 + Math.max(...boxes.map((box) => box.depth));
  return [[trace], { height: 24 * rows + 32, margin: { l: 0, r: 0, t: 6, b: 26 }, uniformtext: { minsize: 10, mode: "hide" } }];
};
