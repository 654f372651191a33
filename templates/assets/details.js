// A section's data, and the panel that describes the layer whose link was followed.
"use strict";

const sectionData = new WeakMap();

// The layers of a benchmark's section, unpacked from the arrays that keep the page small.
function dataOf(section) {
  if (!sectionData.has(section)) {
    const data = JSON.parse(section.querySelector(":scope > script").textContent);
    data.layers &&= data.layers.map(([id, seconds, macs, operations, parameters, bytes, live, fedBy, texts, nodes], index) => {
      const [op, family, provider, precision, bound, inputs, outputs, module, title, source] = texts.map((text) => data.texts[text]);
      const sources = nodes.map(([name, kind, attributes]) => [name, data.texts[kind], data.texts[attributes]]);
      const numbers = { order: index + 1, seconds, macs, operations, parameters, bytes, live };
      return { id, title: title || id, module, source, ...numbers, fedBy, op, family, provider, precision, bound, inputs, outputs, sources };
    });
    sectionData.set(section, data);
  }
  return sectionData.get(section);
}

function scaled(value, units) {
  if (value === null) return "not counted";
  const rounded = Number(value.toPrecision(3));
  const [scale, unit] = units.find(([least]) => rounded >= least) ?? units.at(-1);
  return `${scale === 1 && Number.isInteger(value) ? value : (rounded / scale).toPrecision(3)} ${unit}`.trim();
}
const asTime = (value) => scaled(value, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]);
const asAmount = (value, unit = "") =>
  scaled(value, [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]].map(([least, prefix]) => [least, prefix + unit]));

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// What the details of a layer say, by heading.
function factsOf(section, layer) {
  const { layers } = dataOf(section);
  const links = (others) =>
    others.length === 0
      ? ["nothing in the model"]
      : others.flatMap((other, index) => [index ? ", " : "", Object.assign(element("a", other.title), { href: `#${section.id}-${other.order}` })]);
  const sources = layer.sources.map(([name, op, attributes]) => element("div", `${name} (${op}) `, element("code", attributes)));
  const line = document.getElementById(`${section.id}-${layer.order}`).querySelector(".source a")?.cloneNode(true) ?? layer.source;
  return {
    ...(layer.module && { Module: [layer.module] }),
    ...(layer.source && { "Source line": [line] }),
    "Source nodes": sources.length ? sources : ["none"],
    Shapes: [`${layer.inputs} → ${layer.outputs}`],
    Work: [`MACs: ${asAmount(layer.macs)} · other operations: ${asAmount(layer.operations)} · parameters: ${asAmount(layer.parameters)}`],
    Memory: [`moved: ${asAmount(layer.bytes, "B")} · live activations: ${asAmount(layer.live, "B")}`],
    "Ran as": [[layer.op, layer.precision, layer.provider, layer.bound && `bound by ${layer.bound}`].filter(Boolean).join(" · ")],
    "Fed by": links(layer.fedBy.map((order) => layers[order - 1])),
    Feeds: links(layers.filter((other) => other.fedBy.includes(layer.order))),
  };
}

const selectedRow = () => document.querySelector("table.layers tr.chosen");

// The address names the selected layer. The style follows a class, since :target outlives a change of the history.
function describeSelected() {
  selectedRow()?.classList.remove("chosen");
  for (const panel of document.querySelectorAll(".selected")) panel.hidden = true;
  const row = document.getElementById(location.hash.slice(1));
  if (!row?.matches("table.layers tr")) return;
  row.classList.add("chosen");
  const section = row.closest(".benchmark");
  const { layers } = dataOf(section);
  const layer = layers[row.id.split("-").at(-1) - 1];
  const facts = factsOf(section, layer);
  const list = element("dl", ...Object.entries(facts).flatMap(([name, parts]) => [element("dt", name), element("dd", ...parts)]));
  list.className = "facts";
  const panel = section.querySelector(".selected");
  const close = Object.assign(element("button", "Close"), { className: "button", onclick: closeDetails });
  panel.replaceChildren(close, element("h4", `${layer.title}: ${layer.seconds === null ? "not timed" : asTime(layer.seconds)}`), list);
  panel.hidden = false;
  row.scrollIntoView({ block: "nearest" });
  panel.scrollIntoView({ block: "nearest" });
}

function closeDetails() {
  const row = selectedRow();
  if (!row) return;
  history.pushState(history.state, "", location.pathname + location.search);
  if (document.activeElement.closest(".selected")) row.querySelector("a").focus({ preventScroll: true });
  describeSelected();
}

// In a field with text, Escape clears the text.
addEventListener("keydown", ({ key, target }) => key === "Escape" && !target.value && closeDetails());
addEventListener("hashchange", describeSelected);
addEventListener("load", describeSelected);
for (const table of document.querySelectorAll("table.layers")) {
  table.tBodies[0].addEventListener("click", ({ target }) => {
    const row = target.closest("tr");
    if (row && !target.closest("a") && getSelection().isCollapsed) location.hash = row.id;
  });
}
