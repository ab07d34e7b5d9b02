function render({ model, el }) {
  const error = h("span.dn-error", { role: "alert" });

  async function download(kind) {
    error.textContent = "";
    try {
      const { name, buffers } = await request(model, kind);
      const href = URL.createObjectURL(new Blob(buffers));
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    } catch (failure) {
      error.textContent = failure.message;
    }
  }

  const buttons = [
    textButton("Download CSV", () => download("csv"), "The table, for a spreadsheet"),
    textButton("Save results", () => download("saved"), "Everything, in a file that kernel_core.load opens"),
  ];
  el.append(h("div.dn-group", {}, ...buttons, error));
  watch(model, ["enabled"], () => buttons.forEach((button) => (button.disabled = !model.get("enabled"))));
}

export default { initialize, render };
