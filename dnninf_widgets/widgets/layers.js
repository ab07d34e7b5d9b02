// Named masks with undo, shared with the kernel through the `_layers` trait. A mask travels as its runs: the start
// and the stop of each stretch of selected cells.

function encodeRuns(cells) {
  const edges = [];
  let on = 0;
  for (let at = 0; at < cells.length; at++) {
    if (cells[at] !== on) edges.push(at);
    on = cells[at];
  }
  if (on) edges.push(cells.length);
  return Uint32Array.from(edges);
}

function eachRun(runs, visit) {
  for (let at = 0; at < runs.length; at += 2) visit(runs[at], runs[at + 1]);
}

function countCells(runs) {
  let total = 0;
  eachRun(runs, (start, stop) => (total += stop - start));
  return total;
}

/** The first of "Region 1", "Region 2", ... that is free. */
function freeName(stem, taken) {
  let count = 1;
  while (taken.includes(`${stem} ${count}`)) count++;
  return `${stem} ${count}`;
}

/** A row in a list of named things: its colour, its name to edit, a size, and a button to delete it. */
function namedRow({ name, colour, size, active, taken, select, rename, remove }) {
  const input = h("input.dn-name", { value: name, maxlength: 200, spellcheck: "false", "aria-label": "Name" });
  input.addEventListener("focus", select);
  input.addEventListener("keydown", (event) => event.key === "Enter" && input.blur());
  input.addEventListener("change", () => {
    const wanted = input.value.trim();
    if (!wanted || wanted === name) input.value = name;
    else rename(taken.includes(wanted) ? freeName(wanted, taken) : wanted);
  });
  return h(
    "li.dn-named",
    { "aria-current": String(active), onpointerdown: select },
    h("span.dn-swatch", { style: `background:${colour}` }),
    input,
    h("span.dn-muted", {}, size),
    iconButton(`Delete ${name}`, "M4 4l8 8M12 4l-8 8", remove),
  );
}

function markCurrent(list, index) {
  [...list.children].forEach((row, at) => row.setAttribute("aria-current", String(at === index)));
}

const HISTORY = 200;

class Layers {
  /** `stem` names new layers; `changed` is called after every change, from either side. */
  constructor(model, size, stem, changed) {
    Object.assign(this, { model, size, stem, changed, past: [], future: [], items: [], active: 0 });
    this.items = this.received();
    model.on("change:_layers", () => {
      if (this.sending) return;
      this.past.push(this.items);
      this.future = [];
      this.show(this.received());
    });
  }

  received() {
    const items = [];
    for (const { name, runs } of this.model.get("_layers")) {
      const colour = this.items.find((item) => item.name === name)?.colour ?? this.freeColour(items);
      items.push({ name, colour, runs: new Uint32Array(bytesOf(runs).slice().buffer) });
    }
    return items.length ? items : [this.blank([])];
  }

  freeColour(items) {
    const palette = this.model.get("_palette");
    return palette.find((colour) => !items.some((item) => item.colour === colour)) ?? palette[items.length % palette.length];
  }

  blank(items) {
    const name = freeName(this.stem, items.map((item) => item.name));
    return { name, colour: this.freeColour(items), runs: new Uint32Array() };
  }

  get current() {
    return this.items[this.active];
  }

  /** The current layer, one byte a cell, to edit and hand to `store`. */
  cells() {
    const cells = new Uint8Array(this.size);
    eachRun(this.current.runs, (start, stop) => cells.fill(1, start, stop));
    return cells;
  }

  store(cells) {
    this.commit(this.items.with(this.active, { ...this.current, runs: encodeRuns(cells) }));
  }

  add() {
    this.commit([...this.items, this.blank(this.items)], this.items.length);
  }

  /** Add layers given as [name, runs], in place of empty ones and of those with the same names. */
  addMany(named) {
    const names = new Set(named.map(([name]) => name));
    const items = this.items.filter((item) => item.runs.length && !names.has(item.name));
    for (const [name, runs] of named) items.push({ name, colour: this.freeColour(items), runs });
    this.commit(items);
  }

  commit(items, active = this.active) {
    this.past = [...this.past.slice(-HISTORY), this.items];
    this.future = [];
    this.active = active;
    this.publish(items.length ? items : [this.blank([])]);
  }

  undo() {
    if (!this.past.length) return;
    this.future.push(this.items);
    this.publish(this.past.pop());
  }

  redo() {
    if (!this.future.length) return;
    this.past.push(this.items);
    this.publish(this.future.pop());
  }

  publish(items) {
    this.sending = true;
    this.model.set("_layers", items.map(({ name, runs }) => ({ name, runs: new DataView(runs.buffer) })));
    this.model.save_changes();
    this.sending = false;
    this.show(items);
  }

  show(items) {
    this.items = items;
    this.active = Math.min(this.active, items.length - 1);
    this.changed();
  }

  /** Ctrl+Z and its kin. True if the key was one of them. */
  historyKey(event) {
    const key = event.key.toLowerCase();
    if (!(event.ctrlKey || event.metaKey) || !["z", "y"].includes(key)) return false;
    if (key === "z" && !event.shiftKey) this.undo();
    else this.redo();
    return true;
  }

  /** The buttons for undo and redo, and the list of layers, with a function that brings them up to date. */
  controls(unit, selected) {
    const undo = iconButton("Undo (Ctrl+Z)", "M5.5 3L2.5 6l3 3M2.5 6H10a3.5 3.5 0 010 7H7", () => this.undo());
    const redo = iconButton("Redo (Ctrl+Shift+Z)", "M10.5 3l3 3-3 3M13.5 6H6a3.5 3.5 0 000 7h3", () => this.redo());
    const list = h("ul.dn-list", { "aria-label": `${this.stem}s` });
    const refresh = () => {
      undo.disabled = !this.past.length;
      redo.disabled = !this.future.length;
      const taken = this.items.map((item) => item.name);
      const row = (item, at) =>
        namedRow({
          ...item,
          taken,
          size: item.runs.length ? unit(countCells(item.runs)) : "empty",
          active: at === this.active,
          select: () => {
            markCurrent(list, (this.active = at));
            selected();
          },
          rename: (name) => this.commit(this.items.with(at, { ...item, name })),
          remove: () => this.commit(this.items.toSpliced(at, 1)),
        });
      list.replaceChildren(...this.items.map(row));
      const top = list.children[this.active].offsetTop - list.children[0].offsetTop;
      list.scrollTop = clamp(list.scrollTop, top + 32 - list.clientHeight, top);
    };
    return { history: h("div.dn-group", {}, undo, redo), list, refresh };
  }
}
