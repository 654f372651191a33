// From the base's latency to the head's, one changed layer at a time.
"use strict";

FIGURES.waterfall = ({ base, steps }, width) => {
  let now = base;
  const moves = steps.map(([id, family, delta, order]) => ({ id, family, order, from: now, to: (now += delta), delta }));
  const ends = [base, ...moves.map((move) => move.to)];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const floor = Math.max(0, least - 0.3 * (most - least || base / 100));
  const total = (id, seconds) => ({ id, family: "line", from: floor, to: seconds, text: asTime(seconds) });
  const signed = (move) => ({ ...move, text: move.delta ? `${move.delta < 0 ? "−" : "+"}${asTime(Math.abs(move.delta))}` : "0" });
  const rows = [total("base", base), ...moves.map(signed), total("head", now)];
  const layout = namedRows(rows.map((row) => row.id), width);
  const room = Math.max(width - layout.margin.l, 150);
  const trace = {
    type: "bar",
    orientation: "h",
    base: rows.map((row) => Math.min(row.from, row.to)),
    x: rows.map((row) => Math.abs(row.to - row.from)),
    y: [...rows.keys()],
    text: rows.map((row) => row.text),
    textposition: "outside",
    cliponaxis: false,
    constraintext: "none",
    marker: { color: coloursOf(rows), cornerradius: 2 },
    customdata: rows.map((row) => row.order),
    hovertext: rows.map((row) => `${literal(row.id)}: ${row.text}`),
    hoverinfo: "text",
  };
  const line = { color: colour("quiet"), width: 1, dash: "dot" };
  const shapes = ends.map((x, at) => ({ type: "line", x0: x, x1: x, y0: at + 0.35, y1: at + 0.65, line }));
  const range = [floor, floor + ((most - floor) * room) / (room - 70)];
  return [[trace], { ...layout, shapes, xaxis: { visible: false, fixedrange: true, range } }];
};
