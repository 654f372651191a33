// The Storage page: uploading with progress, and deleting.
"use strict";
(() => {
  const zone = document.querySelector(".drop");
  const picker = zone.querySelector("input[type=file]");
  const summary = zone.querySelector("[role=status]");
  const [failures, uploads] = zone.querySelectorAll(".transfers");
  const lines = new Map(); // By path, so that another try replaces a failure.
  const counts = { stored: 0, failed: 0 };
  let queue = Promise.resolve();
  let pending = 0;

  // A browser resolves "." and ".." itself, so the service would never see them to refuse them.
  const isPlain = (path) => !path.split("/").some((part) => part === "." || part === "..");

  function send(method, path, query = "", file, onProgress) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open(method, zone.dataset.api + path.split("/").map(encodeURIComponent).join("/") + query);
      request.setRequestHeader("Content-Type", "application/octet-stream");
      request.responseType = "json";
      if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / (event.total || 1));
      request.onerror = () => reject(new Error("The connection was lost. Try again."));
      request.onload = () => {
        if (request.status < 300) resolve();
        else if (request.status === 401) reject(new Error("You are no longer signed in. Reload the page."));
        else reject(new Error(request.response?.error ?? `The server answered ${request.status}.`));
      };
      request.send(file);
    });
  }

  function summarise() {
    const files = (count) => `${count} file${count === 1 ? "" : "s"}`;
    const parts = [
      counts.failed && `${files(counts.failed)} failed`,
      counts.stored && `${files(counts.stored)} stored`,
      pending && `${pending} to go`,
    ].filter(Boolean);
    summary.textContent = parts.length ? `${parts.join(", ")}.` : "";
    summary.className = counts.failed ? "problem" : "";
  }

  function forget(path) {
    const old = lines.get(path);
    if (!old) return;
    old.item.remove();
    counts[old.outcome] -= 1;
    lines.delete(path);
  }

  // A failure moves to a list of its own, which never scrolls.
  function line(path) {
    const [item, name, bar, state] = ["li", "span", "progress", "span"].map((tag) => document.createElement(tag));
    name.textContent = path;
    bar.value = 0;
    bar.setAttribute("aria-label", `Upload of ${path}`);
    item.append(name, bar, state);
    uploads.append(item);
    const end = (outcome, text) => {
      forget(path);
      lines.set(path, { item, outcome });
      counts[outcome] += 1;
      bar.remove();
      Object.assign(state, { textContent: text, className: outcome === "failed" ? "problem" : "quiet" });
      if (outcome === "failed") failures.append(item);
      summarise();
    };
    return { bar, end };
  }

  async function refresh() {
    const text = await (await fetch(location.href)).text();
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("files");
    if (fresh) document.getElementById("files").replaceWith(fresh);
  }

  // Read when files are dropped, since a large folder takes a while to list.
  function destination() {
    const folder = zone.querySelector("#folder").value.trim().replace(/^\/data(\/|$)/, "");
    const executable = zone.querySelector("#executable").value;
    const pathOf = (name) => [...folder.split("/"), ...name.split("/")].filter(Boolean).join("/");
    return { pathOf, query: executable && `?executable=${executable}` };
  }

  function upload(file, name, to) {
    const path = to.pathOf(name);
    const { bar, end } = line(path);
    pending += 1;
    summarise();
    queue = queue.then(async () => {
      try {
        if (!isPlain(path)) throw new Error('A path cannot have "." or ".." as a part.');
        if (file.size > Number(zone.dataset.limit)) throw new Error(`It is over the limit of ${zone.dataset.limitText}.`);
        await send("PUT", path, to.query, file, (share) => (bar.value = share));
        end("stored", "stored");
      } catch (error) {
        end("failed", `Not stored. ${error.message}`);
      }
      pending -= 1;
      summarise();
      if (!pending) await refresh().catch(() => {});
    });
  }

  async function uploadEntry(entry, to) {
    try {
      if (entry.isFile) return upload(await new Promise((...how) => entry.file(...how)), entry.fullPath, to);
      const reader = entry.createReader();
      // It gives a folder's entries a hundred at a time.
      for (let some; (some = await new Promise((...how) => reader.readEntries(...how))).length; ) {
        for (const inner of some) await uploadEntry(inner, to);
      }
    } catch {
      line(to.pathOf(entry.fullPath)).end("failed", "Not stored. It cannot be read.");
    }
  }

  async function remove(path) {
    try {
      await send("DELETE", path);
    } catch (error) {
      return line(path).end("failed", `Not deleted. ${error.message}`);
    }
    forget(path);
    summarise();
    await refresh();
  }

  zone.querySelector("#choose").onclick = () => picker.click();
  picker.onchange = () => {
    for (const file of picker.files) upload(file, file.name, destination());
    picker.value = "";
  };
  // The whole page takes a drop: one beside the box would otherwise open the file and end the uploads.
  document.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  document.ondragleave = () => zone.classList.remove("over");
  document.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    for (const item of [...event.dataTransfer.items].filter((each) => each.kind === "file")) {
      const entry = item.webkitGetAsEntry();
      if (entry) uploadEntry(entry, destination());
      else upload(item.getAsFile(), item.getAsFile().name, destination());
    }
  };
  document.addEventListener("click", (event) => {
    const path = event.target.dataset.delete;
    if (path && confirm(`Delete /data/${path}? Later runs will not have it.`)) remove(path);
  });
  window.onbeforeunload = (event) => void (pending && event.preventDefault());
})();
