// Which trials are shown, and in what order.

const RELATIONS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
};
const RELATION = String.raw`(<=|>=|!=|==|=|<|>)`;
const VALUE = String.raw`("[^"]*"|'[^']*'|\([^)]*\)|\[[^\]]*\]|[^\s,]*)`;
const unquoted = (text) => text.replace(/^(["'])(.*)\1$/, "$2").toLowerCase();

// A test for each term of a query such as `lr < 0.01, optimizer = adam stopped`. Throws what is wrong with it.
function parse(query) {
  const names = columns.map(({ name }) => name.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const known = names.sort((a, b) => b.length - a.length).join("|");
  const term = new RegExp(String.raw`(${known}|[^\s,<>=!]+)\s*${RELATION}\s*${VALUE}|("[^"]*"|[^\s,]+)`, "gi");
  const terms = [...query.replaceAll("≤", "<=").replaceAll("≥", ">=").matchAll(term)];
  return terms.flatMap(([whole, name, relation, value, word]) => {
    if (/^\d+$/.test(value) && new RegExp(`^,\\d`).test(query.slice(query.indexOf(whole) + whole.length))) {
      throw new SyntaxError("Write a number with a point and no commas, such as 0.01 or 1000.");
    }
    if (word) return ["and", "&", "&&"].includes(word.toLowerCase()) ? [] : [mentions(unquoted(word))];
    return value ? [comparison(name, relation, unquoted(value))] : []; // without a value, it is still being typed
  });
}

function mentions(word) {
  const has = (cell) => typeof cell === "string" && cell.toLowerCase().includes(word);
  return (trial) => String(trial.number) === word || trial.words.some(has) || trial.cells.some(has);
}

function comparison(name, relation, text) {
  const loosely = columns.findIndex((column) => column.name.toLowerCase() === name.toLowerCase());
  const index = columnNamed(name) >= 0 ? columnNamed(name) : loosely;
  if (index < 0) throw new SyntaxError(`No column is named ${name}. Use a heading of the table.`);
  const number = Number(text);
  if (relation in RELATIONS) {
    if (Number.isNaN(number)) throw new SyntaxError(`${relation} needs a number, but got ${text}.`);
    return ({ cells }) => typeof cells[index] === "number" && RELATIONS[relation](cells[index], number);
  }
  // A number also equals the digits that the table shows of it.
  const equals = (cell) =>
    typeof cell === "number" ? cell === number || Number(short(cell)) === number : cell?.toLowerCase() === text;
  return ({ cells }) => equals(cells[index]) !== (relation === "!=");
}

// Numbers come first, then text, then empty cells, whichever way a column is sorted.
const kindOf = (cell) => (cell === null ? 2 : typeof cell === "string" ? 1 : 0);
const byColumn = (index, way) => (first, second) => {
  const [a, b] = [first.cells[index], second.cells[index]];
  return kindOf(a) - kindOf(b) || way * ((a > b) - (a < b));
};

// Until the reader sorts: the best, those that run, the finished, and then the others by how far they came.
function byMerit() {
  const isOut = (trial) => trial.marks.some((mark) => parts.study.excluding.includes(mark));
  const tier = (trial) =>
    trial.isBest ? 0 : ({ running: 1, failed: 6 }[trial.state] ?? 2 + (trial.state !== "finished") + 2 * isOut(trial));
  const [byEpochs, byScore] = [byColumn(columnNamed("epochs"), -1), byColumn(SCORE, columns[SCORE].way)];
  const tiers = trials.map(tier);
  return (a, b) => tiers[a.number] - tiers[b.number] || (a.state !== "finished" && byEpochs(a, b)) || byScore(a, b);
}

function applyFilter() {
  let [tests, problem] = [[], ""];
  try {
    tests = parse(reader.query);
  } catch (error) {
    problem = error.message;
  }
  $("filter-problem").textContent = problem;
  $("filter").setAttribute("aria-invalid", Boolean(problem));
  // A trial has one state, so the chosen states widen the filter, while the chosen marks narrow it.
  const states = [...reader.facets].filter((word) => parts.study.states.includes(word));
  const marks = [...reader.facets].filter((word) => !states.includes(word));
  if (states.length) tests.push((trial) => states.includes(trial.state));
  tests.push((trial) => marks.every((mark) => trial.marks.includes(mark)));
  if (reader.onlySelected) tests.push((trial) => reader.selected.has(trial.number));
  shown = trials.filter((trial) => tests.every((test) => test(trial)));
}

function applySort() {
  const index = columnNamed(reader.sort?.name);
  listed = shown.toSorted(index < 0 ? byMerit() : byColumn(index, reader.sort.way));
}
