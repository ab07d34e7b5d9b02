function render({ el }) {
  el.innerHTML = '<h1 class="dn-title">dnninf <span>Valid p-values for what a neural network finds</span></h1>';
}

export default { render };
