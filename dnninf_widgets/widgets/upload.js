const CHUNK = 4 * 2 ** 20;

function render({ model, el }) {
  const input = h("input", { type: "file", "aria-label": model.get("_label") });
  const detail = h("span.dn-muted", { role: "status" }, model.get("_hint"));
  const root = h("label.dn.dn-upload", {}, input, h("b", {}, model.get("_label")), detail);
  el.classList.add("dn-grow");
  el.append(root);
  let chosen = null;

  function say(text, failed = false) {
    detail.textContent = text;
    detail.className = failed ? "dn-error" : "dn-muted";
  }

  const send = latest(async () => {
    const file = chosen;
    try {
      await request(model, "begin", { name: file.name, size: file.size });
      for (let offset = 0; offset < file.size && file === chosen; offset += CHUNK) {
        say(`Sending ${file.name}: ${Math.round((100 * offset) / file.size)}%`);
        await request(model, "chunk", { offset }, [await file.slice(offset, offset + CHUNK).arrayBuffer()]);
      }
      const size = file.size < 1e5 ? `${Math.ceil(file.size / 1e3)} kB` : `${(file.size / 1e6).toFixed(1)} MB`;
      say(`${file.name}, ${size}`);
    } catch (error) {
      say(error.message, true);
    }
  });

  // The input lies unseen over the whole box, so the browser handles clicks, keys and drops.
  input.addEventListener("change", () => {
    if (!input.files.length) return;
    chosen = input.files[0];
    input.value = "";
    send();
  });
}

export default { initialize, render };
