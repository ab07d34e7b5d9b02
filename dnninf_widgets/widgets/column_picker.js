const MOST_CHIPS = 400;
const MOST_GROUPS = 200;

function render({ model, el }) {
  const columns = model.get("_columns");
  const layers = new Layers(model, columns.length, "Group", refresh);
  const count = (n) => `${n.toLocaleString()} column${n === 1 ? "" : "s"}`;
  const { history, list, refresh: refreshList } = layers.controls(count, mark);
  const filter = h("input.dn-filter", { type: "search", placeholder: "Find", "aria-label": "Find columns", oninput: lay });
  const chips = h("div.dn-chips", { role: "group", "aria-label": "Columns" });
  const heading = h("span.dn-label");
  const hint = h("span.dn-muted");
  const each = textButton("One group per column", () => {
    const names = [];
    for (const at of found) names.push(names.includes(columns[at]) ? freeName(columns[at], names) : columns[at]);
    layers.addMany(found.map((at, index) => [names[index], Uint32Array.of(at, at + 1)]));
  });
  let found = [];
  let lastClicked = 0;

  el.append(
    h(
      "div.dn.dn-picker",
      { ...OWN_KEYS, onkeydown: (event) => event.target.matches("input") || (layers.historyKey(event) && event.preventDefault()) },
      h("div.dn-side", {}, h("div.dn-bar", {}, heading, filter), chips, hint),
      h(
        "div.dn-side",
        {},
        h("div.dn-bar", {}, h("span.dn-label", {}, "Groups"), history),
        list,
        h("div.dn-bar", {}, textButton("New group", () => layers.add()), each),
      ),
    ),
  );

  function toggle(column, range) {
    const cells = layers.cells();
    const value = 1 - cells[column];
    const [first, last] = range ? [Math.min(column, lastClicked), Math.max(column, lastClicked)] : [column, column];
    for (const at of found) if (at >= first && at <= last) cells[at] = value;
    lastClicked = column;
    layers.store(cells);
  }

  function lay() {
    const wanted = filter.value.trim().toLowerCase();
    found = [...columns.keys()].filter((at) => columns[at].toLowerCase().includes(wanted));
    const chip = (at) =>
      h("button.dn-button", { type: "button", title: columns[at], onclick: (event) => toggle(at, event.shiftKey) }, columns[at]);
    chips.replaceChildren(...found.slice(0, MOST_CHIPS).map(chip));
    hint.textContent =
      found.length > MOST_CHIPS
        ? `The first ${MOST_CHIPS} of ${count(found.length)}. Use Find to reach the others.`
        : "Click to add or take away. Hold Shift for a range.";
    each.disabled = !found.length || found.length > MOST_GROUPS;
    mark();
  }

  function mark() {
    const cells = layers.cells();
    heading.textContent = `Columns in ${layers.current.name}`;
    [...chips.children].forEach((chip, index) => chip.setAttribute("aria-pressed", String(cells[found[index]] === 1)));
  }

  function refresh() {
    refreshList();
    mark();
  }

  filter.hidden = columns.length <= 12;
  lay();
  refreshList();
}

export default { initialize, render };
