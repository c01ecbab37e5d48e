// The panel of one trial: why it went as it did, its settings, and the end of its log.

let fetched = {}; // a dashboard sends one trial's details at a time

function pairs(trial, indices) {
  const known = indices.filter((index) => trial.cells[index] !== null);
  const pair = (index) => el("div", {}, el("dt", {}, columns[index].name), el("dd", {}, String(trial.cells[index])));
  return el("dl", { class: "pairs" }, known.map(pair));
}

function drawPanel() {
  const trial = trials[reader.open];
  $("panel").hidden = !trial;
  if (!trial) return;
  const details = parts.details?.[trial.number] ?? (fetched.number === trial.number ? fetched : null);
  const isSelected = reader.selected.has(trial.number);
  const section = (title, ...content) => el("div", { "data-key": title }, el("h3", {}, title), ...content);
  fill(
    $("panel-head"),
    el("h2", {}, `Trial ${trial.number}`),
    el("span", { class: "badges" }, badges(trial)),
    el("button", { "data-toggle": trial.number }, isSelected ? "Unselect" : "Select"),
    el("button", { "data-do": "close", "aria-label": "Close" }, "✕"),
  );
  fill($("panel-story"), el("ol", {}, details?.story.map((sentence) => el("li", {}, sentence))));
  const buttons = Object.entries(details?.snippets ?? {}).map(([form, text]) => el("button", { "data-copy": text, title: text }, form));
  const copying = buttons.length > 0 && el("p", { class: "copy" }, el("span", { class: "quiet" }, "Copy as"), buttons);
  const facts = visibleColumns().filter((index) => index > STATE && columns[index].role !== "parameter");
  const noLog = "It has no log. Only trials that run in a worker, or as a command, keep one.";
  const log = typeof details?.log === "string" ? el("pre", { id: "log" }, details.log || "It printed nothing.") : null;
  fill(
    $("panel-rest"),
    section("Settings", pairs(trial, columnsOf("parameter")), copying),
    section("Result", pairs(trial, facts)),
    details?.error && section("Error", el("pre", {}, details.error)),
    details && section("End of its log", log ?? el("p", { class: "quiet" }, noLog)),
  );
}
