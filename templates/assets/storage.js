// The Storage page: uploading with progress, and deleting.
"use strict";
(() => {
  const zone = document.querySelector(".drop");
  const picker = zone.querySelector("input[type=file]");
  let queue = Promise.resolve();
  let pending = 0;

  // A browser resolves "." and ".." itself, so the service would never see them to refuse them.
  const isPlain = (path) => !path.split("/").some((part) => part === "." || part === "..");

  function send(method, path, file, onProgress) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open(method, zone.dataset.api + path.split("/").map(encodeURIComponent).join("/"));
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

  function line(path) {
    const [item, name, bar, state] = ["li", "span", "progress", "span"].map((tag) => document.createElement(tag));
    name.textContent = path;
    bar.value = 0;
    bar.setAttribute("aria-label", `Upload of ${path}`);
    item.append(name, bar, state);
    zone.querySelector(".transfers").append(item);
    const end = (text, kind) => {
      bar.remove();
      Object.assign(state, { textContent: text, className: kind });
    };
    return { bar, end };
  }

  async function refresh() {
    const text = await (await fetch(location.href)).text();
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("files");
    if (fresh) document.getElementById("files").replaceWith(fresh);
  }

  function upload(file, name) {
    const folder = zone.querySelector("#folder").value.trim().replace(/^\/data(\/|$)/, "");
    const path = [...folder.split("/"), ...name.split("/")].filter(Boolean).join("/");
    const { bar, end } = line(path);
    pending += 1;
    queue = queue.then(async () => {
      try {
        if (!isPlain(path)) throw new Error('A path cannot have "." or ".." as a part.');
        if (file.size > Number(zone.dataset.limit)) throw new Error(`It is over the limit of ${zone.dataset.limitText}.`);
        await send("PUT", path, file, (share) => (bar.value = share));
        end("stored", "quiet");
      } catch (error) {
        end(`Not stored. ${error.message}`, "problem");
      }
      pending -= 1;
      if (!pending) await refresh().catch(() => {});
    });
  }

  async function uploadEntry(entry) {
    if (entry.isFile) return upload(await new Promise((...how) => entry.file(...how)), entry.fullPath);
    const reader = entry.createReader();
    // It gives a folder's entries a hundred at a time.
    for (let some; (some = await new Promise((...how) => reader.readEntries(...how))).length; ) {
      for (const inner of some) await uploadEntry(inner);
    }
  }

  zone.querySelector("#choose").onclick = () => picker.click();
  picker.onchange = () => {
    for (const file of picker.files) upload(file, file.name);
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
      if (entry) uploadEntry(entry).catch(() => line(entry.name).end("Not stored. It cannot be read.", "problem"));
      else upload(item.getAsFile(), item.getAsFile().name);
    }
  };
  document.addEventListener("click", async (event) => {
    const path = event.target.dataset.delete;
    if (path && confirm(`Delete /data/${path}? Later runs will not have it.`)) {
      await send("DELETE", path).then(refresh, (error) => line(path).end(`Not deleted. ${error.message}`, "problem"));
    }
  });
  window.onbeforeunload = (event) => void (pending && event.preventDefault());
})();
