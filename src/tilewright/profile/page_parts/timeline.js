"use strict";
// The timeline and the memory map: one canvas, with one axis of cycles.

const COLOURS = {
  scalar: "#8a93a6", mte2: "#2f7ed8", mte1: "#2bb3b1", cube: "#e8702a", vector: "#7a55d1", fixpipe: "#d9a400", mte3: "#3a9d5b",
};
const [LEFT, AXIS, HEADING, TRACK, MEMORY] = [74, 20, 19, 17, 26];

// The index of the first item for which `holds` is true, given that it stays true from there on.
function firstWhere(items, holds) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (holds(items[middle])) high = middle; else low = middle + 1;
  }
  return low;
}

// What lies in each memory when: a stretch of bytes lives from the start of its write to the end of its last read.
function lifetimes(launch, events) {
  const spaces = new Map();
  for (const event of [...events].sort((a, b) => a.start - b.start)) {
    const ranges = launch.footprints[event.footprint] ?? [];
    for (const writing of [0, 1]) {
      for (let at = 0; at < ranges.length; at += 4) {
        const [space, writes, begin, end] = ranges.slice(at, at + 4);
        if (writes !== writing || !launch.memories[space]) continue;
        if (!spaces.has(space)) spaces.set(space, { all: [], live: [] });
        const memory = spaces.get(space), met = memory.live.filter(life => life.begin < end && begin < life.end);
        if (!writes) {
          for (const life of met) [life.to, life.reader] = [Math.max(life.to, event.end), event];
          continue;
        }
        const same = met.find(life => life.begin === begin && life.end === end && (!life.reader || life.reader === event));
        if (same) { [same.to, same.reader] = [event.end, null]; continue; }
        const name = launch.memories[space][0];
        const tile = event.site.tiles.find(([, where, offset, size]) => where === name && offset <= begin && begin < offset + size);
        const life = { begin, end, from: event.start, to: event.end, event, name: tile?.[0] ?? "", reader: null };
        memory.live = [...memory.live.filter(old => old.begin < begin || old.end > end).slice(-255), life];
        memory.all.push(life);
      }
    }
  }
  return spaces;
}

class Timeline {
  constructor(canvas, onSelect) {
    Object.assign(this, { canvas, onSelect, pen: canvas.getContext("2d") });
    const stripes = Object.assign(document.createElement("canvas"), { width: 5, height: 5 }).getContext("2d");
    stripes.fillStyle = "#b9c0cf";
    for (let i = 0; i < 5; i++) stripes.fillRect(i, 4 - i, 1, 1);
    this.hatching = this.pen.createPattern(stripes.canvas, "repeat");

    let drag = null;
    canvas.addEventListener("wheel", event => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX);
      else this.zoom(Math.exp(Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY), 120) / 300), this.timeAt(event.offsetX));
    }, { passive: false });
    canvas.addEventListener("pointerdown", event => { drag = { x: event.clientX, moved: 0 }; });
    addEventListener("pointerup", () => setTimeout(() => { drag = null; }));
    addEventListener("pointermove", event => {
      if (drag && event.buttons) {
        drag.moved += Math.abs(event.clientX - drag.x);
        this.pan(drag.x - event.clientX);
        drag.x = event.clientX;
      } else if (event.target === canvas) {
        canvas.title = this.hit(event.offsetX, event.offsetY)?.title ?? "";
      }
    });
    canvas.addEventListener("click", event => {
      if (!drag || drag.moved < 4) this.select(this.hit(event.offsetX, event.offsetY)?.event ?? null);
    });
    canvas.addEventListener("keydown", event => {
      const keys = { ArrowLeft: () => this.pan(-80), ArrowRight: () => this.pan(80), "+": () => this.zoom(0.5), "-": () => this.zoom(2) };
      keys[event.key]?.();
    });
    addEventListener("resize", () => this.draw());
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
    const maps = [];
    report.coreNames.forEach((name, core) => {
      if (!ofCore[core].length) return;
      add(HEADING, { heading: name });
      for (const pipe of report.pipesOf[core ? "Vector" : "Cube"]) {
        const events = ofCore[core].filter(event => event.site.pipe === pipe), bins = launch.overview[core][report.pipes.indexOf(pipe)];
        if (events.length || bins.some(Boolean)) add(TRACK, { pipe, core, events, bins });
      }
      if (core < 2) maps.push(...[...lifetimes(launch, ofCore[core])].sort((a, b) => a[0] - b[0]));
    });
    if (maps.length) add(HEADING, { heading: "On-chip memory in use (addresses rise upwards; the colour is the pipe that wrote)" });
    for (const [space, { all }] of maps) add(MEMORY * (["UB", "L1"].includes(launch.memories[space][0]) ? 2 : 1), { memory: launch.memories[space], lives: all });
    this.height = y + 2;
    // Where the instructions end on every track, the tracks go on as mean loads.
    const ends = ofCore.filter(events => events.length).map(events => events.reduce((most, event) => Math.max(most, event.end), 0));
    this.detailed = launch.truncated ? Math.min(this.total, ...ends) : this.total;
    const works = this.events.filter(event => !event.waits);
    this.selected = this.marked = null;
    this.view(0, works.length > 900 ? works[700].end : this.total);
  }

  view(from, to) {
    const span = Math.min(Math.max(to - from, 20), this.total);
    this.from = Math.min(Math.max(from, 0), this.total - span);
    this.to = this.from + span;
    this.draw();
  }

  get scale() { return Math.max(this.canvas.clientWidth - LEFT, 1) / (this.to - this.from); }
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

  // Dims all but the instructions of these sites.
  mark(sites) {
    this.select(this.events.find(event => sites.includes(event.site) && event.end >= this.from)
      ?? this.events.find(event => sites.includes(event.site)) ?? null);
    this.marked = new Set(sites);
    this.draw();
  }

  hit(x, y) {
    const row = this.rows.find(row => row.y <= y && y < row.y + row.height), time = this.timeAt(x), slack = 2 / this.scale;
    if (row?.lives) {
      const address = (row.y + row.height - 2 - y) / (row.height - 4) * row.memory[1], near = row.memory[1] / row.height;
      const life = row.lives.findLast(l => l.from <= time && time <= l.to && l.begin - near <= address && address <= l.end);
      return life && { event: life.event, title: `${life.name} ${row.memory[0]} bytes ${life.begin} to ${life.end}` };
    }
    const after = at => row?.events?.[firstWhere(row.events, event => event.end >= at)];
    const event = [after(time), after(time - slack)].find(event => event && event.start <= time + slack);
    return event && { event, title: `${label(event)}: ${event.end - event.start} cycles` };
  }

  draw() {
    if (!this.launch) return;
    const { canvas, pen } = this, width = canvas.clientWidth, scale = this.scale;
    canvas.style.height = `${this.height}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, this.height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    const x = time => Math.min(Math.max(LEFT + (time - this.from) * scale, LEFT), width);
    this.drawAxis(x, width);
    for (const row of this.rows) {
      pen.font = `${row.heading ? "bold " : ""}11px system-ui, sans-serif`;
      pen.fillStyle = row.heading ? "#1d2433" : "#667085";
      pen.fillText(row.heading ?? row.pipe ?? row.memory[0], row.heading ? 0 : 8, row.y + row.height / 2 + (row.heading ? 2 : 0));
      if (row.events) this.drawTrack(row, x);
      if (row.lives) this.drawMemory(row, x, width);
    }
    this.drawLinks(x);
  }

  drawAxis(x, width) {
    const { pen } = this, clock = this.launch.clock_mhz, rough = 110 / this.scale / clock, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find(times => times * power >= rough);
    pen.font = "11px system-ui, sans-serif";
    for (let tick = Math.ceil(this.from / clock / step); x(tick * step * clock) < width - 1 && tick * step * clock <= this.to; tick++) {
      pen.fillStyle = "#eceff5";
      pen.fillRect(x(tick * step * clock), 4, 1, this.height);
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
    row.bins.forEach((busy, bin) => {
      const [left, right] = [x(Math.max(bin * size, loadsFrom)), x((bin + 1) * size)], filled = Math.min(busy / size, 1) * height;
      if (right > left) pen.fillRect(left, top + height - filled, right - left + 0.5, filled);
    });
    const drawn = [0, 0];
    for (let i = first; i < last && !crowded && row.events[i].start <= this.detailed; i++) {
      const event = row.events[i], left = x(event.start), wide = x(event.end) - left;
      if (left + wide < drawn[event.waits] + 0.4) continue;
      drawn[event.waits] = left + wide;
      pen.globalAlpha = this.marked && !this.marked.has(event.site) ? 0.2 : 1;
      pen.fillStyle = event.waits ? this.hatching : colour;
      pen.fillRect(left, top, wide > 3 ? wide - 0.8 : Math.max(wide, event.waits ? 0 : 0.5), height);
      if (!event.waits) this.caption(label(event), left, top + height / 2, wide, "#fff");
    }
    pen.globalAlpha = 1;
  }

  drawMemory(row, x, width) {
    const { pen } = this, bottom = row.y + row.height - 2, perByte = (row.height - 4) / row.memory[1];
    pen.fillStyle = "#667085";
    pen.font = "9px system-ui, sans-serif";
    pen.fillText(`${row.memory[1] / 1024}K`, 40, row.y + row.height / 2);
    pen.fillStyle = "#f3f5f9";
    pen.fillRect(LEFT, row.y + 2, Math.min(x(this.detailed), width) - LEFT, row.height - 4);
    for (const life of row.lives) {
      if (life.to < this.from || life.from > Math.min(this.to, this.detailed)) continue;
      const left = x(life.from), wide = x(Math.min(life.to, this.detailed)) - left, tall = Math.max((life.end - life.begin) * perByte, 1);
      pen.globalAlpha = life.event === this.selected ? 1 : 0.6;
      pen.fillStyle = COLOURS[life.event.site.pipe];
      pen.fillRect(left, bottom - life.end * perByte, Math.max(wide - 0.8, 0.4), tall > 3 ? tall - 0.7 : tall);
      pen.globalAlpha = 1;
      if (tall >= 7) this.caption(life.name, left, bottom - life.end * perByte + tall / 2, wide, "#1d2433");
    }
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
    const outline = event => pen.strokeRect(x(event.start), rowOf(event).y + 0.5, x(event.end) - x(event.start), TRACK - 2);
    pen.strokeStyle = pen.fillStyle = "#1d2433";
    pen.lineWidth = 1.5;
    outline(selected);
    for (const wait of selected.waits ? [selected] : this.events.filter(event => this.events[event.cause] === selected)) {
      const cause = this.events[wait.cause];
      if (!cause) continue;
      outline(cause);
      outline(wait);
      const [fromX, fromY] = [x(Math.min(cause.end, wait.end)), rowOf(cause).y + TRACK / 2], [toX, toY] = [x(wait.end), rowOf(wait).y + TRACK / 2];
      pen.stroke(new Path2D(`M${fromX} ${fromY} C${fromX + 24} ${fromY} ${toX + 24} ${toY} ${toX + 4} ${toY}`));
      pen.fill(new Path2D(`M${toX} ${toY} l8 -4 v8 z`));
    }
  }
}

function label(event) {
  return event.waits ? `Wait for ${event.site.waits_for ?? "another core"}` : event.site.call;
}
