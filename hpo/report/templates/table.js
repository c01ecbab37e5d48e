// Sorts every trial, but lays out only a page of them: a browser takes seconds over 100,000 cells.
const PAGE = 200;
const { columns, rows, best, sign } = JSON.parse(document.getElementById("data").textContent);
const table = document.getElementById("trials");
const more = document.getElementById("more");
const [NUMBER, STATE, SCORE] = [0, 1, 2];
let shown = PAGE;

// Numbers come first, then text, then empty cells, whichever way the column is sorted.
const kind = (cell) => (cell === null ? 2 : typeof cell === "string" ? 1 : 0);
const compare = (a, b, way) => kind(a) - kind(b) || way * ((a > b) - (a < b));
const brief = (cell) => (typeof cell === "number" && Math.abs(cell) < 1e4 ? +cell.toPrecision(5) : cell);

function draw() {
  const body = document.createElement("tbody");
  for (const row of rows.slice(0, shown)) {
    const line = body.insertRow();
    line.classList.toggle("best", row[NUMBER] === best);
    for (const cell of row) Object.assign(line.insertCell(), { textContent: brief(cell), title: cell ?? "" });
  }
  table.tBodies[0].replaceWith(body);
  more.hidden = shown >= rows.length;
  more.textContent = `Show more (${shown} of ${rows.length})`;
}

function sortBy(column, heading) {
  const way = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
  rows.sort((a, b) => compare(a[column], b[column], way));
  draw();
}

columns.forEach((name, column) => {
  const heading = table.tHead.rows[0].appendChild(document.createElement("th"));
  const button = heading.appendChild(document.createElement("button"));
  Object.assign(button, { textContent: name, onclick: () => sortBy(column, heading) });
});
more.onclick = () => {
  shown += PAGE;
  draw();
};

// At first: the finished trials before the others, and the best scores first.
const unfinished = (row) => row[STATE] !== "finished";
rows.sort((a, b) => unfinished(a) - unfinished(b) || compare(a[SCORE], b[SCORE], -sign));
draw();
