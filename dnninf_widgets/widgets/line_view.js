const PLAY = "M4.5 2.5v11l9-5.5z";
const PAUSE = "M5 3v10M11 3v10";
const SWEEP_SECONDS = 8;
const STEPS = 200;
const MOST_TRAVELLING = 4;

function render({ model, el }) {
  const colours = model.get("_colours");
  const observed = new Pane("observed", colours);
  const moved = new Pane("moved", colours);
  let scene = null;
  let z = model.get("position");
  let range = null;
  let wanted = null;
  let playing = false;
  let travelling = 0;
  let behind = false;

  const aside = h("div.dn-aside", { "aria-live": "polite" });
  const below = h("div.dn-below");
  const plot = h("div", { "data-testid": "plot" });
  const cursor = h("div.dn-cursor");
  const track = h(
    "div.dn-track",
    { ...OWN_KEYS, tabindex: 0, role: "slider", "aria-label": "Position on the line", "data-testid": "line", onkeydown },
    cursor,
  );
  const play = iconButton("Play or pause (Space)", PLAY, togglePlay);
  const opacity = h("input", { type: "range", min: 0, max: 1, step: 0.05, value: 0.35, oninput: fade });
  const slice = h("input", { type: "range", min: 0 });
  const sliceField = h("label.dn-group.dn-muted", {}, "Slice", slice);
  const line = h(
    "div.dn-line",
    {},
    h("div.dn-plot", {}, plot, track),
    h(
      "div.dn-bar",
      {},
      h(
        "div.dn-group",
        {},
        play,
        iconButton("Step left (←)", "M10 3L5 8l5 5", () => step(-1)),
        iconButton("Step right (→)", "M6 3l5 5-5 5", () => step(1)),
        textButton("Observed", home, "Back to the observed image (Home)"),
      ),
      h(
        "div.dn-group",
        {},
        iconButton("Zoom in (+)", ZOOM_IN, () => zoom(4)),
        iconButton("Zoom out (−)", ZOOM_OUT, () => zoom(1 / 4)),
        textButton("Interval", () => look(model.get("_windows").interval), "Zoom to the observed interval (I)"),
        textButton("Whole line", () => look(model.get("_windows").whole), "Zoom out fully (0)"),
      ),
      h("label.dn-group.dn-muted", {}, "Tint", opacity),
      sliceField,
    ),
  );
  const root = h("div.dn.dn-linked", {}, h("div.dn-top", {}, h("div.dn-panes", {}, observed.root, moved.root), aside), line, below);
  el.append(root);

  function fade() {
    root.style.setProperty("--dn-tint", opacity.value);
  }

  const key = (index, text) => h("span.dn-key", {}, h("span.dn-swatch", { style: `background:${colours[index]}` }), text);

  // The images

  // A few requests travel at once: one at a time, each would wait out the network's delayed acknowledgements.
  // The kernel skips those that a newer one has overtaken.
  async function fetchFrame() {
    behind = true;
    while (behind && travelling < MOST_TRAVELLING && scene?.codes) {
      behind = false;
      const at = z;
      travelling++;
      const reply = await request(model, "frame", { z: at }).catch((error) => ({ failure: error.message }));
      travelling--;
      if (reply.failure) moved.caption.textContent = reply.failure;
      else if (reply.skipped) behind ||= !travelling; // overtaken by another view of this widget
      else if (reply.serial === scene?.serial) showFrame(at, reply);
    }
  }

  function showFrame(at, reply) {
    moved.draw(scene.shape, ...reply.buffers.map(bytesOf));
    const span = range ? range[1] - range[0] : scene.stderr;
    const digits = clamp(Math.ceil(Math.log10((STEPS * Math.abs(at)) / span + 1)), 3, 15);
    moved.title.textContent = `On the line at ${at.toPrecision(digits)}${scene.randomized ? ", noise added" : ""}`;
    const changes = [key(1, `${reply.left.toLocaleString()} pixels left`), key(2, `${reply.joined.toLocaleString()} joined`)];
    moved.caption.replaceChildren(...(reply.left || reply.joined ? changes : ["Same mask. Drag along the line."]));
    moved.root.dataset.z = at;
  }

  function showScene() {
    const previous = scene;
    scene = model.get("_scene");
    root.hidden = !scene;
    if (!scene) return;
    const codes = scene.codes && bytesOf(scene.codes);
    observed.draw(scene.shape, bytesOf(scene.pixels), codes, scene.labels, scene.chosen);
    observed.frame.style.cursor = scene.clickable ? "pointer" : "";
    observed.title.textContent = scene.clickable ? "Observed: click a blob to test it" : "Observed";
    const keys = scene.judged ? [key(0, "Stands out"), key(3, "Cannot tell")] : [key(0, "Marked by the network")];
    observed.caption.replaceChildren(...(codes ? keys : []));
    line.hidden = !codes;
    moved.root.style.visibility = codes ? "" : "hidden";
    sliceField.hidden = scene.slices < 2;
    slice.max = scene.slices - 1;
    if (document.activeElement !== slice) slice.value = scene.slice;
    if (scene.serial !== previous?.serial) {
      wanted = null;
      setPlaying(false);
    }
    move(z);
  }

  observed.frame.addEventListener("click", (event) => {
    const box = observed.frame.getBoundingClientRect();
    const point = { x: (event.clientX - box.left) / box.width, y: (event.clientY - box.top) / box.height };
    if (scene.clickable) request(model, "click", point);
  });
  below.addEventListener("click", (event) => {
    const at = event.target.closest("tr")?.querySelector("[data-at]")?.dataset.at;
    if (at) request(model, "blob", { at: JSON.parse(at) });
  });
  slice.addEventListener("input", latest(() => request(model, "slice", { slice: slice.valueAsNumber })));

  // The cursor

  function place() {
    if (!range) return;
    const share = (z - range[0]) / (range[1] - range[0]);
    cursor.style.left = `${100 * share}%`;
    cursor.hidden = !(share >= 0 && share <= 1);
    for (const [name, value] of Object.entries({ min: range[0], max: range[1], now: z })) {
      track.setAttribute(`aria-value${name}`, value);
    }
  }

  function move(to) {
    z = to;
    place();
    fetchFrame();
  }

  /** Python hears of the position when the cursor comes to rest. */
  function rest(to = z) {
    setPlaying(false);
    move(to);
    model.set("position", z);
    model.save_changes();
  }

  function step(count) {
    if (range) rest(clamp(z + (count * (range[1] - range[0])) / STEPS, ...range));
  }

  function home() {
    rest(scene.observed);
    if (range && cursor.hidden) look(model.get("_windows").whole);
  }

  function setPlaying(on) {
    playing = on && {};
    play.querySelector("path").setAttribute("d", on ? PAUSE : PLAY);
    play.setAttribute("aria-pressed", String(on));
  }

  function togglePlay() {
    if (playing || !range) return rest();
    setPlaying(true);
    const run = playing;
    let before = performance.now();
    const advance = () => {
      if (playing !== run) return;
      const now = performance.now();
      const next = z + ((range[1] - range[0]) * (now - before)) / (1000 * SWEEP_SECONDS);
      before = now;
      move(next > range[1] || next < range[0] ? range[0] : next);
      requestAnimationFrame(advance);
    };
    requestAnimationFrame(advance);
  }

  function valueAt(event) {
    const box = track.getBoundingClientRect();
    return range[0] + clamp((event.clientX - box.left) / box.width, 0, 1) * (range[1] - range[0]);
  }

  track.addEventListener("pointerdown", (event) => {
    if (!range || event.button) return;
    track.setPointerCapture(event.pointerId);
    setPlaying(false);
    move(valueAt(event));
  });
  track.addEventListener("pointermove", (event) => track.hasPointerCapture(event.pointerId) && move(valueAt(event)));
  track.addEventListener("lostpointercapture", () => rest());

  // Zoom. The kernel draws each window afresh, so that detail appears at any scale.

  const sendWindow = latest(() => wanted && request(model, "window", { low: wanted[0], high: wanted[1] }).catch(() => {}));

  function look(window) {
    wanted = window;
    sendWindow();
  }

  function zoom(factor, about = z) {
    if (!range) return;
    const [low, high] = wanted ?? range;
    const centre = clamp(about, low, high);
    const [first, last] = model.get("_windows").whole;
    const width = clamp((high - low) / factor, 1e-11 * (Math.abs(centre) + scene.stderr), 16 * (last - first));
    const share = about === z ? 0.5 : (centre - low) / (high - low);
    look([centre - share * width, centre + (1 - share) * width]);
  }

  track.addEventListener("wheel", (event) => {
    if (!range || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.4 : 1 / 1.4, valueAt(event));
  });

  function onkeydown(event) {
    const far = event.shiftKey ? 10 : 1;
    const actions = {
      ArrowLeft: () => step(-far),
      ArrowRight: () => step(far),
      Home: home,
      " ": togglePlay,
      "+": () => zoom(4),
      "=": () => zoom(4),
      "-": () => zoom(1 / 4),
      i: () => look(model.get("_windows").interval),
      0: () => look(model.get("_windows").whole),
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  }

  function fitTrack() {
    const layout = JSON.parse(model.get("_figure"))?.layout;
    range = layout?.xaxis.range;
    if (!layout) return;
    const { l, r, t, b } = layout.margin;
    track.style.inset = `${t}px ${r}px ${b}px ${l}px`;
    place();
  }

  /** The kernel writes this HTML, and escapes whatever in it came from a user. */
  function showHtml(node, name) {
    watch(model, [name], () => {
      const focused = node.contains(document.activeElement) && document.activeElement.dataset.at;
      const scrolled = node.querySelector(".dn-scroll")?.scrollTop;
      node.innerHTML = model.get(name);
      node.querySelector(".dn-scroll")?.scrollTo(0, scrolled);
      if (focused) node.querySelector(`[data-at="${focused}"]`)?.focus({ preventScroll: true });
    });
  }

  fade();
  showHtml(aside, "aside");
  showHtml(below, "below");
  watch(model, ["_figure"], fitTrack);
  watch(model, ["_scene"], showScene);
  model.on("change:position", () => model.get("position") !== z && move(model.get("position")));
  const unmount = mountPlot(model, plot, { staticPlot: true });
  const resized = new ResizeObserver(() => [observed, moved].forEach((pane) => pane.outline()));
  resized.observe(observed.frame);
  return () => {
    playing = false;
    resized.disconnect();
    unmount();
  };
}

export default { initialize, render };
