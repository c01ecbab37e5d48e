// The study as Python sent it, and the reader's place in it. A live update replaces only the first.

const parts = {};
const [NUMBER, STATE, SCORE] = [0, 1, 2]; // the first columns
let columns = [];
let trials = []; // by number
let shown = []; // those that pass the filter
let listed = []; // the same, in the table's order

const reader = {
  query: "",
  facets: new Set(),
  onlySelected: false,
  sort: null, // a column's name and a way
  page: 0,
  selected: new Set(),
  open: null,
  choices: {}, // in the plots' menus
};

function receive(changed) {
  Object.assign(parts, changed);
  columns = parts.study.columns;
  trials = [];
  for (let chunk = 0; trials.length < parts.study.count; chunk++) trials.push(...parts[`trials:${chunk}`]);
  for (const trial of trials) {
    [trial.number, trial.state] = trial.cells;
    trial.isBest = trial.number === parts.best?.number;
    trial.words = [trial.state, ...(trial.isBest ? ["best"] : []), ...trial.marks];
  }
  for (const number of reader.selected) if (!trials[number]) reader.selected.delete(number);
  if (!trials[reader.open]) reader.open = null;
}

const columnNamed = (name) => columns.findIndex((column) => column.name === name);
const columnsOf = (...roles) => [...columns.keys()].filter((index) => roles.includes(columns[index].role));
const isMarked = (trial) => reader.selected.has(trial.number) || trial.number === reader.open;
const badges = (trial) => trial.words.map((word) => badge(word, parts.study.marks[word]));

// The parameters that vary, those that matter most first.
function foremost() {
  const ranked = parts.model.importance.map(([column]) => column);
  return [...new Set([...ranked, ...columnsOf("parameter")])].filter((index) => columns[index]?.axis);
}
