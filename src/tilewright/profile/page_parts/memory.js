// The memory map: a lane for each version of each tile, with a bar from the start of a write to the end of its last read.

const [LANE, MOST_UNNAMED] = [15, 24];
const size = bytes => (bytes % 1024 ? `${bytes} B` : `${bytes / 1024} KiB`);

// Each stretch of an on-chip memory that an instruction touches.
function* touches(launch, event) {
  const ranges = launch.footprints[event.footprint] ?? [];
  for (let at = 0; at < ranges.length; at += 4) {
    const [space, writes, begin, end] = ranges.slice(at, at + 4);
    if (launch.memories[space]) yield { space, writes, begin, end };
  }
}

// Hand-written code names no tiles, so what its writes cover together stands for one.
function unnamedLanes(launch, events) {
  const writes = [...new Map(events.map(event => [event.footprint, event])).values()]
    .flatMap(event => [...touches(launch, event)].filter(touch => touch.writes)).sort((a, b) => a.begin - b.begin);
  return launch.memories.flatMap((_, space) => {
    const joined = [];
    for (const { begin, end } of writes.filter(write => write.space === space)) {
      const last = joined.at(-1);
      if (last && begin < last.end) last.end = Math.max(last.end, end); else joined.push({ begin, end });
    }
    const each = Math.ceil(joined.length / MOST_UNNAMED);
    return joined.flatMap(({ begin }, at) => (
      at % each ? [] : [{ space, name: "", begin, end: joined[Math.min(at + each, joined.length) - 1].end }]));
  });
}

function tileLanes(launch, events) {
  const tiles = new Set(events.flatMap(event => event.site.tiles));
  return [...tiles].flatMap(tile => {
    const [name, memory, offset, bytes, versions] = launch.tiles[tile], space = launch.memories.findIndex(([each]) => each === memory);
    return Array.from({ length: versions }, (_, version) => ({
      tile, space, name: versions > 1 ? `${name} #${version}` : name,
      begin: offset + version * bytes / versions, end: offset + (version + 1) * bytes / versions,
    }));
  });
}

// A write starts a bar, unless it adds to one that nothing has read yet or it works in place. A bar keeps only the bytes
// that have not been overwritten, and only an instruction that names its tile can read it.
function addLifetimes(launch, events, lanes) {
  const meets = (a, b) => a.begin < b.end && b.begin < a.end;
  const without = (parts, cut) => parts.flatMap(part => (meets(part, cut)
    ? [{ begin: part.begin, end: cut.begin }, { begin: cut.end, end: part.end }].filter(({ begin, end }) => begin < end) : [part]));
  for (const lane of lanes) Object.assign(lane, { lives: [], live: [] });
  for (const event of [...events].sort((a, b) => a.start - b.start)) {
    for (const touch of [...touches(launch, event)].sort((a, b) => a.writes - b.writes)) {
      const met = lanes.filter(lane => lane.space === touch.space && meets(lane, touch));
      const own = met.filter(lane => !lane.name || event.site.tiles.includes(lane.tile));
      if (!touch.writes) {
        for (const life of own.flatMap(lane => lane.live).filter(life => life.parts.some(part => meets(part, touch)))) {
          life.reader = event;
          if (event.end >= life.to) [life.to, life.last] = [event.end, event];
        }
        continue;
      }
      for (const lane of own) {
        let life = lane.live.findLast(life => !life.reader || life.reader === event);
        if (!life) lane.lives.push(life = { from: event.start, to: event.end, event, parts: [] });
        for (const old of lane.live) old.parts = without(old.parts, touch);
        Object.assign(life, { to: Math.max(life.to, event.end), last: event, parts: [...life.parts.slice(-63), touch] });
        lane.live = [...lane.live.filter(old => old !== life && old.parts.length).slice(-63), life];
      }
    }
  }
}

class MemoryMap {
  constructor(canvas, timeline) {
    Object.assign(this, { canvas, timeline, rows: [] });
    timeline.listen(canvas, (x, y) => this.hit(x, y));
  }

  show(launch, report) {
    let y = AXIS;
    const add = (height, row) => { this.rows.push({ ...row, y, height }); y += height; };
    this.rows = [];
    // The second Vector core has a UB of its own, which is left out.
    const events = this.timeline.events.filter(event => !event.waits && event.core < 2);
    const lanes = (launch.tiles.length ? tileLanes : unnamedLanes)(launch, events);
    addLifetimes(launch, events, lanes);
    for (const space of [2, 3, 4, 5, 1]) {
      const [memory, capacity] = launch.memories[space];
      const used = lanes.filter(lane => lane.space === space && lane.lives.length).sort((a, b) => a.begin - b.begin);
      if (used.length) add(HEADING, { heading: `${memory} of ${report.coreNames[memory === "UB" ? 1 : 0]}, ${size(capacity)}` });
      for (const lane of used) add(LANE, { ...lane, memory, label: `${lane.name}${lane.name && ": "}${size(lane.end - lane.begin)} at ${lane.begin}` });
    }
    this.height = y + 2;
    this.draw();
  }

  hit(x, y) {
    const { timeline } = this, row = this.rows.find(row => row.lives && row.y <= y && y < row.y + row.height);
    if (!row) return null;
    const time = timeline.timeAt(x), slack = 2 / timeline.scale, micro = cycles => figure(cycles / timeline.launch.clock_mhz);
    const life = x >= LEFT && row.lives.findLast(life => life.from - slack <= time && time <= life.to + slack);
    const story = life ? `, from ${life.event.site.call} at ${micro(life.from)} µs to ${life.last.site.call} at ${micro(life.to)} µs` : "";
    return { event: life ? life.event : null, title: `${row.label} in ${row.memory}${story}` };
  }

  draw() {
    const { timeline } = this, pen = blank(this.canvas, this.height ?? 0), until = Math.min(timeline.to, timeline.detailed);
    timeline.drawAxis(pen, this.height);
    for (const row of this.rows) {
      drawLabel(pen, row, row.label);
      let drawn = 0;
      for (const life of row.lives ?? []) {
        if (life.to < timeline.from || life.from > until) continue;
        const left = timeline.x(life.from), right = timeline.x(Math.min(life.to, until));
        const lit = timeline.marked ? timeline.marked.has(life.event.site) : life.event === timeline.selected;
        if (right < drawn + 0.4 && !lit) continue;
        drawn = Math.max(drawn, right);
        pen.globalAlpha = lit ? 1 : timeline.marked ? DIMMED : 0.6;
        pen.fillStyle = COLOURS[life.event.site.pipe];
        pen.fillRect(left, row.y + 1, Math.max(right - left - 0.8, 0.5), LANE - 3);
      }
      pen.globalAlpha = 1;
    }
  }
}
