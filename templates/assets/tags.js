// Shows only the benchmarks that have the chosen tags.
"use strict";

document.querySelectorAll(".tag-filter").forEach((filter) => {
  const parts = [...document.querySelectorAll("[data-tags]")].map((part) => [part, JSON.parse(part.dataset.tags)]);
  const apply = () => {
    const chosen = [...filter.querySelectorAll("select")].filter((select) => select.value);
    for (const [part, tags] of parts) part.hidden = !chosen.every(({ name, value }) => tags[name] === value);
    for (const table of document.querySelectorAll(".baselines")) table.hidden = !table.querySelector("tbody tr:not([hidden])");
    const count = (selector) => document.querySelectorAll(selector).length;
    const shown = `${count(".benchmark:not([hidden])")} of ${count(".benchmark")} benchmarks`;
    filter.querySelector("output").textContent = chosen.length ? shown : "";
  };
  filter.hidden = false;
  filter.addEventListener("change", apply);
  addEventListener("pageshow", apply);
});
