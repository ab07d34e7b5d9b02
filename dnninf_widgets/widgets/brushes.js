// Shapes drawn into a mask of `width` by `height` cells. Points are in pixels, with fractions.

class Painter {
  constructor(cells, width, height) {
    Object.assign(this, { cells, width, height });
  }

  /** Set columns `from` up to but not including `to` of one row. */
  span(y, from, to, value) {
    if (y < 0 || y >= this.height) return;
    const start = y * this.width;
    this.cells.fill(value, start + clamp(from, 0, this.width), start + clamp(to, 0, this.width));
  }

  /** Every pixel that the rectangle between two points touches. */
  rectangle(a, b, value) {
    const [left, right] = [Math.floor(Math.min(a.x, b.x)), Math.floor(Math.max(a.x, b.x))];
    for (let y = Math.floor(Math.min(a.y, b.y)); y <= Math.max(a.y, b.y); y++) this.span(y, left, right + 1, value);
  }

  /** A round brush, `size` pixels across, moved from one point to another. */
  stroke(a, b, size, value) {
    const radius = size / 2;
    const centre = (v) => (size % 2 ? Math.floor(v) + 0.5 : Math.round(v));
    const steps = Math.ceil(Math.hypot(b.x - a.x, b.y - a.y) / Math.max(0.5, radius / 4)) || 1;
    for (let step = 0; step <= steps; step++) {
      const x = centre(a.x + ((b.x - a.x) * step) / steps);
      const y = centre(a.y + ((b.y - a.y) * step) / steps);
      for (let row = Math.round(y - radius); row < y + radius; row++) {
        const half = Math.sqrt(radius ** 2 - (row + 0.5 - y) ** 2);
        this.span(row, Math.ceil(x - half - 0.5), Math.floor(x + half + 0.5), value);
      }
    }
  }

  /** Every pixel whose centre is inside the closed outline. */
  polygon(points, value) {
    for (let row = 0; row < this.height; row++) {
      const y = row + 0.5;
      const crossings = [];
      points.forEach((a, at) => {
        const b = points.at(at - 1);
        if (a.y <= y !== b.y <= y) crossings.push(Math.round(a.x + ((y - a.y) / (b.y - a.y)) * (b.x - a.x)));
      });
      eachRun(crossings.sort((p, q) => p - q), (from, to) => this.span(row, from, to, value));
    }
  }

  /** Flip the connected area around a point: an outline fills, and a painted patch clears. */
  flood(point) {
    const { cells, width } = this;
    const pending = [Math.floor(point.y) * width + Math.floor(point.x)];
    const old = cells[pending[0]];
    while (pending.length) {
      const at = pending.pop();
      if (cells[at] !== old) continue;
      cells[at] = 1 - old;
      pending.push(at - width, at + width);
      if (at % width > 0) pending.push(at - 1);
      if (at % width < width - 1) pending.push(at + 1);
    }
  }
}

/** Where `count` tiles along a side begin and end, cut as `kernel_core.relevance.grid` cuts them. */
function tileEdges(side, count) {
  const tiles = Math.min(count, side);
  return Array.from({ length: tiles + 1 }, (_, at) => Math.floor((side * at) / tiles));
}
