function render({ model, el }) {
  const node = h("div.dn", { "data-testid": "plot", style: "width:100%;overflow:hidden" });
  el.style.width = "100%";
  el.append(node);
  return mountPlot(model, node);
}

export default { initialize, render };
