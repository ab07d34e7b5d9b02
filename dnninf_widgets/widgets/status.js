function render({ model, el }) {
  const progress = h("progress", { max: 1, "aria-label": "Progress" });
  const message = h("span.dn-muted", { role: "status" });
  const cancel = textButton("Cancel", () => request(model, "cancel"));
  const resume = textButton("Resume", () => request(model, "again"));
  const bar = h("div.dn-bar", {}, cancel, resume, progress, message);
  const error = h("div.dn-error", { role: "alert", "data-testid": "error" });
  const notes = h("div.dn-notes");
  const root = h("div.dn-status", {}, bar, error, notes);
  el.append(root);

  watch(model, ["_state"], () => {
    const state = model.get("_state");
    root.setAttribute("aria-busy", String(state.busy));
    cancel.hidden = progress.hidden = !state.busy;
    resume.hidden = !state.cancelled;
    if (state.fraction === null) progress.removeAttribute("value");
    else progress.value = state.fraction;
    message.textContent = state.message;
    error.textContent = state.error;
    error.hidden = !state.error;
    notes.replaceChildren(...state.notes.map((note) => h("p.dn-note", {}, note)));
    notes.hidden = !state.notes.length;
    bar.hidden = !state.busy && !state.message;
  });
  request(model, "shown");
}

export default { initialize, render };
