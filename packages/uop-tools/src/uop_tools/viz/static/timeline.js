// Compiles, launches and transfers on a canvas. A frame draws at most one bar for each pixel.

const TRACK_HEIGHT = 22;
const AXIS_HEIGHT = 18;
const NAME_WIDTH = 130;
const BAR_COLOURS = ["memory", "movement", "math", "reduction", "control"];

class Timeline {
  constructor(onChoose) {
    this.canvas = byId("timeline");
    this.chosen = null;
    this.reset();
    byId("packed").addEventListener("change", () => this.reset());
    window.addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    onDrag(this.canvas, (dx) => this.look(this.start - dx / this.density(), this.length));
    this.canvas.addEventListener("dblclick", () => this.reset());
    this.canvas.addEventListener("pointermove", (event) => this.describe(this.barAt(event)));
    this.canvas.addEventListener("pointerleave", () => this.describe());
    this.canvas.addEventListener("click", (event) => {
      const bar = this.barAt(event);
      if (bar && bar.unit >= 0) onChoose(bar.unit);
    });
    this.canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const pivot = this.timeAt(event.offsetX);
      const length = clamp(this.length * 1.003 ** event.deltaY, 1e-6, this.end);
      this.look(pivot - ((pivot - this.start) * length) / this.length, length);
    });
  }

  reset() {
    const { tracks, names, events } = data.timeline;
    const isPacked = byId("packed").checked;
    const rows = tracks.map(([name, category]) => ({ name, category, bars: [] }));
    this.end = 0;
    for (const [track, name, unit, when, time] of events) {
      if (isPacked && rows[track].category === "compile") continue;
      const start = isPacked ? this.end : when;
      rows[track].bars.push({ name: names[name], unit, start, time });
      this.end = Math.max(this.end, start + time);
    }
    this.rows = rows.filter((row) => row.bars.length);
    this.end ||= 1e-6;
    this.look(0, this.end);
    this.describe();
  }

  look(start, length) {
    [this.start, this.length] = [clamp(start, 0, this.end - length), length];
    this.draw();
  }

  choose(unit) {
    this.chosen = unit;
    this.draw();
  }

  density() {
    return (this.canvas.clientWidth - NAME_WIDTH - 14) / this.length;
  }

  timeAt(x) {
    return this.start + (x - NAME_WIDTH) / this.density();
  }

  /** The bar under the pointer, or the nearest within a few pixels. */
  barAt(event) {
    const row = this.rows[Math.floor((event.offsetY - AXIS_HEIGHT) / TRACK_HEIGHT)];
    const time = this.timeAt(event.offsetX);
    let [best, least] = [null, 3 / this.density()];
    for (const bar of row?.bars ?? []) {
      const distance = Math.max(bar.start - time, time - bar.start - bar.time);
      if (distance < least) [best, least] = [bar, distance];
    }
    return best;
  }

  describe(bar) {
    const { omitted } = data.timeline;
    const hint = omitted ? `the last ${counted(omitted, "event")} are left out · ` : "";
    byId("pointed").textContent = bar
      ? `${bar.name} · ${duration(bar.time)}`
      : `${hint}scroll to zoom, drag to move, click a bar`;
  }

  draw() {
    const { canvas, rows } = this;
    const height = AXIS_HEIGHT + TRACK_HEIGHT * rows.length + 6;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    const style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    this.drawAxis(pen, colour, height);
    rows.forEach((row, number) => this.drawRow(pen, colour, row, number));
  }

  drawAxis(pen, colour, height) {
    const density = this.density();
    const power = 10 ** Math.floor(Math.log10(110 / density));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power * density >= 110);
    for (let n = Math.ceil(this.start / step); n * step <= this.start + this.length; n++) {
      const x = NAME_WIDTH + (n * step - this.start) * density;
      pen.fillStyle = colour("line");
      pen.fillRect(x, 0, 1, height);
      pen.fillStyle = colour("faint");
      pen.fillText(n ? duration(n * step, 9) : "0", x + 4, 11);
    }
  }

  drawRow(pen, colour, row, number) {
    const [density, y] = [this.density(), AXIS_HEIGHT + number * TRACK_HEIGHT];
    const edge = NAME_WIDTH + this.length * density;
    const [palette, page, text] = [BAR_COLOURS.map(colour), colour("page"), colour("text")];
    pen.fillStyle = colour("faint");
    pen.fillText(clipped(row.name, 18), 14, y + 13);
    // The chosen kernel is drawn last, since a neighbour could take its only pixel.
    for (const isChosen of [false, true]) {
      let filled = 0;
      for (const bar of row.bars) {
        if ((bar.unit === this.chosen) !== isChosen) continue;
        const start = NAME_WIDTH + (bar.start - this.start) * density;
        const left = Math.max(start, NAME_WIDTH);
        const right = Math.min(start + bar.time * density, edge);
        if (right < left || right < filled) continue;
        const width = Math.max(right - left - 1, 1);
        filled = left + width;
        pen.fillStyle = isChosen ? text : palette.at(bar.unit % palette.length);
        pen.fillRect(left, y, width, TRACK_HEIGHT - 4);
        if (width < 40) continue;
        pen.fillStyle = page;
        pen.fillText(clipped(bar.name, Math.floor(width / 7)), left + 4, y + 13);
      }
    }
  }
}
