// Draws the figure in a model's `_figure` trait. Put before the scripts of the widgets that plot.

/** plotly.js, fetched from the kernel by the first widget on the page that needs it. */
async function loadPlotly(model) {
  const page = (globalThis.dnninfPlotly ??= { askedAt: -Infinity });
  page.loaded ??= new Promise((resolve) => (page.resolve = resolve));
  const pause = () => new Promise((resolve) => setTimeout(resolve, 2000));
  while (!page.Plotly) {
    // The widget that asked first may have been closed, or its kernel restarted, before the answer came.
    if (performance.now() - page.askedAt > 20000) {
      page.askedAt = performance.now();
      request(model, "plotly").then(async ({ buffers }) => {
        const stream = new Blob(buffers).stream().pipeThrough(new DecompressionStream("gzip"));
        const module = { exports: {} };
        new Function("module", "exports", "define", await new Response(stream).text())(module, module.exports);
        page.resolve((page.Plotly ??= module.exports));
      });
    }
    await Promise.race([page.loaded, pause()]);
  }
  return page.Plotly;
}

function themed(model, node) {
  const style = getComputedStyle(node);
  const figure = JSON.parse(model.get("_figure").replaceAll(model.get("_ink"), style.color));
  if (!figure) return null;
  const rule = "rgba(138,145,156,0.22)";
  const axis = { gridcolor: rule, linecolor: "rgba(138,145,156,0.6)", tickcolor: rule, showline: true };
  const template = {
    layout: {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: style.color, family: style.fontFamily, size: 12 },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: "#8a919c", activecolor: style.color },
      xaxis: axis,
      yaxis: axis,
    },
  };
  return { data: figure.data, layout: { height: 360, ...figure.layout, template, width: Math.max(node.clientWidth, 300) } };
}

/** Keep `node` showing the figure through changes of figure, width and theme. Returns the clean-up. */
function mountPlot(model, node, config = {}) {
  let width = 0;
  const draw = latest(async () => {
    if (!(width = node.clientWidth)) return; // hidden: it is drawn when it gets a width
    const Plotly = await loadPlotly(model);
    if (!(width = node.clientWidth)) return;
    const started = performance.now();
    const figure = themed(model, node);
    node.style.height = figure ? `${figure.layout.height}px` : "";
    if (figure) {
      const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
      await Plotly.react(node, { ...figure, config: { displaylogo: false, modeBarButtons, ...config } });
    } else Plotly.purge(node);
    // A stream of figures gets half of the page's time at most, so that a click on Cancel is heard.
    await new Promise((resolve) => setTimeout(resolve, Math.min(performance.now() - started, 500)));
  });
  model.on("change:_figure", draw);
  const resized = new ResizeObserver(() => node.clientWidth !== width && requestAnimationFrame(draw));
  resized.observe(node);
  const rethemed = new MutationObserver(() => setTimeout(draw, 100));
  rethemed.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light"] });
  return () => {
    resized.disconnect();
    rethemed.disconnect();
    globalThis.dnninfPlotly?.Plotly?.purge(node);
  };
}
