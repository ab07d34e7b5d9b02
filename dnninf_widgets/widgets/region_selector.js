const TOOLS = {
  rectangle: ["Rectangle (R)", "M2.5 3.5h11v9h-11z", "Drag a rectangle. Hold Shift to take away."],
  lasso: ["Lasso (L)", "M8 2.5c3.3 0 6 1.6 6 3.7s-2.7 3.8-6 3.8-6-1.7-6-3.8 2.7-3.7 6-3.7zM4.5 9.3c-1 1.7 2 2.2 0 4.7", "Draw around an area. Hold Shift to take away."],
  brush: ["Brush (B)", "M14 2L7 8l1.5 1.5L14 2zM6.5 9C4 9 4.5 12.5 2 13.5c3.5 1 6-.5 6-3", "Paint over the picture."],
  eraser: ["Eraser (E)", "M9.5 2.5l4.5 4.5-6.5 6.5H5L2 10zM6 6l4.5 4.5M7.5 13.5H14", "Rub out part of the current region."],
  fill: ["Fill (F)", "M8 2c2.5 3.5 4 5.5 4 7.8a4 4 0 01-8 0C4 7.5 5.5 5.5 8 2z", "Click inside an outline to fill it, or a patch to clear it."],
  tiles: ["Tiles (T)", "M2.5 2.5h11v11h-11zM6.2 2.5v11M9.8 2.5v11M2.5 6.2h11M2.5 9.8h11", "Click tiles to add them or take them away."],
  pan: ["Move (M)", "M8 1.5v13M1.5 8h13M6 3.5l2-2 2 2M6 12.5l2 2 2-2M3.5 6l-2 2 2 2M12.5 6l2 2-2 2", "Drag the picture. Ctrl and the wheel zoom."],
};
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function render({ model, el }) {
  const [height, width] = model.get("_shape");
  const layers = new Layers(model, height * width, "Region", refresh);
  const view = { zoom: 1, x: width / 2, y: height / 2 };
  const picture = new Image();
  const tint = new OffscreenCanvas(width, height);
  let tool = "rectangle";
  let gesture = null;
  let cursor = null;

  const canvas = h("canvas", {
    tabindex: 0,
    role: "application",
    "data-testid": "paint",
    "aria-label": "Picture to paint on. Arrow keys move, and Enter starts and ends a stroke.",
  });
  const slider = (label, attributes) => {
    const input = h("input", { type: "range", oninput: draw, ...attributes });
    return [input, h("label.dn-group.dn-muted", {}, label, input)];
  };
  const longest = Math.max(width, height);
  const [size, sizeField] = slider("Size", { min: 1, max: Math.ceil(longest / 4), value: Math.ceil(longest / 14) });
  const [tiles, tilesField] = slider("Grid", { min: 2, max: 12, value: 4 });
  const [opacity, opacityField] = slider("Opacity", { min: 0, max: 1, step: 0.05, value: 0.5 });
  const everyTile = textButton("One region per tile", addTiles);
  const hint = h("p.dn-muted");
  const toolButtons = Object.entries(TOOLS).map(([name, [label, icon]]) => iconButton(label, icon, () => choose(name)));
  const { history, list, refresh: refreshList } = layers.controls((count) => `${count.toLocaleString()} px`, draw);
  const gallery = h("div.dn-gallery", { role: "group", "aria-label": "Picture underneath" });
  const caption = h("span.dn-label");
  const root = h(
    "div.dn.dn-selector",
    { ...OWN_KEYS, onkeydown },
    h(
      "div.dn-bar",
      { role: "toolbar" },
      h("div.dn-group", {}, ...toolButtons),
      history,
      h(
        "div.dn-group",
        {},
        iconButton("Zoom in (+)", ZOOM_IN, () => zoom(1.5)),
        iconButton("Zoom out (−)", ZOOM_OUT, () => zoom(1 / 1.5)),
        iconButton("Fit (0)", "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10", () => zoom(0)),
      ),
    ),
    h(
      "div.dn-easel",
      {},
      h("div.dn-stage", {}, canvas, hint),
      h(
        "div.dn-side",
        {},
        h("span.dn-label", {}, "Regions"),
        list,
        h("div.dn-bar", {}, textButton("New region", () => layers.add(), "New region (N)"), everyTile),
        h("div.dn-bar", {}, opacityField, sizeField, tilesField),
        caption,
        gallery,
      ),
    ),
  );
  canvas.style.aspectRatio = clamp(width / height, 0.8, 3);
  el.append(root);

  function choose(name) {
    tool = name;
    gesture = null;
    toolButtons.forEach((button, at) => button.setAttribute("aria-pressed", String(Object.keys(TOOLS)[at] === name)));
    hint.textContent = TOOLS[name][2];
    sizeField.hidden = name !== "brush" && name !== "eraser";
    tilesField.hidden = everyTile.hidden = name !== "tiles";
    canvas.style.cursor = name === "pan" ? "grab" : "crosshair";
    retint();
  }

  function showPictures() {
    const pictures = model.get("_pictures");
    const show = (index) => {
      picture.src = pictures[index].source;
      caption.textContent = `Underneath: ${pictures[index].name}`;
      [...gallery.children].forEach((button, at) => button.setAttribute("aria-pressed", String(at === index)));
    };
    const thumbnail = ({ name, source }, at) =>
      h("button.dn-button", { type: "button", title: name, onclick: () => show(at) }, h("img", { src: source, alt: name }));
    gallery.replaceChildren(...pictures.map(thumbnail));
    gallery.hidden = caption.hidden = pictures.length < 2;
    show(0);
  }

  // Drawing

  const scale = () => view.zoom * Math.min(canvas.clientWidth / width, canvas.clientHeight / height);

  function zoom(factor, about = view) {
    const next = clamp(view.zoom * factor, 1, Math.max(longest / 6, 1));
    pan((about.x - view.x) * (1 - view.zoom / next), (about.y - view.y) * (1 - view.zoom / next), next);
  }

  function pan(dx, dy, next = view.zoom) {
    view.zoom = next;
    const inside = (value, side, room) => {
      const half = Math.min(room / scale(), side) / 2;
      return clamp(value, half, side - half);
    };
    view.x = inside(view.x + dx, width, canvas.clientWidth);
    view.y = inside(view.y + dy, height, canvas.clientHeight);
    draw();
  }

  function retint() {
    const context = tint.getContext("2d");
    context.clearRect(0, 0, width, height);
    const current = { ...layers.current, ...(gesture?.painter && { runs: encodeRuns(gesture.painter.cells) }) };
    for (const { colour, runs } of [...layers.items.toSpliced(layers.active, 1), current]) {
      context.fillStyle = colour;
      eachRun(runs, (start, stop) => {
        for (let y = Math.floor(start / width); y * width < stop; y++) {
          const from = Math.max(start - y * width, 0);
          context.fillRect(from, y, Math.min(stop - y * width, width) - from, 1);
        }
      });
    }
    draw();
  }

  function draw() {
    if (!canvas.clientWidth) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    const k = scale() * devicePixelRatio;
    context.setTransform(k, 0, 0, k, canvas.width / 2 - view.x * k, canvas.height / 2 - view.y * k);
    context.imageSmoothingEnabled = k < 1;
    if (picture.naturalWidth) context.drawImage(picture, 0, 0, width, height);
    context.globalAlpha = opacity.valueAsNumber;
    context.drawImage(tint, 0, 0);
    context.globalAlpha = 1;

    context.beginPath();
    if (tool === "tiles") {
      for (const x of tileEdges(width, tiles.valueAsNumber)) context.rect(x, 0, 0, height);
      for (const y of tileEdges(height, tiles.valueAsNumber)) context.rect(0, y, width, 0);
    }
    if (tool === "lasso") gesture?.points.forEach(({ x, y }) => context.lineTo(x, y));
    if (cursor && !sizeField.hidden) context.arc(cursor.x, cursor.y, size.valueAsNumber / 2, 0, 2 * Math.PI);
    else if (cursor?.byKeys) context.rect(cursor.x - 0.5, cursor.y - 0.5, 1, 1);
    for (const [colour, thickness] of [["rgba(0,0,0,0.6)", 3], ["#fff", 1]]) {
      Object.assign(context, { strokeStyle: colour, lineWidth: thickness / scale() });
      context.stroke();
    }
  }

  function refresh() {
    gesture = null;
    refreshList();
    retint();
  }

  // Painting: the pointer and the keys both begin, extend and finish a gesture.

  function tileAround(point) {
    const cut = (value, side) => {
      const edges = tileEdges(side, tiles.valueAsNumber);
      const after = edges.findIndex((edge) => edge > value);
      return [edges[after - 1], edges[after] - 1];
    };
    const [[left, right], [top, bottom]] = [cut(point.x, width), cut(point.y, height)];
    return [{ x: left, y: top }, { x: right, y: bottom }];
  }

  function addTiles() {
    const [down, across] = [height, width].map((side) => tileEdges(side, tiles.valueAsNumber));
    const named = [];
    for (let i = 1; i < down.length; i++) {
      for (let j = 1; j < across.length; j++) {
        const runs = [];
        for (let y = down[i - 1]; y < down[i]; y++) runs.push(y * width + across[j - 1], y * width + across[j]);
        named.push([`row ${i}, column ${j}`, Uint32Array.from(runs)]);
      }
    }
    layers.addMany(named);
  }

  const onPicture = ({ x, y }) => ({ x: clamp(x, 0, width - 1e-6), y: clamp(y, 0, height - 1e-6) });

  function begin(at, subtract) {
    const point = onPicture(at);
    const before = layers.cells();
    const painted = before[Math.floor(point.y) * width + Math.floor(point.x)];
    const value = tool === "tiles" ? 1 - painted : Number(tool !== "eraser" && !subtract);
    gesture = { before, value, points: [point], painter: new Painter(before.slice(), width, height) };
    if (tool === "fill") gesture.painter.flood(point);
    extend(at);
  }

  function extend(at) {
    const point = onPicture(at);
    const { before, painter, points, value } = gesture;
    if (tool === "rectangle" || tool === "lasso") painter.cells.set(before);
    if (tool === "rectangle") painter.rectangle(points[0], point, value);
    if (tool === "lasso") painter.polygon([...points, point], value);
    if (tool === "tiles") painter.rectangle(...tileAround(point), value);
    if (tool === "brush" || tool === "eraser") painter.stroke(points.at(-1), point, size.valueAsNumber, value);
    points.push(point);
    retint();
  }

  function finish() {
    const cells = gesture?.painter?.cells;
    gesture = null;
    if (cells) layers.store(cells);
  }

  function pointAt(event) {
    const box = canvas.getBoundingClientRect();
    return {
      x: view.x + (event.clientX - box.left - box.width / 2) / scale(),
      y: view.y + (event.clientY - box.top - box.height / 2) / scale(),
    };
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    canvas.setPointerCapture(event.pointerId);
    canvas.focus({ preventScroll: true });
    if (tool === "pan" || event.button === 1) gesture = { held: pointAt(event), points: [] };
    else begin(pointAt(event), event.shiftKey);
  });
  canvas.addEventListener("mousedown", (event) => {
    // JupyterLab would select cells on a click with Shift.
    event.preventDefault();
    event.stopPropagation();
  });
  canvas.addEventListener("pointermove", (event) => {
    cursor = pointAt(event);
    if (gesture?.held) pan(gesture.held.x - cursor.x, gesture.held.y - cursor.y);
    else if (gesture) extend(cursor);
    else draw();
  });
  canvas.addEventListener("pointerup", finish);
  canvas.addEventListener("pointercancel", refresh);
  canvas.addEventListener("pointerleave", () => {
    cursor = null;
    draw();
  });
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, pointAt(event));
  });

  function moveCursor([dx, dy], step) {
    const from = cursor ?? view;
    const centred = (value, side) => clamp(Math.floor(value), 0, side - 1) + 0.5;
    cursor = { x: centred(from.x + dx * step, width), y: centred(from.y + dy * step, height), byKeys: true };
    if (gesture) extend(cursor);
    pan(cursor.x - view.x, cursor.y - view.y);
  }

  function press(subtract) {
    if (gesture) return finish();
    if (tool === "pan") return;
    moveCursor([0, 0], 0);
    begin(cursor, subtract);
    if (tool === "fill" || tool === "tiles") finish();
  }

  function resize(step) {
    size.valueAsNumber += step;
    draw();
  }

  function onkeydown(event) {
    if (event.target.matches("input")) return;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const actions = {
      ...Object.fromEntries(Object.keys(TOOLS).map((name) => [name === "pan" ? "m" : name[0], () => choose(name)])),
      n: () => layers.add(),
      "+": () => zoom(1.5),
      "=": () => zoom(1.5),
      "-": () => zoom(1 / 1.5),
      0: () => zoom(0),
      "[": () => resize(-1),
      "]": () => resize(1),
      Escape: refresh,
    };
    if (event.target === canvas) {
      actions.Enter = actions[" "] = () => press(event.shiftKey);
      if (key in ARROWS) actions[key] = () => moveCursor(ARROWS[key], event.shiftKey ? Math.ceil(longest / 10) : 1);
    }
    if (!layers.historyKey(event)) {
      if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, key)) return;
      actions[key]();
    }
    event.preventDefault();
    event.stopPropagation();
  }

  picture.addEventListener("load", draw);
  watch(model, ["_pictures"], showPictures);
  choose(tool);
  refreshList();
  const resized = new ResizeObserver(() => requestAnimationFrame(draw));
  resized.observe(canvas);
  return () => resized.disconnect();
}

export default { initialize, render };
