// Downloads JSON from a page on disk, where a browser would open it instead. Each file has a script that carries it.
"use strict";

async function saveAs(name, packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const content = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
  const href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

for (const link of location.protocol === "file:" ? document.querySelectorAll('a[download][href$=".json"]') : []) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const name = decodeURIComponent(link.pathname.split("/").at(-1));
    const script = { src: `${link.href}.js`, deliver: (packed) => saveAs(name, packed), onerror: () => location.assign(link.href) };
    document.head.append(Object.assign(document.createElement("script"), script));
  });
}
