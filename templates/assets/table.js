// Sorting and filtering for the layer tables, which read in full without it.
"use strict";

function makeSortable(table, key) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const isNumeric = (column) => headings[column].classList.contains("n");

  function sort(column, order) {
    for (const other of headings) other.removeAttribute("aria-sort");
    headings[column].setAttribute("aria-sort", order);
    const [sign, numeric] = [order === "ascending" ? 1 : -1, isNumeric(column)];
    const keyed = rows.map((row) => [row.cells[column].dataset.v ?? row.cells[column].textContent, row]);
    keyed.sort(([a], [b]) => sign * (numeric ? a - b : collator.compare(a, b)));
    body.replaceChildren(...keyed.map(([, row]) => row));
  }

  headings.forEach((heading, column) => {
    heading.append(element("button", ...heading.childNodes));
    heading.addEventListener("click", () => {
      const first = heading.dataset.first ?? (isNumeric(column) ? "descending" : "ascending");
      const order = { ascending: "descending", descending: "ascending" }[heading.getAttribute("aria-sort")] ?? first;
      sort(column, order);
      choose(key, [column, order]);
    });
  });
  if (choices[key]) sort(...choices[key]);
}

// The words of a filter. A shape may be typed as 1x64, 1×64, 1 x 64, 1*64, [1, 64] or (1, 64).
function wordsOfFilter(text) {
  const joined = text.toLowerCase().replace(/(?<![\w.])[[(]?(\d+(?:\s*[x×*,]\s*\d+)+)[\])]?/g, (_, shape) => shape.match(/\d+/g).join("x"));
  return joined.split(/\s+/).filter(Boolean);
}

// What a layer is found by. A cell shows only some of its operators and shapes, so most comes from the data.
function searchable(row, layer) {
  const cells = [...row.cells].filter((cell) => !cell.classList.contains("n"));
  const remarks = cells.flatMap((cell) => [...cell.querySelectorAll("small")].map((small) => small.textContent));
  // TFLite keeps a fused activation as an option of its operator.
  const activation = (attributes) => attributes.match(/fused_activation_function = (?!NONE)(\w+)/)?.[1];
  const nodes = layer.sources.flatMap(([name, op, attributes]) => [name, op, activation(attributes)]);
  const { title, id, source, op, precision, provider, inputs, outputs } = layer;
  const text = [title, id, source, op, precision, provider.replace("ExecutionProvider", ""), inputs, outputs, ...nodes, ...remarks];
  const shapes = `${inputs}, ${outputs}`.split(", ").map((shape) => `x${shape.replaceAll("×", "x")}x`);
  return { row, layer, text: text.join(" ").toLowerCase(), shapes: shapes.join(" ") };
}

function makeFilterable(table, key) {
  const section = table.closest(".benchmark");
  const search = section.querySelector(".toolbar:has(.downloads) input[type=search]");
  let entries;

  function filter() {
    const { layers, total } = dataOf(section);
    entries ??= [...table.tBodies[0].rows].map((row) => searchable(row, layers[row.id.split("-").at(-1) - 1]));
    const words = wordsOfFilter(search.value);
    // A shape matches whole dimensions, so 1x64 does not find 1×640.
    const has = ({ text, shapes }, word) => text.includes(word) || (/^\d/.test(word) && shapes.includes(`x${word.replace(/x$/, "")}x`));
    const found = new Set(entries.filter((entry) => words.every((word) => has(entry, word))));
    for (const entry of entries) entry.row.classList.toggle("filtered", !found.has(entry));
    const seconds = [...found].reduce((sum, { layer }) => sum + layer.seconds, 0);
    const share = [...found].some(({ layer }) => layer.seconds === null) ? "" : `, ${((100 * seconds) / (total || 1)).toFixed(1)}% of the time`;
    search.parentElement.querySelector("output").textContent = words.length ? `${found.size} of ${entries.length} layers${share}` : "";
  }

  search.hidden = false;
  search.addEventListener("input", () => (filter(), choose(key, search.value)));
  if ((search.value = choices[key] ?? "")) filter();
}

for (const table of document.querySelectorAll("table.layers")) {
  const { id } = table.closest(".benchmark");
  makeSortable(table, `${id} order`);
  makeFilterable(table, `${id} filter`);
}
