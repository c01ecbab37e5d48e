// The tables: of trials, of chosen trials side by side, and of studies.

const PAGE = 50; // rows: a browser takes seconds to lay out thousands
const MAX_COMPARED = 8;

const isText = (index) => index === STATE || columns[index].name === "origin";
const visibleColumns = () => [...columns.keys()].filter((index) => parts.curves || columns[index].name !== "epochs");
const table = (head, body) => el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body));
const checkbox = (attributes, isChecked) => el("input", { type: "checkbox", checked: isChecked, ...attributes });

function cellOf(trial, index) {
  if (index === STATE) return el("td", { class: "text badges" }, badges(trial));
  const value = trial.cells[index];
  const style = isText(index) ? "text" : columns[index].role === "goal" && "strong";
  return el("td", { class: style, title: value }, brief(short(value), 44));
}

function drawTable() {
  reader.page = Math.max(Math.min(reader.page, Math.ceil(shown.length / PAGE) - 1), 0);
  const start = reader.page * PAGE;
  const page = listed.slice(start, start + PAGE);
  const indices = visibleColumns();
  const areAllSelected = shown.length > 0 && shown.every((trial) => reader.selected.has(trial.number));
  const head = indices.map((index) => {
    const { name } = columns[index];
    const order = reader.sort?.name === name && (reader.sort.way > 0 ? "ascending" : "descending");
    const all = index === NUMBER && checkbox({ "data-all": "", "aria-label": "Select all shown" }, areAllSelected);
    const attributes = { class: isText(index) && "text", "data-sort": name, "aria-sort": order, title: name };
    return el("th", attributes, all, el("button", {}, brief(name, 44)));
  });
  const body = page.map((trial) => {
    const { number } = trial;
    const box = checkbox({ "data-toggle": number, "aria-label": `Select trial ${number}` }, reader.selected.has(number));
    const first = el("td", {}, box, el("button", { class: "link" }, number));
    const attributes = { "data-key": number, "data-open": number, class: isMarked(trial) && "selected" };
    return el("tr", attributes, first, indices.slice(1).map((index) => cellOf(trial, index)));
  });
  fill($("table"), table(head, body));
  const range = `${grouped(start + 1)}–${grouped(start + page.length)} of ${count(shown.length, "trial")}`;
  fill(
    $("pager"),
    el("span", { class: "quiet" }, page.length ? range : "No trial passes the filter."),
    shown.length > PAGE && [
      el("button", { "data-page": -1, disabled: start === 0 }, "Previous"),
      el("button", { "data-page": 1, disabled: start + PAGE >= shown.length }, "Next"),
    ],
  );
}

function drawFacets() {
  const chips = [...parts.study.states, ...Object.keys(parts.study.marks)].map((word) => {
    const [total, isOn] = [trials.filter((trial) => trial.words.includes(word)).length, reader.facets.has(word)];
    const attributes = { class: "chip", "data-key": word, "data-facet": word, title: parts.study.marks[word] };
    const chip = el("button", { ...attributes, "aria-pressed": String(isOn) }, word, el("small", {}, grouped(total)));
    return (total > 0 || isOn) && chip;
  });
  fill($("facets"), chips);
  // The example is one that works on this study.
  const index = foremost().find((column) => !columns[column].axis.levels && columns[column].name.length < 30) ?? NUMBER;
  const ticks = columns[index].axis?.ticks ?? [];
  const example = `${columns[index].name} < ${ticks[ticks.length >> 1]?.[1] ?? 10}`;
  $("filter").placeholder = `Filter, such as: ${example}, finished`;
}

function drawSelection() {
  const [size, isFiltered] = [reader.selected.size, shown.length < trials.length];
  const link = (action, text) => el("button", { class: "link", "data-key": action, "data-do": action }, text);
  const filtered = [el("span", {}, `Showing ${grouped(shown.length)} of ${grouped(trials.length)}`), link("all", "Show all")];
  fill(
    $("selection"),
    size > 0 && [el("strong", {}, swatch(colours.pink), `${grouped(size)} selected`), link("compare", "Compare")],
    size > 0 && [!reader.onlySelected && link("only", "Show only these"), link("clear", "Clear")],
    isFiltered && filtered,
  );
  $("selection").hidden = !size && !isFiltered;
  for (const item of document.querySelectorAll("[data-part] :is(tr, .chip)[data-open]")) {
    item.classList.toggle("selected", reader.selected.has(Number(item.dataset.open)));
  }
}

// The selected trials. A single one is set beside the best, and with none it is the leading few.
function compared() {
  const selected = [...reader.selected].map((number) => trials[number]);
  if (!selected.length) return shown.toSorted(byMerit()).slice(0, 3);
  const beside = selected.length === 1 ? trials.filter((trial) => trial.isBest && trial !== selected[0]) : [];
  return selected.length > MAX_COMPARED ? selected.sort(byMerit()).slice(0, MAX_COMPARED) : [...selected, ...beside];
}

function drawComparison() {
  const [chosen, size] = [compared(), reader.selected.size];
  const which = size > MAX_COMPARED ? `The leading ${MAX_COMPARED} of the ${grouped(size)} selected trials.` : "";
  $("compare-note").textContent = size
    ? `${which} Rows in which they agree are grey.`
    : "The leading trials. Select others, in the table or in any plot, to compare them here.";
  const head = chosen.map(({ number }, i) =>
    el("th", {}, swatch(tellApart(i)), el("button", { "data-open": number }, `Trial ${number}`)),
  );
  const body = visibleColumns().slice(1).map((index) => {
    const isSame = chosen.length > 1 && new Set(chosen.map((trial) => trial.cells[index])).size === 1;
    const cells = chosen.map((trial) => cellOf(trial, index));
    for (const cell of cells) cell.classList.remove("text");
    const { name } = columns[index];
    return el("tr", { class: isSame && "same" }, el("th", { scope: "row", title: name }, brief(name, 44)), cells);
  });
  fill($("comparison"), table([el("th"), ...head], body));
}

function drawStudies() {
  const names = ["study", "trials", "metric", "best", "expected", "90% interval", "best settings"];
  const head = names.map((name, i) => el("th", { class: (i < 3 || i > 5) && "text" }, name));
  const body = parts.studies.rows.map(({ label, tally, isRunning, metric, best }, index) => {
    const link = el("a", { href: `?study=${index}`, title: label }, label);
    return el(
      "tr",
      { "aria-current": String(index === parts.live.study) },
      el("td", { class: "text" }, swatch(tellApart(index)), link),
      el("td", { class: "text badges" }, tally, " ", isRunning && badge("running")),
      el("td", { class: "text" }, metric),
      el("td", { class: "strong" }, short(best?.score)),
      el("td", {}, short(best?.prediction)),
      el("td", {}, best?.interval?.map(short).join(" to ")),
      el("td", { class: "text", title: best?.settings }, best?.settings),
    );
  });
  fill($("study-table"), table(head, body));
}
