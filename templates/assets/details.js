// A section's data, and the panel that describes the layer whose link was followed.
"use strict";

const sectionData = new WeakMap();

// The layers of a benchmark's section, unpacked from the arrays that keep the page small.
function dataOf(section) {
  if (!sectionData.has(section)) {
    const data = JSON.parse(section.querySelector(":scope > script").textContent);
    data.layers &&= data.layers.map(([id, seconds, macs, operations, parameters, bytes, live, fedBy, texts, nodes], index) => {
      const [op, family, provider, precision, bound, inputs, outputs, module] = texts.map((text) => data.texts[text]);
      const sources = nodes.map(([name, kind, attributes]) => [name, data.texts[kind], data.texts[attributes]]);
      const numbers = { order: index + 1, seconds, macs, operations, parameters, bytes, live };
      const title = module || (/^\d+$/.test(id) ? `${op} ${id}` : id);
      return { id, title, module, ...numbers, fedBy, op, family, provider, precision, bound, inputs, outputs, sources };
    });
    data.total = data.layers?.reduce((sum, layer) => sum + layer.seconds, 0);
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

function describeSelected() {
  const row = document.querySelector("table.layers tr:target");
  if (!row) return;
  const section = row.closest(".benchmark");
  const { layers } = dataOf(section);
  const layer = layers[row.id.split("-").at(-1) - 1];
  const links = (others) =>
    others.length === 0
      ? ["nothing in the model"]
      : others.flatMap((other, index) => [index ? ", " : "", Object.assign(element("a", other.title), { href: `#${section.id}-${other.order}` })]);
  const sources = layer.sources.map(([name, op, attributes]) => element("div", `${name} (${op}) `, element("code", attributes)));
  const facts = {
    "Source nodes": sources.length ? sources : ["none"],
    Shapes: [`${layer.inputs} → ${layer.outputs}`],
    Work: [`MACs: ${asAmount(layer.macs)} · other operations: ${asAmount(layer.operations)} · parameters: ${asAmount(layer.parameters)}`],
    Memory: [`moved: ${asAmount(layer.bytes, "B")} · live activations: ${asAmount(layer.live, "B")}`],
    "Ran as": [[layer.op, layer.precision, layer.provider, layer.bound && `bound by ${layer.bound}`].filter(Boolean).join(" · ")],
    "Fed by": links(layer.fedBy.map((order) => layers[order - 1])),
    Feeds: links(layers.filter((other) => other.fedBy.includes(layer.order))),
  };
  const list = element("dl", ...Object.entries(facts).flatMap(([name, parts]) => [element("dt", name), element("dd", ...parts)]));
  list.className = "facts";
  const panel = section.querySelector(".selected");
  panel.replaceChildren(element("h4", `${layer.title}: ${asTime(layer.seconds)}`), list);
  panel.hidden = row.hidden = false;
  row.scrollIntoView({ block: "nearest" });
  panel.scrollIntoView({ block: "nearest" });
}

addEventListener("hashchange", describeSelected);
addEventListener("load", describeSelected);
for (const table of document.querySelectorAll("table.layers")) {
  table.tBodies[0].addEventListener("click", ({ target }) => {
    const row = target.closest("tr");
    if (row && getSelection().isCollapsed) location.hash = row.id;
  });
}
