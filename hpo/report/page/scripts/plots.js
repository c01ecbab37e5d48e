// Each plot: a title, how to read it, and a function that lays its values out for ECharts.

const MAX_BARS = 20;
const MAX_PARALLEL = 10; // parameters

function menu(label, name, options, chosen) {
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return el("label", {}, label, el("select", { "data-choice": name }, items));
}

const cost = () => reader.choices.cost ?? "epochs";
const costMenu = () => menu("against", "cost", Object.entries(parts.progress).map(([key, p]) => [key, p.noun]), cost());
const placeScore = (axis, trial) => (trial.state === "failed" ? axis.failed : place(axis, trial.cells[SCORE]));
const placeLine = (x, y, points) => points.map(([a, b]) => [place(x, a), place(y, b)]);

function progressPlot() {
  const draw = (width) => {
    const { axis, best } = parts.progress[cost()];
    const drawing = new Drawing(width, axis, withFailures(columns[SCORE].axis));
    drawing.line("best so far", placeLine(axis, drawing.y, best.line), colours.blue, { step: "end" });
    drawing.key("best so far", "━", colours.blue);
    const describe = (trial) => trialTip(trial, [], [[axis.name, short(trial.spent[cost()])]]);
    drawing.dots(shown, (trial) => [trial.spent[cost()], placeScore(drawing.y, trial)], describe);
    return drawing;
  };
  const caption = "Each trial's last score, against all that the search had spent by then.";
  return columns[SCORE].axis && { id: "progress", title: "Progress", caption, menus: costMenu(), draw };
}

function growthPlot() {
  const { axis, growth, volume } = parts.progress[cost()];
  const draw = (width) => {
    const drawing = new Drawing(width, axis, volume);
    const places = new Map(growth.trials.map((number, i) => [number, growth.line[i]]));
    drawing.line("volume", growth.line, colours.green, { step: "end" });
    const describe = (trial) => trialTip(trial, [], [[volume.name, short(places.get(trial.number)[1])]]);
    drawing.dots(shown, (trial) => places.get(trial.number), describe);
    return drawing;
  };
  const caption = "The volume behind the front (its hypervolume), and each trial that added to it.";
  return growth?.trials.length > 0 && { id: "growth", title: "Growth of the front", caption, menus: costMenu(), draw };
}

function tradeoffPlot({ x, y, front }) {
  const at = (trial) => [placeCell(x.column, trial, x.axis), placeCell(y.column, trial, y.axis)];
  const draw = (width) => {
    const drawing = new Drawing(width, x.axis, y.axis);
    const limits = [
      ...x.limits.map((bound) => [y.axis.low, y.axis.high].map((end) => [place(x.axis, bound), end])),
      ...y.limits.map((bound) => [x.axis.low, x.axis.high].map((end) => [end, place(y.axis, bound)])),
    ];
    drawing.strokes("limit", limits, { color: colours.red, type: "dashed", width: 1.3 });
    if (limits.length) drawing.key("limit", "╌", colours.red);
    drawing.line("front", front.map((number) => at(trials[number])), colours.green, { step: "start" });
    drawing.dots(shown.filter((trial) => trial.state === "finished"), at);
    return drawing;
  };
  const caption = `Finished trials. Better is ${y.axis.sign > 0 ? "up" : "down"} and to the ${x.axis.sign > 0 ? "right" : "left"}.`;
  return { id: `tradeoff-${y.column}-${x.column}`, title: `${brief(y.axis.name)} against ${brief(x.axis.name)}`, caption, draw };
}

function curvesPlot() {
  const draw = (width) => {
    const { x, y } = parts.curves;
    const drawing = new Drawing(width, x, y);
    for (const [name, group, look] of drawing.kinds(shown.filter((trial) => trial.curve.length > 1))) {
      const about = { trials: group, tip: (i) => trialTip(group[i]) };
      const lines = group.map((trial) => placeLine(x, y, trial.curve));
      const style = drawing.thread(name, look, name === "selected" ? group.length : shown.length, group.length > CROWD);
      drawing.strokes(`${name} curves`, lines, style, about);
    }
    const promoted = shown.length > CROWD ? [] : shown.flatMap((trial) => placeLine(x, y, trial.promotions));
    const arrow = { symbol: "triangle", symbolRotate: -90, symbolSize: 7, itemStyle: { color: colours.green } };
    drawing.add({ type: "scatter", name: "promoted", data: promoted, ...arrow });
    drawing.dots(shown, (trial) => placeLine(x, y, trial.curve.slice(-1))[0]);
    if (promoted.length) drawing.key("promoted", "▸", colours.green);
    return drawing;
  };
  const caption = "Every trial's scores, epoch by epoch, to where it ended.";
  return parts.curves && { id: "curves", title: "Learning curves", caption, draw };
}

function timelinePlot() {
  const { lanes, bars, total } = parts.timeline;
  const thickness = lanes.levels.length > 12 ? 8 : 18;
  const draw = (width, plot) => {
    const seconds = { name: "seconds of the search", low: 0, high: total || 1, ticks: [], levels: [] };
    const drawing = new Drawing(width, seconds, lanes);
    const [[x], [y], [grid]] = [drawing.option.xAxis, drawing.option.yAxis, drawing.option.grid];
    x.axisTick = { show: false };
    x.axisLabel = { color: colours.quiet, hideOverlap: true, showMaxLabel: false, formatter: short };
    [y.inverse, y.axisLabel.width, grid.bottom] = [true, width / 4, 34];
    const [startValue, endValue] = plot.zoom ?? [0, seconds.high];
    const look = { borderColor: colours.rule, fillerColor: echarts.color.modifyAlpha(colours.blue, 0.12), moveHandleSize: 0 };
    const slider = { type: "slider", height: 16, bottom: 6, filterMode: "none", showDetail: false, brushSelect: false };
    drawing.option.dataZoom = [{ ...slider, ...look, showDataShadow: false, startValue, endValue }];
    const byTrial = Map.groupBy(bars, (bar) => bar[3]);
    const pixel = (endValue - startValue) / width;
    const ends = ([lane, start, end]) => [[start, lane], [Math.max(end - pixel, start + pixel), lane]];
    for (const [name, group, { colour }] of drawing.kinds(shown)) {
      const own = group.flatMap((trial) => byTrial.get(trial.number) ?? []);
      const describe = ([, start, end, number, isRepeat]) =>
        trialTip(trials[number], [], [[isRepeat ? "a repeat ran" : "ran", `${short(start)} to ${short(end)} s`]]);
      const opacity = drawing.isDimmed && name !== "selected" ? 0.3 : name === "old" ? 0.35 : 0.85;
      const about = { trials: own.map((bar) => trials[bar[3]]), tip: (i) => describe(own[i]) };
      drawing.strokes(name, own.map(ends), { color: colours[colour], width: thickness, opacity }, about);
      drawing.key(name, "■", echarts.color.modifyAlpha(colours[colour], name === "old" ? 0.35 : 1));
    }
    return drawing;
  };
  // A zoom is kept in seconds, so that it stays put while the search goes on.
  const datazoom = ({ start, end }, plot) => {
    plot.zoom = end - start < 100 ? [start, end].map((percent) => (percent * plot.drawing.x.high) / 100) : null;
    plot.isStale = true;
  };
  const caption = "What each worker trained, and when. Time between calls is left out. The slider zooms in.";
  const height = `${Math.min(100 + lanes.levels.length * (thickness + 10), 640)}px`;
  return bars.length > 0 && { id: "timeline", title: "Timeline", caption, isWide: true, height, draw, on: { datazoom } };
}

function parallelPlot() {
  const indices = [...foremost().slice(0, MAX_PARALLEL), ...columnsOf("goal").filter((index) => columns[index].axis)];
  const draw = (width, plot) => {
    const drawing = new Drawing(width);
    const room = (width - 110) / (indices.length - 1);
    // A parameter that doesn't apply to a trial has a place of its own, below its axis.
    const axes = indices.map((index) => {
      const axis = index === SCORE ? withFailures(columns[index].axis) : columns[index].axis;
      if (axis.failed !== undefined || shown.every((trial) => trial.cells[index] !== null)) return axis;
      const failed = axis.low - 0.08 * (axis.high - axis.low);
      return { ...axis, low: failed, failed, ticks: [[failed, "–"], ...axis.ticks] };
    });
    const at = (trial) => indices.map((index, i) => {
      const value = placeCell(index, trial, axes[i]);
      return Number.isFinite(value) ? value : (axes[i].failed ?? axes[i].low);
    });
    drawing.option.parallel = { left: 55, right: 65, top: 32, bottom: 12 };
    drawing.option.parallelAxis = axes.map((axis, dim) => {
      const option = axisOption(axis, "y", width);
      const name = brief(axis.name, Math.min(room, dim % (axes.length - 1) ? 220 : 90) / LETTER);
      const halo = { width: Math.min(room - 14, 120), textBorderColor: colours.card, textBorderWidth: 3, color: colours.ink };
      return {
        ...option,
        ...{ dim, id: String(dim), z: 50, realtime: false, name, nameLocation: "end", nameGap: 14 },
        nameTextStyle: { color: colours.ink, fontSize: FONT, fontWeight: 600 },
        axisLine: { show: true, lineStyle: { color: colours.grey } },
        axisLabel: { ...option.axisLabel, ...halo, ...(dim === axes.length - 1 && { width: 56 }) },
        areaSelectStyle: { color: colours.pink, borderColor: colours.pink, opacity: 0.25, width: 16 },
      };
    });
    // Thousands of lines are one smear, and slow to draw: each kind keeps an even sample.
    let drawn = 0;
    for (const [name, all, look] of drawing.kinds(shown)) {
      const group = all.filter((_, i) => i % Math.ceil(all.length / CROWD) === 0);
      const lineStyle = drawing.thread(name, look, 3 * group.length);
      const opacities = { activeOpacity: lineStyle.opacity, inactiveOpacity: lineStyle.opacity };
      const emphasis = { lineStyle: { color: colours.ink, width: 2.5, opacity: 1 } };
      const series = { type: "parallel", name, data: group.map(at), lineStyle, emphasis, ...opacities };
      drawing.add(series, { trials: group, tip: (i) => trialTip(group[i]) });
      drawing.key(name, "━", lineStyle.color);
      if (name !== "selected") drawn += group.length;
    }
    if (drawn < shown.length) drawing.key(`an even sample of ${grouped(drawn)} is drawn; a drag selects among all`, "", "");
    drawing.within = (ranges) => shown.filter((trial) => {
      const places = at(trial);
      return ranges.every(([dim, spans]) => spans.some(([low, high]) => low <= places[dim] && places[dim] <= high));
    });
    // The ranges stay on their axes for as long as the selection is the one that they made.
    if (plot.selection !== reader.selected) plot.ranges = new Map();
    drawing.whenDrawn = (chart) => {
      for (const [parallelAxisId, intervals] of plot.ranges) {
        chart.dispatchAction({ type: "axisAreaSelect", parallelAxisId, intervals }, { silent: true });
      }
    };
    return drawing;
  };
  const axisareaselected = ({ parallelAxisId, intervals }, plot) => {
    plot.ranges.set(parallelAxisId, intervals);
    const ranges = [...plot.ranges].filter(([, spans]) => spans.length);
    select(ranges.length ? plot.drawing.within(ranges).map((trial) => trial.number) : []);
    plot.selection = reader.selected;
  };
  const some = foremost().length > MAX_PARALLEL ? `, over the ${MAX_PARALLEL} parameters that matter most` : "";
  const caption = `A line for each trial${some}. Drag along an axis to select a range.`;
  const size = { isWide: true, height: "22rem", minWidth: `${indices.length * 92}px` };
  const spec = { id: "parallel", title: "Parallel coordinates", caption, draw, on: { axisareaselected }, ...size };
  return indices.length > 1 && trials.length > 0 && spec;
}

function scatterPlot() {
  const options = columns.filter((column) => column.axis).map(({ name }) => [name, name]);
  const chosen = (name, usual) => (columns[columnNamed(reader.choices[name])]?.axis ? columnNamed(reader.choices[name]) : usual);
  const [x, y] = [chosen("x", columnNamed("seconds")), chosen("y", SCORE)];
  const draw = (width) => {
    const drawing = new Drawing(width, columns[x].axis, y === SCORE ? withFailures(columns[y].axis) : columns[y].axis);
    const at = (trial) => [placeCell(x, trial), y === SCORE ? placeScore(drawing.y, trial) : placeCell(y, trial)];
    drawing.dots(shown, at, (trial) => trialTip(trial, [x, y]));
    return drawing;
  };
  const menus = [menu("y", "y", options, columns[y].name), menu("x", "x", options, columns[x].name)];
  const caption = "Any column of the table against any other.";
  return columns[SCORE].axis && { id: "scatter", title: "Any two columns", caption, menus, draw };
}

function importancePlot() {
  const shares = parts.model.importance.slice(0, MAX_BARS);
  const percent = (share) => `${Math.round(100 * share)}%`;
  const draw = (width) => {
    const drawing = new Drawing(width);
    const names = shares.map(([column]) => columns[column].name);
    const axisLabel = { color: colours.ink, interval: 0, formatter: (name) => brief(name, width / 2.5 / LETTER) };
    drawing.option = {
      grid: { left: 4, right: 44, top: 0, bottom: 0, outerBoundsMode: "same" },
      xAxis: { type: "value", show: false, max: "dataMax" },
      yAxis: { type: "category", data: names, inverse: true, axisLabel, axisLine: { show: false }, axisTick: { show: false } },
    };
    const label = { show: true, position: "right", color: colours.quiet, formatter: ({ value }) => percent(value) };
    const look = { label, barMaxWidth: 22, itemStyle: { color: colours.blue, borderRadius: 3 } };
    const data = shares.map(([, share]) => share);
    drawing.add({ type: "bar", name: "importance", data, ...look }, { tip: (i) => tip("Importance", [[names[i], percent(data[i])]]) });
    return drawing;
  };
  const caption = "Each parameter's share of the effect on the score, alone and together with others.";
  return shares.length > 1 && { id: "importance", title: "Importance", caption, draw };
}

// Where each cell of a grid begins and ends: halfway to its neighbours.
function cellEdges(axis, values) {
  const places = values.map((value) => place(axis, value));
  if (axis.levels) return places.map((at) => [at - 0.5, at + 0.5]);
  const between = (a, b, end) => (a === undefined || b === undefined ? end : (a + b) / 2);
  return places.map((at, i) => [between(places[i - 1], at, axis.low), between(at, places[i + 1], axis.high)]);
}

function contourPlot() {
  const { contour } = parts.model;
  if (!contour || !columns[SCORE].axis) return null;
  const draw = (width) => {
    const [x, y, score] = [contour.x.column, contour.y.column, SCORE].map((index) => columns[index].axis);
    const drawing = new Drawing(width, x, y);
    const [across, up] = [cellEdges(x, contour.x.values), cellEdges(y, contour.y.values)];
    const cells = contour.scores.flatMap((row, j) => row.map((value, i) => ({ value, box: drawing.box(across[i], up[j]) })));
    const known = cells.filter(({ value }) => value !== null).sort((a, b) => score.sign * (a.value - b.value));
    if (known.length) {
      const [poor, good] = [known[0].value, known.at(-1).value];
      const merit = (value) => (place(score, value) - place(score, poor)) / (place(score, good) - place(score, poor) || 1);
      const shades = known.map(({ value }) => echarts.color.lerp(merit(value), [colours.poor, colours.good]));
      drawing.areas("expected", known.map(({ box }) => box), shades);
      drawing.legend.set("ramp", el("span", {}, short(poor), el("span", { class: "ramp" }), short(good)));
    }
    const sides = [contour.x.column, contour.y.column];
    drawing.dots(shown, (trial) => sides.map((index) => placeCell(index, trial)), (trial) => trialTip(trial, sides));
    return drawing;
  };
  const caption = "The two parameters that matter most, with any others at their best. Deeper blue is better.";
  return { id: "contour", title: "Expected score", caption, draw };
}

function slicePlot(slice) {
  const column = columns[slice.column];
  const draw = (width) => {
    const drawing = new Drawing(width, column.axis, withFailures(columns[SCORE].axis));
    if (slice.values) drawBelief(drawing, slice);
    const at = (trial) => [placeCell(slice.column, trial), placeScore(drawing.y, trial)];
    drawing.dots(shown, at, (trial) => trialTip(trial, [slice.column]));
    return drawing;
  };
  const caption = !slice.values && "The model has nothing to say of this parameter yet.";
  const title = `${brief(columns[SCORE].name)} along ${brief(column.name, 44)}`;
  return column.axis && columns[SCORE].axis && { id: `slice-${slice.column}`, title, caption, draw };
}

function drawBelief(drawing, slice) {
  const { x, y } = drawing;
  const [places, cells] = [slice.values.map((value) => place(x, value)), cellEdges(x, slice.values)];
  const trace = (values) => places.map((at, i) => [at, place(y, values[i])]);
  const [line, low, high] = [slice.line, slice.low, slice.high].map(trace);
  const narrow = (at) => [at - 0.3, at + 0.3];
  const risky = cells.filter((_, i) => slice.risky[i]).reduce((spans, [start, end]) => {
    return spans.at(-1)?.[1] === start ? [...spans.slice(0, -1), [spans.at(-1)[0], end]] : [...spans, [start, end]];
  }, []);
  drawing.areas("risk", risky.map((span) => drawing.box(span, [y.low, y.high])), colours.red, 0.08);
  if (x.levels) {
    drawing.areas("band", places.map((at, i) => drawing.box(narrow(at), [low[i][1], high[i][1]])), colours.blue, 0.14);
    const steps = line.filter(([, level]) => Number.isFinite(level)).map(([at, level]) => narrow(at).map((end) => [end, level]));
    drawing.strokes("expected", steps, { color: colours.blue, width: 2 });
  } else {
    drawing.areas("band", [[...low, ...high.toReversed()]], colours.blue, 0.14);
    drawing.line("expected", line, colours.blue);
  }
  drawing.key("expected", "━", colours.blue);
  drawing.key("90% band", "■", echarts.color.modifyAlpha(colours.blue, 0.25));
  if (risky.length) drawing.key("may fail or collapse", "■", echarts.color.modifyAlpha(colours.red, 0.2));

  const belief = (title, value, interval) =>
    tip(el("strong", {}, title), [["expected", short(value)], ["90% interval", interval.map(short).join(" to ")]]);
  const readOut = (i) => belief(`${x.name} = ${short(slice.values[i])}`, slice.line[i], [slice.low[i], slice.high[i]]);
  const unseen = { type: "scatter", name: "read-out", data: line, symbolSize: 9, cursor: "default" };
  drawing.add({ ...unseen, itemStyle: { color: "transparent" }, emphasis: { itemStyle: { color: colours.blue } } }, { tip: readOut });

  const { best } = parts;
  if (best?.interval && (trials[best.number]?.cells[slice.column] ?? null) !== null) {
    const data = [[place(x, trials[best.number].cells[slice.column]), place(y, best.prediction)]];
    const dash = { symbol: "rect", symbolSize: [36, 3], itemStyle: { color: colours.amber, opacity: 1 }, cursor: "default" };
    const about = { tip: () => belief(`Trial ${best.number}, with luck taken out`, best.prediction, best.interval) };
    drawing.add({ type: "scatter", name: "expected of the best", data, ...dash }, about);
    drawing.key(`expected of the best: ${short(best.prediction)}`, "━", colours.amber);
  }
  drawImprovement(drawing, slice, places, narrow);
}

// A strip beneath the plot, which takes over its horizontal axis.
function drawImprovement(drawing, slice, places, narrow) {
  const { grid, xAxis, yAxis } = drawing.option;
  const sides = { left: 72, right: 18, outerBoundsMode: "none" };
  grid.splice(0, 1, { ...sides, top: 10, bottom: 82 }, { ...sides, height: 30, bottom: 44 });
  xAxis.push({ ...xAxis[0], gridIndex: 1 });
  xAxis[0] = { ...xAxis[0], show: false };
  yAxis[0].nameGap = 56;
  const most = Math.max(...slice.improvement);
  yAxis.push({ type: "value", gridIndex: 1, min: 0, max: most || 1, show: false });
  const gains = places.map((at, i) => [at, slice.improvement[i]]);
  const outline = [[[places[0], 0], ...gains, [places.at(-1), 0]]];
  const shapes = drawing.x.levels ? gains.map(([at, gain]) => drawing.box(narrow(at), [0, gain])) : outline;
  drawing.areas("expected improvement", shapes, colours.green, 0.4, { xAxisIndex: 1, yAxisIndex: 1 });
  drawing.key(`expected improvement, up to ${short(Number(most.toPrecision(2)))}`, "■", echarts.color.modifyAlpha(colours.green, 0.5));
}

function checkPlot() {
  const draw = (width) => {
    const { axis } = columns[SCORE];
    const drawing = new Drawing(width, ...["observed", "predicted"].map((side) => ({ ...axis, name: `${side} ${axis.name}` })));
    const checks = new Map(parts.model.check.map((row) => [row[4], row.slice(0, 4)]));
    const members = shown.filter((trial) => checks.has(trial.number));
    const at = (trial) => checks.get(trial.number).map((value) => place(axis, value));
    const intervals = members.map(at).map(([observed, , low, high]) => [[observed, low], [observed, high]]);
    drawing.strokes("perfect", [[[axis.low, axis.low], [axis.high, axis.high]]], { color: colours.grey, type: "dashed" });
    drawing.strokes("90% interval", intervals, { color: colours.blue, opacity: 0.3 });
    drawing.key("90% interval", "│", colours.blue);
    const describe = (trial) => trialTip(trial, [], [["predicted", short(checks.get(trial.number)[1])]]);
    drawing.dots(members, (trial) => at(trial).slice(0, 2), describe);
    return drawing;
  };
  const caption = "The nearer the diagonal, the more the model can be trusted.";
  const spec = { id: "check", title: "Each score, predicted without it", caption, draw };
  return parts.model.check?.length > 0 && columns[SCORE].axis && spec;
}

// A few trials' curves, each in its own colour, over the best trial's.
function fewCurvesPlot(id, title, members, backdrop = []) {
  const draw = (width) => {
    const { x, y } = parts.curves;
    const drawing = new Drawing(width, x, y);
    for (const trial of [...backdrop, ...members]) {
      const colour = members.includes(trial) ? tellApart(members.indexOf(trial)) : colours.gold;
      const name = `trial ${trial.number}${trial.isBest ? " (best)" : ""}`;
      const data = placeLine(x, y, trial.curve);
      const describe = (i) => tip(el("strong", {}, `Trial ${trial.number}`), [[`epoch ${trial.curve[i][0]}`, short(trial.curve[i][1])]]);
      drawing.line(name, data, colour);
      const dots = { type: "scatter", name, data, symbolSize: data.length > 40 ? 3 : 6, cursor: "default" };
      drawing.add({ ...dots, itemStyle: { color: colour, opacity: 1 } }, { tip: describe });
      drawing.key(name, "━", colour);
    }
    return drawing;
  };
  return parts.curves && members.some((trial) => trial.curve.length) && { id, title, draw };
}

function studiesPlot({ members, x, y }, index) {
  const draw = (width) => {
    const drawing = new Drawing(width, x[cost()], y);
    for (const member of members) {
      const { label, lines } = parts.studies.rows[member];
      const [steps, colour] = [lines[cost()], tellApart(member)];
      const describe = (i) => tip(el("strong", {}, label), [[y.name, short(steps[i][1])], [drawing.x.name, short(steps[i][0])]]);
      const data = placeLine(drawing.x, y, steps);
      drawing.line(label, data, colour, { step: "end" });
      drawing.add({ type: "scatter", name: label, data, symbolSize: 6, itemStyle: { color: colour } }, { tip: describe });
      drawing.key(label, "━", colour);
    }
    return drawing;
  };
  return { id: `studies-${index}`, title: `The best ${y.name} so far`, menus: costMenu(), draw };
}

function plotSpecs() {
  const open = trials[reader.open];
  const best = trials.filter((trial) => trial.isBest && trial !== open);
  const specs = {
    studies: parts.studies?.plots.map(studiesPlot) ?? [],
    tradeoffs: [...parts.tradeoffs.map(tradeoffPlot), growthPlot()],
    search: [progressPlot(), curvesPlot() || scatterPlot(), timelinePlot()],
    trials: [parallelPlot()],
    compare: [fewCurvesPlot("compared", "Their learning curves", compared())],
    parameters: [importancePlot(), contourPlot(), ...parts.model.slices.map(slicePlot), checkPlot(), parts.curves && scatterPlot()],
    panel: [open && fewCurvesPlot("open", "Learning curve", [open], best)],
  };
  return Object.fromEntries(Object.entries(specs).map(([section, members]) => [section, members.filter(Boolean)]));
}
