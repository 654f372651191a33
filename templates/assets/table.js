// Sorting and filtering for the layer tables, which read in full without it.
"use strict";

for (const table of document.querySelectorAll("table.layers")) {
  const section = table.closest(".benchmark");
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });

  headings.forEach((heading, column) => {
    const numeric = heading.classList.contains("n");
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const first = heading.dataset.first ?? (numeric ? "descending" : "ascending");
      const order = { ascending: "descending", descending: "ascending" }[heading.getAttribute("aria-sort")] ?? first;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1;
      const keyed = rows.map((row) => [row.cells[column].dataset.v ?? row.cells[column].textContent, row]);
      keyed.sort(([a], [b]) => sign * (numeric ? a - b : collator.compare(a, b)));
      body.replaceChildren(...keyed.map(([, row]) => row));
    });
  });

  const search = section.querySelector("input[type=search]");
  const texts = rows.map((row) => [...row.cells].map(wordsOf).join(" ").toLowerCase());
  search.hidden = false;
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
    const shown = rows.filter((row) => !row.hidden);
    const share = shown.reduce((sum, row) => sum + Number(row.querySelector(".share").dataset.v), 0);
    const summary = `${shown.length} of ${rows.length} layers, ${(100 * share).toFixed(1)}% of the time`;
    section.querySelector("output").textContent = words.length ? summary : "";
  });
}

function wordsOf(cell) {
  return cell.classList.contains("n") ? "" : [...cell.childNodes].map((node) => node.textContent).join(" ");
}
