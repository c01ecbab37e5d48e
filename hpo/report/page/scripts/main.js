// What the reader does, and for a dashboard what the search does, each followed by one redraw.

const POLL = 400; // milliseconds

function draw() {
  applyFilter();
  applySort();
  drawFacets();
  drawTable();
  drawComparison();
  drawSelection();
  drawPanel();
  if (parts.studies) drawStudies();
  updatePlots(plotSpecs());
  drawFrame();
}

function drawFrame() {
  const holds = (id) => Boolean($(id).querySelector("figure, [data-part] > *"));
  for (const id of ["tradeoffs", "search", "parameters", "failures"]) $(id).hidden = !holds(id);
  [$("studies").hidden, $("trials").hidden, $("compare").hidden] = [!parts.studies, !trials.length, trials.length < 2];
  $("tally").textContent = parts.study.tally;
  const isBehind = parts.model.count < trials.length;
  $("lag").textContent = isBehind ? `The answers and the model are as of ${count(parts.model.count, "trial")}.` : "";
  drawLinks();
}

function drawLinks() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  const current = sections.findLast((section) => section.getBoundingClientRect().top < innerHeight / 3) ?? sections[0];
  const link = (section) =>
    el("a", { href: `#${section.id}`, "data-key": section.id, "aria-current": String(section === current) }, section.dataset.title);
  fill($("links"), sections.map(link));
}

function select(numbers) {
  reader.selected = new Set(numbers);
  reader.onlySelected &&= reader.selected.size > 0;
  draw();
}

const toggled = (set, item) => (set.has(item) ? [...set].filter((other) => other !== item) : [...set, item]);

// A click in a plot selects a trial and opens it. A second click undoes both.
function pick(number, alsoOpens) {
  if (reader.selected.has(number) && reader.open === number) openTrial(null);
  else if (alsoOpens && !reader.selected.has(number)) openTrial(number);
  select(toggled(reader.selected, number));
}

let opener; // which gets the focus back

function openTrial(number) {
  if (reader.open === null) opener = document.activeElement;
  reader.open = trials[number] ? number : null;
  remember(reader.open === null ? "" : `#trial-${number}`);
  draw();
  (reader.open === null ? opener : $("panel"))?.focus({ preventScroll: true });
  if (parts.live) fetchDetails().catch(() => {}); // the next poll says what is wrong
}

// A notebook's frame has no address of its own.
function remember(hash) {
  if (location.protocol !== "about:") history.replaceState(null, "", hash || location.pathname + location.search);
}

function goTo(hash) {
  const [, number] = hash.match(/^#trial-(\d+)$/) ?? [];
  if (number) return openTrial(Number(number));
  const section = $(hash.slice(1));
  if (!section) return;
  scrollTo(0, section.getBoundingClientRect().top + scrollY - $("links").offsetHeight); // which leaves a notebook still
  remember(hash);
}

function refilter(change) {
  Object.assign(reader, change, { page: 0 });
  $("filter").value = reader.query;
  draw();
  $("table").scrollTop = 0;
}

function turnTo(page) {
  reader.page = page;
  drawTable();
  $("table").scrollTop = 0;
}

const COMMANDS = {
  compare: () => goTo("#compare"),
  only: () => refilter({ onlySelected: true }),
  all: () => refilter({ query: "", facets: new Set(), onlySelected: false }),
  clear: () => select([]),
  close: () => openTrial(null),
};

// By the data attribute of the nearest element that has one.
const CLICKS = {
  copy: (_, button) => copy(button),
  toggle: (number) => select(toggled(reader.selected, Number(number))),
  select: (numbers) => select(numbers.split(" ").map(Number)),
  all: (_, box) => select(box.checked ? shown.map((trial) => trial.number) : []),
  open: (number) => getSelection().type !== "Range" && openTrial(Number(number)),
  facet: (word) => refilter({ facets: new Set(toggled(reader.facets, word)) }),
  do: (command) => COMMANDS[command](),
  sort(name) {
    const { way } = columns[columnNamed(name)];
    const again = reader.sort?.way === way ? { name, way: -way } : null; // a third click undoes the sort
    reader.sort = reader.sort?.name === name ? again : { name, way };
    applySort();
    turnTo(0);
  },
  page: (step) => turnTo(reader.page + Number(step)),
};

function retheme() {
  readColours();
  draw();
}

function listen() {
  const isDark = matchMedia("(prefers-color-scheme: dark)");
  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (link) {
      event.preventDefault();
      return goTo(link.getAttribute("href"));
    }
    const target = event.target.closest(Object.keys(CLICKS).map((name) => `[data-${name}]`).join());
    const name = Object.keys(CLICKS).find((key) => target?.dataset[key] !== undefined);
    if (name) CLICKS[name](target.dataset[name], target);
  });
  addEventListener("change", ({ target }) => {
    if (!target.dataset.choice) return;
    reader.choices[target.dataset.choice] = target.value;
    for (const twin of document.querySelectorAll(`[data-choice="${target.dataset.choice}"]`)) twin.value = target.value;
    draw();
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && reader.open !== null && openTrial(null));
  addEventListener("hashchange", () => goTo(location.hash));
  addEventListener("scroll", drawLinks, { passive: true });
  addEventListener("beforeprint", () => plots.forEach((plot) => plot.draw()));
  // A redraw in the middle of a drag would end it.
  addEventListener("pointerdown", ({ target }) => {
    isPointerDown = Boolean(target.closest(".chart"));
    drawSoon();
  }, true);
  for (const release of ["pointerup", "pointercancel"]) {
    addEventListener(release, () => {
      isPointerDown = false;
      drawSoon();
    }, true);
  }
  $("filter").addEventListener("input", ({ target }) => refilter({ query: target.value }));
  $("theme").addEventListener("click", () => {
    const root = document.documentElement.dataset;
    root.theme = (root.theme ?? (isDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    retheme();
  });
  isDark.addEventListener("change", retheme);
}

// The addresses are relative, so a tunnel may use any port.
async function ask(path, query) {
  const address = `${path}?${new URLSearchParams({ study: parts.live.study, ...query })}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(30_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function fetchDetails() {
  const number = reader.open;
  if (number === null) return;
  const details = await ask("trial", { number });
  if (number !== reader.open) return;
  fetched = { number, ...details };
  drawPanel();
}

function update({ live, ...changed }) {
  parts.live = live;
  if (!Object.keys(changed).length) return;
  const card = cardBeingRead();
  const top = card?.getBoundingClientRect().top;
  receive(changed);
  for (const holder of document.querySelectorAll("[data-part]")) {
    const html = changed[holder.dataset.part]; // from the server's templates, which escape every value
    if (html !== undefined) fill(holder, [...Object.assign(el("template"), { innerHTML: html }).content.childNodes]);
  }
  draw();
  const shift = card?.isConnected ? card.getBoundingClientRect().top - top : 0;
  if (Math.abs(shift) > 1) scrollBy(0, shift);
}

// It stays where it is on the screen, whatever grows above it. At the top of the page, the top does.
function cardBeingRead() {
  const isInView = (card) => card.getBoundingClientRect().bottom > 0 && card.getBoundingClientRect().top < innerHeight;
  const cards = scrollY > 0 ? [...document.querySelectorAll("main .card")].filter(isInView) : [];
  return cards.find((card) => card.matches(":hover")) ?? cards.find((card) => card.matches(":focus-within")) ?? cards[0];
}

function showStatus(trouble) {
  const [text, look] = trouble ? ["not updating", "failed"] : parts.study.isRunning ? ["● running", "running"] : ["● watching", ""];
  fill($("status"), text);
  Object.assign($("status"), { className: `badge ${look}`, hidden: false });
  fill($("trouble"), trouble);
  $("trouble").hidden = !trouble;
}

async function follow() {
  try {
    if (!document.hidden) {
      update(await ask("changes", { since: parts.live.revision }));
      await fetchDetails();
    }
    showStatus(parts.live.trouble);
  } catch (error) {
    const isUnreachable = error instanceof TypeError || error instanceof DOMException;
    showStatus(isUnreachable ? "The dashboard can't be reached. This page goes on when it is back." : error.message);
  }
  setTimeout(follow, POLL);
}

async function start() {
  const text = atob($("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  receive(await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json());
  reader.query = $("filter").value; // a browser may have restored it
  listen();
  retheme();
  goTo(location.hash);
  if (parts.live) follow();
}

start();
