"use strict";
// The timeline: a track for each pipe, on an axis of cycles that the memory map shares.

const COLOURS = {
  scalar: "#8a93a6", mte2: "#2f7ed8", mte1: "#2bb3b1", cube: "#e8702a", vector: "#7a55d1", fixpipe: "#d9a400", mte3: "#3a9d5b",
};
const [LEFT, AXIS, HEADING, TRACK, DIMMED] = [230, 20, 19, 17, 0.15];

// The index of the first item for which `holds` is true, given that it stays true from there on.
function firstWhere(items, holds) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (holds(items[middle])) high = middle; else low = middle + 1;
  }
  return low;
}

// Clears a canvas at its present width, and gives its pen.
function blank(canvas, height) {
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

function drawLabel(pen, row, words) {
  pen.font = `${row.heading ? "bold " : ""}11px system-ui, sans-serif`;
  pen.fillStyle = row.heading ? "#1d2433" : "#667085";
  if (row.heading) pen.fillText(row.heading, 0, row.y + row.height / 2 + 2);
  else pen.fillText(words, 8, row.y + row.height / 2, LEFT - 14);
}

class Timeline {
  constructor(canvas, onSelect, onDraw) {
    Object.assign(this, { canvas, onSelect, onDraw, pen: canvas.getContext("2d") });
    const stripes = Object.assign(document.createElement("canvas"), { width: 5, height: 5 }).getContext("2d");
    stripes.fillStyle = "#b9c0cf";
    for (let i = 0; i < 5; i++) stripes.fillRect(i, 4 - i, 1, 1);
    this.hatching = this.pen.createPattern(stripes.canvas, "repeat");
    this.listen(canvas, (x, y) => this.hit(x, y));
    addEventListener("resize", () => this.draw());
  }

  // Lets a canvas that shares the axis zoom, pan and select. The plain wheel is left to scroll the page.
  listen(canvas, hit) {
    let drag = null;
    canvas.addEventListener("wheel", event => {
      const zooms = event.ctrlKey || event.metaKey, sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (zooms) this.zoom(Math.exp(Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY), 120) / 300), this.timeAt(event.offsetX));
      else if (sideways) this.pan(event.deltaX);
      if (zooms || sideways) event.preventDefault();
    }, { passive: false });
    canvas.addEventListener("pointerdown", event => { drag = { x: event.clientX, moved: 0 }; });
    addEventListener("pointerup", () => setTimeout(() => { drag = null; }));
    addEventListener("pointermove", event => {
      if (drag && event.buttons) {
        drag.moved += Math.abs(event.clientX - drag.x);
        this.pan(drag.x - event.clientX);
        drag.x = event.clientX;
      } else if (event.target === canvas) {
        canvas.title = hit(event.offsetX, event.offsetY)?.title ?? "";
      }
    });
    canvas.addEventListener("click", event => {
      if (!drag || drag.moved < 4) this.select(hit(event.offsetX, event.offsetY)?.event ?? null);
    });
    canvas.addEventListener("keydown", event => {
      const keys = { ArrowLeft: () => this.pan(-80), ArrowRight: () => this.pan(80), "+": () => this.zoom(0.5), "-": () => this.zoom(2) };
      keys[event.key]?.();
    });
  }

  show(launch, report) {
    this.launch = launch;
    this.events = launch.events.map(([core, site, start, end, waits, cause, footprint]) => (
      { core, site: launch.sites[site], start, end, waits, cause, footprint }));
    this.total = Math.max((launch.time_us - launch.launch_us) * launch.clock_mhz, 1);
    this.rows = [];
    let y = AXIS;
    const add = (height, row) => { this.rows.push({ ...row, y, height }); y += height; };
    const ofCore = report.coreNames.map((_, core) => this.events.filter(event => event.core === core));
    report.coreNames.forEach((name, core) => {
      if (!ofCore[core].length) return;
      add(HEADING, { heading: name });
      for (const pipe of report.pipesOf[core ? "Vector" : "Cube"]) {
        const events = ofCore[core].filter(event => event.site.pipe === pipe), bins = launch.overview[core][report.pipes.indexOf(pipe)];
        if (events.length || bins.some(Boolean)) add(TRACK, { pipe, core, events, bins });
      }
    });
    this.height = y + 2;
    // Where the instructions end on every track, the tracks go on as mean loads.
    const ends = ofCore.filter(events => events.length).map(events => events.reduce((most, event) => Math.max(most, event.end), 0));
    this.detailed = launch.truncated ? Math.min(this.total, ...ends) : this.total;
    const works = this.events.filter(event => !event.waits);
    this.selected = this.marked = null;
    this.width = this.canvas.clientWidth;
    this.view(0, works.length > 900 ? works[700].end : this.total);
  }

  view(from, to) {
    const span = Math.min(Math.max(to - from, 20), this.total);
    this.from = Math.min(Math.max(from, 0), this.total - span);
    this.to = this.from + span;
    this.draw();
  }

  get scale() { return Math.max(this.width - LEFT, 1) / (this.to - this.from); }
  timeAt(x) { return this.from + (x - LEFT) / this.scale; }
  pan(pixels) { this.view(this.from + pixels / this.scale, this.to + pixels / this.scale); }
  zoom(factor, about = (this.from + this.to) / 2) {
    this.view(about - (about - this.from) * factor, about + (this.to - about) * factor);
  }

  select(event) {
    [this.selected, this.marked] = [event, null];
    if (event && (event.end < this.from || event.start > this.to)) {
      this.view(event.start - (this.to - this.from) / 3, event.start + (this.to - this.from) * 2 / 3);
    }
    this.draw();
    this.onSelect(event, event && this.events[event.cause]);
  }

  // Dims all but the instructions of these sites, and selects one of the busiest. Only a line that does no work gives a wait.
  mark(sites) {
    const own = this.events.filter(event => sites.includes(event.site)), works = own.filter(event => !event.waits);
    const weight = event => (event.waits ? event.site.waiting_us : event.site.busy_us);
    const among = works.length ? works : own, most = among.reduce((most, event) => Math.max(most, weight(event)), 0);
    const busiest = among.filter(event => weight(event) === most);
    this.select(busiest.find(event => event.start >= this.from && event.end <= this.to) ?? busiest[0] ?? null);
    this.marked = new Set(sites);
    this.draw();
  }

  hit(x, y) {
    const row = this.rows.find(row => row.y <= y && y < row.y + row.height), time = this.timeAt(x), slack = 2 / this.scale;
    const after = at => row?.events?.[firstWhere(row.events, event => event.end >= at)];
    const event = x >= LEFT && [after(time), after(time - slack)].find(event => event && event.start <= time + slack);
    return event ? { event, title: `${label(event)}: ${event.end - event.start} cycles` } : null;
  }

  // Where a time lies on a canvas, or the edge that it is beyond.
  x(time) { return Math.min(Math.max(LEFT + (time - this.from) * this.scale, LEFT), this.width); }

  draw() {
    if (!this.launch) return;
    this.width = this.canvas.clientWidth;
    const pen = blank(this.canvas, this.height), x = time => this.x(time);
    this.drawAxis(pen, this.height);
    for (const row of this.rows) {
      drawLabel(pen, row, row.pipe);
      if (row.events) this.drawTrack(row, x);
    }
    this.drawLinks(x);
    this.onDraw();
  }

  drawAxis(pen, height) {
    const { width } = this, x = time => this.x(time), clock = this.launch.clock_mhz, rough = 110 / this.scale / clock, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find(times => times * power >= rough);
    drawLabel(pen, { y: 0, height: AXIS }, "Time since the cores started");
    for (let tick = Math.ceil(this.from / clock / step); x(tick * step * clock) < width - 1 && tick * step * clock <= this.to; tick++) {
      pen.fillStyle = "#eceff5";
      pen.fillRect(x(tick * step * clock), 4, 1, height);
      pen.fillStyle = "#667085";
      pen.fillText(`${+(tick * step).toPrecision(9)} µs`, x(tick * step * clock) + 4, 10);
    }
  }

  // Instructions one by one where they can be told apart, and otherwise the pipe's mean load as a height.
  drawTrack(row, x) {
    const { pen } = this, top = row.y + 1, height = row.height - 3, colour = COLOURS[row.pipe], size = this.launch.bin_cycles;
    const first = firstWhere(row.events, event => event.end >= this.from), last = firstWhere(row.events, event => event.start > this.to);
    const crowded = size * this.scale < 12 && last - first > (x(this.detailed) - LEFT) / 2;
    const loadsFrom = crowded || row.pipe === "scalar" ? 0 : this.detailed;
    pen.fillStyle = colour;
    pen.globalAlpha = this.marked ? DIMMED : 1;
    row.bins.forEach((busy, bin) => {
      const [left, right] = [x(Math.max(bin * size, loadsFrom)), x((bin + 1) * size)], filled = Math.min(busy / size, 1) * height;
      if (right > left) pen.fillRect(left, top + height - filled, right - left + 0.5, filled);
    });
    const drawn = [0, 0, 0, 0];
    for (let i = first; i < last && row.events[i].start <= this.detailed; i++) {
      const event = row.events[i], left = x(event.start), wide = x(event.end) - left;
      const lit = Boolean(this.marked?.has(event.site)), layer = event.waits + 2 * lit;
      if ((crowded && !lit) || left + wide < drawn[layer] + 0.4) continue;
      drawn[layer] = left + wide;
      pen.globalAlpha = this.marked && !lit ? DIMMED : 1;
      pen.fillStyle = event.waits ? this.hatching : colour;
      pen.fillRect(left, top, wide > 3 ? wide - 0.8 : Math.max(wide, event.waits ? 0 : 0.5), height);
      if (!event.waits) this.caption(label(event), left, top + height / 2, wide, "#fff");
    }
    pen.globalAlpha = 1;
  }

  caption(words, left, middle, room, colour) {
    if (room < 14 || this.pen.measureText(words).width + 6 > room) return;
    this.pen.fillStyle = colour;
    this.pen.fillText(words, left + 3, middle + 0.5);
  }

  // Outlines the selection, and joins a wait to the instruction that ends it, or an instruction to those that wait for it.
  drawLinks(x) {
    const { pen, selected } = this;
    if (!selected) return;
    const rowOf = event => this.rows.find(row => row.core === event.core && row.pipe === event.site.pipe);
    const inView = (start, end) => end >= this.from && start <= this.to;
    const outline = event => inView(event.start, event.end)
      && pen.strokeRect(x(event.start), rowOf(event).y + 0.5, x(event.end) - x(event.start), TRACK - 2);
    pen.strokeStyle = pen.fillStyle = "#1d2433";
    pen.lineWidth = 1.5;
    outline(selected);
    for (const wait of selected.waits ? [selected] : this.events.filter(event => this.events[event.cause] === selected)) {
      const cause = this.events[wait.cause];
      if (!cause) continue;
      outline(cause);
      outline(wait);
      if (!inView(wait.end, wait.end) || !inView(cause.end, cause.end)) continue;
      const [fromX, fromY] = [x(Math.min(cause.end, wait.end)), rowOf(cause).y + TRACK / 2], [toX, toY] = [x(wait.end), rowOf(wait).y + TRACK / 2];
      pen.stroke(new Path2D(`M${fromX} ${fromY} C${fromX + 24} ${fromY} ${toX + 24} ${toY} ${toX + 4} ${toY}`));
      pen.fill(new Path2D(`M${toX} ${toY} l8 -4 v8 z`));
    }
  }
}

function label(event) {
  return event.waits ? `Wait for ${event.site.waits_for ?? "another core"}` : event.site.call;
}
