// An image under a tinted, outlined mask. A pixel's code is 0 for unmarked, or one more than the index of its colour.

/** A blank picture, and its pixels as one number each. */
function blank(width, height) {
  const picture = new ImageData(width, height);
  return [picture, new Uint32Array(picture.data.buffer)];
}

class Pane {
  constructor(name, colours) {
    const bytes = colours.flatMap((colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16)).concat(255));
    this.inks = new Uint32Array(Uint8Array.of(0, 0, 0, 0, ...bytes).buffer); // by code
    this.title = h("span.dn-label");
    this.caption = h("span.dn-muted", { "data-testid": `${name}-caption` });
    this.picture = h("canvas", { "data-testid": `${name}-image` });
    this.tint = h("canvas.dn-tint", { "data-testid": `${name}-mask` });
    this.lines = h("canvas.dn-lines");
    this.frame = h("div.dn-frame", { role: "img", "aria-label": `The ${name} image` }, this.picture, this.tint, this.lines);
    this.root = h("div.dn-pane", {}, this.title, this.frame, this.caption);
  }

  draw([height, width], pixels, codes, labels = [], chosen = null) {
    this.frame.style.aspectRatio = clamp(width / height, 0.6, 5);
    const picture = new ImageData(width, height);
    const [tint, tinted] = blank(width, height);
    const [colours, { inks }] = [picture.data, this];
    const channels = pixels.length / (width * height);
    const step = channels === 3 ? 1 : 0;
    for (let at = 0, from = 0, to = 0; at < width * height; at++, from += channels, to += 4) {
      colours[to] = pixels[from];
      colours[to + 1] = pixels[from + step];
      colours[to + 2] = pixels[from + 2 * step];
      colours[to + 3] = 255;
      if (codes) tinted[at] = inks[codes[at]];
    }
    for (const [canvas, data] of [[this.picture, picture], [this.tint, tint]]) {
      Object.assign(canvas, { width, height });
      canvas.getContext("2d").putImageData(data, 0, 0);
    }
    this.shown = { width, height, codes, labels, chosen };
    this.outline();
  }

  outline() {
    if (!this.shown) return;
    const { width, height, codes, labels, chosen } = this.shown;
    const canvas = this.lines;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!codes || !canvas.width || !canvas.height) return;
    const context = canvas.getContext("2d");
    const [dx, dy] = [canvas.width / width, canvas.height / height];
    const thick = Math.max(1, Math.round(Math.min(dx / 3, 1.5 * devicePixelRatio)));
    // The edges are set pixel by pixel: a speckled mask has too many for the canvas to draw one call at a time.
    const [picture, edges] = blank(canvas.width, canvas.height);
    const across = canvas.width;
    const edge = (ink, x, y, wide, high) => {
      for (let row = y; row < y + high; row++) {
        for (let column = Math.max(x, 0); column < Math.min(x + wide, across); column++) edges[row * across + column] = ink;
      }
    };
    for (let y = 0, at = 0; y < height; y++) {
      const [top, bottom] = [Math.round(y * dy), Math.round((y + 1) * dy)];
      for (let x = 0; x < width; x++, at++) {
        const code = codes[at];
        if (!code) continue;
        const ink = this.inks[code];
        const [left, right] = [Math.round(x * dx), Math.round((x + 1) * dx)];
        if (codes[at - width] !== code) edge(ink, left, top, right - left, thick);
        if (codes[at + width] !== code) edge(ink, left, bottom - thick, right - left, thick);
        if (!x || codes[at - 1] !== code) edge(ink, left, top, thick, bottom - top);
        if (x === width - 1 || codes[at + 1] !== code) edge(ink, right - thick, top, thick, bottom - top);
      }
    }
    context.putImageData(picture, 0, 0);
    const size = 12 * devicePixelRatio;
    if (chosen) {
      const [left, top, right, bottom] = chosen;
      context.roundRect(left * dx - size / 2, top * dy - size / 2, (right - left) * dx + size, (bottom - top) * dy + size, size / 2);
      for (const [strokeStyle, share] of [["rgba(0,0,0,0.6)", 3], ["#fff", 7]]) {
        Object.assign(context, { strokeStyle, lineWidth: size / share }).stroke();
      }
    }
    Object.assign(context, { font: `600 ${size}px Helvetica, Arial, sans-serif`, textAlign: "center", textBaseline: "middle" });
    Object.assign(context, { fillStyle: "#fff", strokeStyle: "rgba(0,0,0,0.75)", lineWidth: size / 4, lineJoin: "round" });
    // A number goes inside its blob. A speck has no room for one, and is found from the table.
    for (const [text, left, top, right, bottom] of labels) {
      if (Math.min((right - left) * dx, (bottom - top) * dy) < 1.3 * size) continue;
      context.strokeText(text, ((left + right) * dx) / 2, ((top + bottom) * dy) / 2);
      context.fillText(text, ((left + right) * dx) / 2, ((top + bottom) * dy) / 2);
    }
  }
}
