// Everything around the timeline. Text goes into the page through `append` and `textContent` alone.

const report = JSON.parse(document.getElementById("data").textContent);
const byId = id => document.getElementById(id);
const percent = share => `${(share * 100).toFixed(1)}%`;
const figure = value => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 1 });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(svg, tag, attributes, words = "") {
  const made = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = words;
  return made;
}

let launch;
const timeline = new Timeline(byId("timeline"), showSelection, showView);
const memory = new MemoryMap(byId("memory"), timeline);

function showView() {
  const micro = cycles => figure(cycles / launch.clock_mhz), isWhole = timeline.to - timeline.from >= timeline.total * 0.9999;
  const part = isWhole ? "The whole run of" : `Zoomed in on ${micro(timeline.from)} to ${micro(timeline.to)} µs of`;
  byId("view").textContent = `${part} ${micro(timeline.total)} µs. The launch takes ${figure(launch.launch_us)} µs before that, and is left out.`;
  memory.draw();
}

// The selection stays at the foot of the window, with its lines, wherever the listings have scrolled to.
function showSelection(event, cause) {
  const place = ([file, line, text]) => [`${file.split("/").pop()}:${line} `, element("code", { title: text.trim() }, text.trim())];
  const lineOf = site => place(launch.python[site.python] ?? launch.code[site.code]);
  const rows = [];
  if (event) {
    const { site } = event, start = figure(event.start / launch.clock_mhz);
    const lost = site.lost_us ? ` (${percent(site.lost_us / site.busy_us)} goes to ${site.pipe === "vector" ? "bank conflicts" : "short or misaligned rows"})` : "";
    rows.push(element("div", {}, element("b", {}, label(event)), ` on ${site.pipe} of ${report.coreNames[event.core]}, ${figure(event.end - event.start)} cycles from ${start} µs${lost}, at `, ...lineOf(site)));
    if (site.python !== null) rows.push(element("div", { className: "source" }, ...place(launch.code[site.code])));
    if (cause) rows.push(element("div", {}, "It waits for ", element("button", { onclick: () => timeline.select(cause) }, `${cause.site.call} on ${cause.site.pipe}`), " at ", ...lineOf(cause.site)));
  }
  byId("selection").replaceChildren(...(event ? rows : [element("small", {}, "Click an instruction, a wait or a source line.")]));
  for (const listing of ["python", "code"]) {
    const box = byId(listing), row = event && box.children[event.site[listing] ?? -1];
    box.querySelector(".chosen")?.classList.remove("chosen");
    row?.classList.add("chosen");
    if (row) box.scrollTop = row.offsetTop - box.clientHeight / 2;
  }
}

// Beside each line stands the pipe that it keeps busiest, and for what share of the time.
function showListing(listing) {
  const sitesAt = launch[listing].map(() => []), cores = kind => launch.cores.filter(core => core[0] === kind).length;
  for (const site of Object.values(launch.sites)) sitesAt[site[listing]]?.push(site);
  const manyFiles = new Set(launch[listing].map(([file]) => file)).size > 1;
  byId(listing).replaceChildren(...launch[listing].map(([file, line, text], place) => {
    const sites = sitesAt[place], loads = {};
    for (const site of sites) loads[site.pipe] = (loads[site.pipe] ?? 0) + site.busy_us / cores(site.kind) / launch.time_us;
    const [pipe, share] = Object.entries(loads).sort((a, b) => b[1] - a[1])[0] ?? [];
    const load = element("small", { className: "share" }, share ? `${pipe} ${percent(share)}` : "");
    load.style.color = COLOURS[pipe] ?? "";
    const number = element("small", {}, manyFiles ? `${file.split("/").pop()}:${line}` : `${line}`);
    return element("div", sites.length ? { className: "timed", title: file, onclick: () => timeline.mark(sites) } : {}, load, number,
      text.replace(/^ +/, indent => " ".repeat(indent.length / 2)));
  }));
}

function showPipes() {
  const part = (share, colour) => {
    const made = element("i");
    Object.assign(made.style, { width: percent(share), backgroundColor: colour });
    return made;
  };
  byId("pipes").replaceChildren(...Object.entries(launch.shares).flatMap(([kind, pipes]) => {
    const rows = Object.entries(pipes).filter(([, shares]) => shares.some(Boolean)).map(([pipe, [busy, waiting]]) => element(
      "div", { className: "pipe" }, pipe, element("div", { className: "meter" }, part(busy, COLOURS[pipe]), part(waiting, "")),
      element("small", {}, `${percent(busy)} · ${percent(waiting)}`)));
    return rows.length ? [element("small", {}, `Mean of the ${kind} cores`), ...rows] : [];
  }));
}

function showCores() {
  const svg = byId("cores"), longest = launch.time_us - launch.launch_us, wide = Math.min(370 / launch.cores.length, 30);
  svg.replaceChildren();
  launch.cores.forEach(([kind, number, end, computing], place) => {
    const x = 48 + place * wide, fill = COLOURS[kind.toLowerCase()];
    for (const [time, opacity] of [[end, 0.25], [computing, 1]]) {
      const height = 225 * time / longest, bar = shape(svg, "rect", { x, y: 235 - height, width: wide * 0.85, height, fill, opacity });
      shape(bar, "title", {}, `${kind} core ${number}: ends at ${figure(end)} µs, computes for ${figure(computing)} µs`);
    }
    if (!number) shape(svg, "text", { x, y: 250 }, kind);
  });
  for (const share of [0, 0.5, 1]) shape(svg, "text", { x: 44, y: 238 - 225 * share, "text-anchor": "end" }, figure(longest * share));
  shape(svg, "text", { x: 20, y: 252 }, "µs");
}

// Operations a byte against operations a second, both logarithmic, with a roof and a point each for HBM and L2.
function showRoofline() {
  const svg = byId("roofline"), [peak, ...rates] = launch.roofs, { bytes, operations } = launch;
  svg.replaceChildren();
  const speed = operations / launch.time_us * 1e6;
  const levels = [["HBM", bytes.hbm_read + bytes.hbm_written, COLOURS.cube], ["L2", bytes.read + bytes.written, COLOURS.mte2]];
  const intensities = levels.filter(([, moved]) => moved).map(([, moved]) => operations / moved);
  if (!operations || !intensities.length) return shape(svg, "text", { x: 20, y: 40 }, "This launch does no arithmetic on global memory.");
  const across = [...intensities, ...rates.map(rate => peak / rate)].map(Math.log10);
  const [left, right] = [Math.floor(Math.min(...across) - 0.5), Math.ceil(Math.max(...across) + 0.3)];
  const [low, high] = [Math.floor(Math.log10(Math.min(speed / 4, rates[0] * 10 ** left))), Math.log10(peak) + 0.25];
  const x = value => 48 + 360 * (Math.log10(value) - left) / (right - left), y = value => 222 - 200 * (Math.log10(value) - low) / (high - low);
  for (let power = left; power <= right; power++) {
    shape(svg, "path", { d: `M${x(10 ** power)} 22V222`, stroke: "#eceff5" });
    shape(svg, "text", { x: x(10 ** power), y: 236, "text-anchor": power < right ? "middle" : "end" }, `${+(10 ** power).toPrecision(1)}`);
  }
  for (let power = low; power <= high; power++) {
    shape(svg, "path", { d: `M48 ${y(10 ** power)}H408`, stroke: "#eceff5" });
    shape(svg, "text", { x: 44, y: y(10 ** power) + 4, "text-anchor": "end" }, `${+(10 ** (power - 12)).toPrecision(1)}`);
  }
  shape(svg, "text", { x: 228, y: 254, "text-anchor": "middle" }, "Operations for each byte moved");
  shape(svg, "text", { x: 4, y: 12 }, "TFLOPS");
  shape(svg, "text", { x: 404, y: y(peak) - 5, "text-anchor": "end" }, `Reaches ${figure(speed / 1e12)} of ${figure(peak / 1e12)} TFLOPS`);
  levels.forEach(([name, moved, colour], level) => {
    const rate = rates[level];
    shape(svg, "path", { d: `M48 ${y(rate * 10 ** left)}L${x(peak / rate)} ${y(peak)}H408`, stroke: colour, fill: "none", "stroke-width": 1.5 });
    shape(svg, "text", { x: 60 + 130 * level, y: 12, fill: colour }, `— ${name} roof, ${figure(rate / 1e12)} TB/s`);
    if (!moved) return;
    const [cx, cy] = [x(operations / moved), y(speed)], anchor = cx > 350 ? "end" : cx < 100 ? "start" : "middle";
    shape(svg, "circle", { cx, cy, r: 5, fill: colour, stroke: "#fff" });
    shape(svg, "text", { class: "point", x: cx, y: cy + 17 + 13 * level, fill: colour, "text-anchor": anchor },
      `${name}: ${figure(operations / moved)} a byte`);
  });
}

function show(number) {
  launch = report.launches[number];
  byId("launches").selectedIndex = number;
  history.replaceState({ launch: number }, "");
  byId("name").textContent = launch.name;
  byId("facts").textContent = `${launch.chip} · ${launch.blocks} block${launch.blocks === 1 ? "" : "s"} · L2 ${launch.l2}`;
  const blamed = launch.blamed.map(site => launch.sites[site]), point = element("button", { onclick: () => timeline.mark(blamed) }, "Show the line");
  byId("bottleneck").replaceChildren(launch.bottleneck, " ", ...(blamed.length && launch.events.length ? [point] : []));
  const cards = [["Modelled time", `${figure(launch.time_us)} µs`, launch.times > 1 ? `each of ${launch.times} launches` : ""],
    ...launch.headlines.map(([title, share, note]) => [title, percent(share), note])];
  byId("headlines").replaceChildren(...cards.map(([title, value, note]) => element("div", {}, title, element("b", {}, value), element("small", {}, note))));
  byId("python-card").hidden = !launch.python.length;
  for (const id of ["timeline-card", "memory-card", "selection"]) byId(id).hidden = !launch.events.length;
  ["python", "code"].forEach(showListing);
  showPipes();
  showCores();
  showRoofline();
  timeline.show(launch, report);
  memory.show(launch, report);
  byId("cut").textContent = launch.truncated
    ? `Instructions are kept for the first ${figure(timeline.detailed / launch.clock_mhz)} µs. After that, each track shows its pipe's mean load.` : "";
  const waits = timeline.events.filter(event => event.cause >= 0 && ["cube", "vector"].includes(event.site.pipe) && event.end < timeline.to);
  timeline.select(waits.reduce((a, b) => (a && a.end - a.start > b.end - b.start ? a : b), null));
}

byId("launches").append(...report.launches.map(({ name, time_us }, at) => element("option", {}, `${at + 1}. ${name}: ${figure(time_us)} µs`)));
if (report.leftOut) byId("launches").append(element("option", { disabled: true }, `${report.leftOut} shorter launches are left out`));
byId("launches").hidden = report.launches.length < 2;
byId("launches").onchange = event => show(event.target.selectedIndex);
byId("zoom-in").onclick = () => timeline.zoom(0.5);
byId("zoom-out").onclick = () => timeline.zoom(2);
byId("zoom-all").onclick = () => timeline.view(0, timeline.total);
show(report.launches[history.state?.launch] ? history.state.launch : 0);
