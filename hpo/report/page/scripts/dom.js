// Elements and text. A user's text only ever becomes a text node or an attribute, so it stays text.

const $ = (id) => document.getElementById(id);

function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// Gives `parent` these children by editing those that it has, which keeps focus, scrolling and open details.
function fill(parent, ...children) {
  const wanted = [...el("div", {}, ...children).childNodes];
  const keyOf = (node) => node.dataset?.key;
  const keys = new Set(wanted.map(keyOf));
  for (const node of [...parent.childNodes]) if (keyOf(node) && !keys.has(keyOf(node))) node.remove();
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : next?.nodeName === node.nodeName && !keyOf(next) && next;
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || node, next);
    if (old) patch(old, node);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

const READERS_OWN = new Set(["open", "data-said"]);

function patch(old, node) {
  if (old.nodeName === "INPUT") old.checked = node.hasAttribute("checked");
  if (old.isEqualNode(node)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = node.data);
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    if (READERS_OWN.has(name) || old.getAttribute(name) === node.getAttribute(name)) continue;
    if (node.hasAttribute(name)) old.setAttribute(name, node.getAttribute(name));
    else old.removeAttribute(name);
  }
  fill(old, [...node.childNodes]);
}

// As Python's "{:.5g}" writes it, so that the table and the sentences show the same digits.
function short(value) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isSafeInteger(value)) return String(value);
  const [digits, power] = value.toExponential(4).split("e").map(Number);
  if (power >= -4 && power < 5) return String(Number(value.toPrecision(5)));
  return `${digits}e${power < 0 ? "-" : "+"}${String(Math.abs(power)).padStart(2, "0")}`;
}

// Cut in the middle, since long names often differ only at their ends.
function brief(text, limit = 26) {
  const [letters, half] = [[...text], Math.max(Math.floor((limit - 1) / 2), 2)];
  return letters.length <= Math.max(limit, 5) ? text : [...letters.slice(0, half), "…", ...letters.slice(-half)].join("");
}

const grouped = (number) => number.toLocaleString("en");
const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const badge = (word, title) => el("span", { class: `badge ${word.replaceAll(" ", "-")}`, title }, word);
const swatch = (colour) => el("span", { class: "swatch", style: `background: ${colour}` });

async function copy(button) {
  const text = button.dataset.copy;
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A notebook's frame, or a page on plain HTTP, has only the older way.
    const area = document.body.appendChild(el("textarea", { style: "position: fixed; top: 0; opacity: 0" }, text));
    area.select();
    isCopied = document.execCommand("copy");
    area.remove();
    button.focus();
  }
  button.dataset.said = isCopied ? "Copied" : "The browser refused";
  setTimeout(() => delete button.dataset.said, 1500);
}

// The stylesheet's colours as the present theme resolves them, for the canvases.
const colours = {};

function readColours() {
  const probe = document.body.appendChild(el("span"));
  for (const name of "card well rule grid ink quiet blue green red gold amber pink grey poor good".split(" ")) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
}

const tellApart = (index) => colours[["blue", "red", "green", "pink", "amber", "ink", "grey", "good"][index % 8]];
