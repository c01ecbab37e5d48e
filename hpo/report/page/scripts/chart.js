// What every plot shares: its card, its axes, its marks for trials, and its link to the selection.

const CROWD = 400; // past this many trials, marks shrink and ECharts draws each kind of them in one stroke
const FONT = 12;
const LETTER = 7; // pixels, or a little less
const STAR = "path://M12 1l3.3 7.1 7.7.9-5.7 5.3 1.5 7.7-6.8-3.9-6.8 3.9 1.5-7.7-5.700-5.3 7.7-.9z";
const CROSS = "path://M3 0l5 5 5-5 3 3-5 5 5 5-3 3-5-5-5 5-3-3 5-5-5-5z";
const PLUS = "path://M6 0h4v6h6v4h-6v6h-4v-6h-6v-4h6z";

// By the table's word for a trial. Later ones are drawn over earlier ones, and a mark goes before a state.
const LOOKS = {
  old: { colour: "grey", symbol: PLUS, glyph: "+" },
  stopped: { colour: "grey", isHollow: true, glyph: "○" },
  interrupted: { colour: "amber", symbol: "rect", isHollow: true, glyph: "□" },
  paused: { colour: "blue", isHollow: true, glyph: "○" },
  "over a limit": { colour: "red", symbol: "triangle", isHollow: true, glyph: "△" },
  failed: { colour: "red", symbol: CROSS, glyph: "✕" },
  finished: { colour: "blue", glyph: "●" },
  running: { colour: "green", symbol: "triangle", glyph: "▲", size: 11 },
  "on the front": { colour: "green", symbol: "diamond", glyph: "◆", size: 11 },
  best: { colour: "gold", symbol: STAR, glyph: "★", size: 19 },
};

const lookOf = (trial) =>
  trial.isBest ? "best" : trial.state === "failed" ? "failed" : (trial.marks.find((mark) => LOOKS[mark]) ?? trial.state);

// Where a value lies on an axis from axes.py, or NaN.
function place(axis, value) {
  if (axis.levels) return axis.levels.includes(value) ? axis.levels.indexOf(value) : NaN;
  if (typeof value !== "number") return NaN;
  const clipped = axis.edges ? Math.min(Math.max(value, axis.edges[0]), axis.edges[1]) : value;
  if (axis.logit) return Math.log(value / (1 - value));
  if (!axis.scale) return axis.log ? Math.log10(clipped) : clipped;
  const offset = (clipped - axis.scale.best) / axis.scale.width;
  return axis.scale.stretched ? Math.asinh(offset) : offset;
}

// Trials that share a choice are spread a little, each always by the same amount.
const spread = (axis, trial) => (axis.levels ? 0.36 * (((trial.number * 0.618034) % 1) - 0.5) : 0);
const placeCell = (index, trial, axis = columns[index].axis) => place(axis, trial.cells[index]) + spread(axis, trial);

// A failure is no score, so it gets a lane of its own, beyond the poor end of the axis.
function withFailures(axis) {
  if (!axis.sign || !shown.some((trial) => trial.state === "failed")) return axis;
  const [end, outwards] = [axis.sign > 0 ? "low" : "high", -axis.sign * 0.12 * (axis.high - axis.low)];
  const lane = [axis[end], axis[end] + outwards];
  const failed = axis[end] + outwards / 2;
  return { ...axis, [end]: lane[1], lane, failed, ticks: [...axis.ticks, [failed, "failed"]] };
}

function axisOption(axis, side, room) {
  const labels = new Map(axis.ticks);
  const customValues = [...labels.keys()].sort((a, b) => a - b);
  const note = axis.scale?.stretched ? " (stretched scale)" : "";
  const name = brief(axis.name, (side === "x" ? room - 90 : 245) / LETTER - note.length) + note;
  const width = !axis.levels ? undefined : side === "x" ? Math.max((room - 90) / labels.size - 6, 40) : 90;
  const nearest = (at) => customValues.reduce((a, b) => (Math.abs(b - at) < Math.abs(a - at) ? b : a));
  return {
    type: "value",
    min: axis.low,
    max: axis.high,
    name,
    nameLocation: "middle",
    nameGap: 26,
    nameTextStyle: { color: colours.quiet, fontSize: FONT },
    axisLine: { show: side === "x", onZero: false, lineStyle: { color: colours.rule } },
    axisTick: { show: false, customValues },
    axisLabel: {
      ...{ customValues, width, overflow: "truncate", hideOverlap: true, color: colours.quiet, fontSize: FONT },
      formatter: (at) => brief(labels.get(nearest(at)), width ? width / LETTER : Infinity),
    },
    splitLine: { show: false },
  };
}

const tip = (title, pairs) =>
  el("div", { class: "tip" }, el("p", {}, title), pairs.map(([a, b]) => el("p", {}, el("span", {}, a), el("b", {}, b))));

function trialTip(trial, also = [], extra = []) {
  const indices = [...new Set([...columnsOf("goal"), ...also, ...foremost().slice(0, 5)])];
  if (parts.curves) indices.push(columnNamed("epochs"));
  const known = [...new Set(indices)].filter((index) => trial.cells[index] !== null);
  const title = [el("strong", {}, `Trial ${trial.number}`), el("span", {}, badges(trial))];
  return tip(title, [...extra, ...known.map((index) => [brief(columns[index].name, 44), brief(short(trial.cells[index]), 44)])]);
}

// One plot's layers, gathered in the order in which they are drawn.
class Drawing {
  constructor(width, x, y) {
    Object.assign(this, { width, x, y, series: [], legend: new Map(), points: [], option: {} });
    this.isDimmed = reader.selected.size > 0;
    if (!x) return;
    const grid = { left: 6, right: 12, top: 10, bottom: 4, outerBoundsMode: "same", outerBoundsContain: "all" };
    this.option = { grid: [grid], xAxis: [axisOption(x, "x", width)], yAxis: [axisOption(y, "y", width)] };
    const across = y.levels ? [] : y.ticks.filter(([at]) => at !== y.failed).map(([at]) => [[x.low, at], [x.high, at]]);
    const up = x.levels ? [] : x.ticks.map(([at]) => [[at, y.low], [at, y.high]]);
    this.strokes("grid", [...across, ...up], { color: colours.grid });
    if (y.lane) this.areas("lane", [this.box([x.low, x.high], y.lane)], colours.red, 0.07);
  }

  // `about` may give each datum's trial, and its tooltip. A layer with neither ignores the pointer.
  add(series, about = {}) {
    const layer = { zlevel: 0, z: this.series.length + 2 };
    this.series.push({ option: { ...layer, silent: !about.trials && !about.tip, progressive: 0, ...series }, ...about });
  }

  // The selection has no key, since a longer legend could move the plot from under the pointer.
  key(name, glyph, colour) {
    if (name === "selected") return;
    this.legend.set(name, el("span", {}, el("i", { style: `color: ${colour}` }, glyph), name));
  }

  box([left, right], [bottom, top]) {
    return [[left, bottom], [right, bottom], [right, top], [left, top]];
  }

  areas(name, polygons, fill, opacity, more = {}) {
    const renderItem = ({ dataIndex }, api) => ({
      type: "polygon",
      shape: { points: polygons[dataIndex].map((point) => api.coord(point)) },
      style: Array.isArray(fill) ? { fill: fill[dataIndex], stroke: fill[dataIndex] } : { fill, opacity },
    });
    this.add({ type: "custom", name, renderItem, data: polygons.map(([corner]) => corner), clip: true, ...more });
  }

  strokes(name, lines, style, about) {
    const look = { polyline: true, large: lines.length > CROWD, largeThreshold: CROWD };
    const emphasis = { lineStyle: { color: colours.ink, opacity: 1, width: Math.max(style.width ?? 1, 2) } };
    const series = { type: "lines", name, coordinateSystem: "cartesian2d", lineStyle: { opacity: 1, ...style } };
    if (lines.length) this.add({ ...series, ...look, emphasis, data: lines.map((coords) => ({ coords })) }, about);
  }

  line(name, data, colour, more = {}) {
    const lineStyle = { color: colour, width: 2 };
    this.add({ type: "line", name, data, showSymbol: false, lineStyle, emphasis: { disabled: true }, ...more });
  }

  // Each kind of trial that is shown, with its look: the selected ones last, and again, in their own colour.
  *kinds(members) {
    const groups = Map.groupBy(members, lookOf);
    for (const [name, look] of Object.entries(LOOKS)) {
      if (!groups.has(name)) continue;
      this.key(name, look.glyph, colours[look.colour]);
      yield [name, groups.get(name), look];
    }
    const marked = members.filter(isMarked);
    if (marked.length) yield ["selected", marked, { colour: "pink" }];
  }

  // A mark for each trial that `at` gives a place.
  dots(members, at, describe = trialTip) {
    const places = new Map(members.map((trial) => [trial, at(trial)]).filter(([, p]) => p?.every(Number.isFinite)));
    const isCrowd = places.size > CROWD;
    this.points.push(...places);
    for (const [name, group, look] of this.kinds([...places.keys()])) {
      const [colour, isMany] = [colours[look.colour], isCrowd && group.length > 50];
      let size = isMany ? 4 : (look.size ?? 8);
      let itemStyle = { color: colour, opacity: (isMany ? 0.6 : 0.9) * (this.isDimmed ? 0.6 : 1) };
      if (look.isHollow && !isMany) itemStyle = { ...itemStyle, color: colours.card, borderColor: colour, borderWidth: 1.3 };
      if (name === "best") itemStyle = { color: colour, opacity: 1, borderColor: colours.ink, borderWidth: 1 };
      if (name === "selected") {
        const ring = { color: echarts.color.modifyAlpha(colour, 0.25), borderColor: colour, borderWidth: 2 };
        [size, itemStyle] = [isMany ? 4.5 : 14, { opacity: 1, ...(isMany ? { color: colour } : ring) }];
      }
      const data = group.map((trial) => places.get(trial));
      const series = { type: "scatter", name, symbol: (!isMany && look.symbol) || "circle", symbolSize: size, itemStyle, data };
      this.add({ ...series, large: isMany, largeThreshold: 1 }, { trials: group, tip: (i) => describe(group[i]) });
    }
  }

  // The style of a line that stands for a trial. The lines of one stroke don't darken where they cross.
  thread(name, look, total, isOneStroke = false) {
    const color = colours[look.colour];
    if (name === "best") return { color, width: 3, opacity: 1 };
    const opacity = Math.min(Math.max(6 / Math.sqrt(total), 0.12), name === "selected" ? 1 : 0.65);
    if (name === "selected") return { color, width: total > 50 ? 1 : 2.5, opacity: Math.max(opacity, 0.4) };
    return { color, width: 1.2, opacity: (isOneStroke ? 0.35 : opacity) * (this.isDimmed ? 0.35 : 1) };
  }
}

const plots = new Map();
const hasMouse = matchMedia("(pointer: fine)").matches; // a finger must still be able to scroll the page
let isPointerDown = false;

const plotOf = (card) => plots.get(card.dataset.plot);
const viewport = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (plotOf(target)) plotOf(target).isVisible = isIntersecting;
  drawSoon();
}, { rootMargin: "100px" });
const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) if (plotOf(target)) plotOf(target).isStale = true;
  drawSoon();
});

class Plot {
  constructor(id) {
    [this.head, this.legend, this.caption] = [el("header"), el("div", { class: "legend" }), el("figcaption")];
    this.canvas = el("div", { class: "chart", role: "img" });
    this.frame = el("div", { class: "frame", "data-plot": id }, this.canvas);
    this.card = el("figure", { class: "card", id: `plot-${id}` }, this.head, this.legend, this.frame, this.caption);
    viewport.observe(this.frame);
    sizes.observe(this.frame);
  }

  update(spec) {
    Object.assign(this, { spec, isStale: true });
    fill(this.head, el("h3", {}, spec.title), spec.menus && el("span", {}, spec.menus));
    fill(this.caption, spec.caption);
    this.card.classList.toggle("wide", Boolean(spec.isWide));
    this.canvas.setAttribute("aria-label", spec.title);
    [this.frame.style.minHeight, this.canvas.style.minWidth] = [spec.height ?? "", spec.minWidth ?? ""];
  }

  draw() {
    this.isStale = false;
    const [width, height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    if (!width) return;
    this.chart ??= this.start();
    if (width !== this.chart.getWidth() || height !== this.chart.getHeight()) this.chart.resize();
    const drawing = (this.drawing = this.spec.draw(width, this));
    const canBrush = hasMouse && drawing.points.length > 0;
    const brushStyle = { color: echarts.color.modifyAlpha(colours.pink, 0.1), borderColor: colours.pink };
    const option = {
      animation: false,
      textStyle: { fontFamily: "system-ui, sans-serif", fontSize: FONT },
      tooltip: {
        ...{ confine: true, transitionDuration: 0, backgroundColor: colours.card, borderColor: colours.rule },
        textStyle: { color: colours.ink },
        formatter: ({ seriesIndex, dataIndex }) => this.drawing.series[seriesIndex]?.tip?.(dataIndex) ?? "",
      },
      ...(canBrush && { toolbox: { show: false }, brush: { xAxisIndex: 0, yAxisIndex: 0, seriesIndex: [], brushStyle } }),
      ...drawing.option,
      series: drawing.series.map((series) => series.option),
    };
    this.chart.setOption(option, { notMerge: true });
    if (canBrush) this.chart.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption: { brushType: "rect" } });
    fill(this.legend, [...drawing.legend.values()]);
    drawing.whenDrawn?.(this.chart);
  }

  start() {
    const chart = echarts.init(this.canvas);
    chart.on("click", ({ seriesIndex, dataIndex, event }) => {
      const trial = this.drawing.series[seriesIndex]?.trials?.[dataIndex];
      const { shiftKey, ctrlKey, metaKey } = event.event;
      if (trial) pick(trial.number, !(shiftKey || ctrlKey || metaKey));
    });
    chart.on("brushEnd", ({ areas }) => {
      const range = areas[0]?.coordRange;
      const isInside = ([, point]) => range.every(([low, high], i) => low <= point[i] && point[i] <= high);
      if (range) select(this.drawing.points.filter(isInside).map(([trial]) => trial.number));
    });
    for (const [event, listener] of Object.entries(this.spec.on ?? {})) chart.on(event, (what) => listener(what, this));
    return chart;
  }

  remove() {
    viewport.unobserve(this.frame);
    sizes.unobserve(this.frame);
    this.chart?.dispose();
    this.card.remove();
  }
}

// `specs` maps a section's name to the plots that it should now hold.
function updatePlots(specs) {
  const wanted = new Set(Object.values(specs).flat().map((spec) => spec.id));
  for (const [id, plot] of plots) if (!wanted.has(id) && plots.delete(id)) plot.remove();
  for (const [section, members] of Object.entries(specs)) {
    const holder = document.querySelector(`[data-plots="${section}"]`);
    members.forEach((spec, index) => {
      if (!plots.has(spec.id)) plots.set(spec.id, new Plot(spec.id));
      const plot = plots.get(spec.id);
      plot.update(spec);
      if (holder.children[index] !== plot.card) holder.insertBefore(plot.card, holder.children[index] ?? null);
    });
  }
  drawSoon();
}

// One plot at a time, so that the page keeps answering: those in view first, and after a pause the others.
// With a crowd of trials, the others wait until they come into view.
let drawTimer;

function drawSoon() {
  clearTimeout(drawTimer);
  const stale = [...plots.values()].filter((plot) => plot.isStale);
  const visible = stale.find((plot) => plot.isVisible);
  const next = visible ?? (trials.length <= CROWD && stale[0]);
  document.body.setAttribute("aria-busy", Boolean(next));
  if (!next || isPointerDown) return;
  drawTimer = setTimeout(() => {
    try {
      next.draw();
    } finally {
      drawSoon();
    }
  }, visible ? 0 : 20);
}
