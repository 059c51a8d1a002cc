// Zoom, search and hover for the graph that svg.py writes. Names only ever become textContent.
"use strict";

const svg = document.documentElement;
const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("profile").textContent);
// Each box comes before its children, left to right.
const boxes = profile.boxes.map(([depth, start, amount, label, fill, where]) => ({
  depth,
  start,
  amount,
  label: profile.strings[label],
  fill: profile.strings[fill],
  where: profile.strings[where],
}));
const root = boxes[0];
const drawn = new WeakMap();
const HINT = "Hover for details, click to zoom, Esc to reset.";
const SMALLEST_WIDTH = 1000;
const UNITS = {
  ns: [2, [1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]],
  bytes: [1, [2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]],
};
let zoomed = root;
let pattern = null;

function spell(amount) {
  if (!UNITS[profile.unit]) {
    return `${amount.toLocaleString("en")} ${amount === 1 ? "launch" : "launches"}`;
  }
  const [digits, ...steps] = UNITS[profile.unit];
  const [size, unit] = steps.find(([step]) => amount >= step) || steps.at(-1);
  return `${(amount / size).toFixed(size === 1 ? 0 : digits)} ${unit}`;
}

const percent = (amount) => `${((100 * amount) / root.amount).toFixed(2)}%`;
const details = (box) =>
  `${box.label} (${spell(box.amount)}, ${percent(box.amount)}) ${box.where}`.trimEnd();
const matches = (box) => box !== root && pattern !== null && pattern.test(box.label);

function element(parent, name, attributes, text = "") {
  const made = document.createElementNS(svg.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.textContent = text;
  return parent.appendChild(made);
}

function fit(label, width) {
  const room = Math.floor((width - 5) / profile.character);
  if (label.length <= room) return label;
  return room >= 3 ? `${label.slice(0, room - 1)}…` : "";
}

function draw() {
  // The allowance is for a scroll bar.
  const width = Math.max(window.innerWidth - 18, SMALLEST_WIDTH);
  const scale = (width - 2 * profile.margin) / zoomed.amount;
  const end = zoomed.start + zoomed.amount;
  const shown = boxes.filter(
    (box) =>
      box.start < end &&
      box.start + box.amount > zoomed.start &&
      box.amount * scale >= profile.narrowest,
  );
  const rows = 1 + shown.reduce((deepest, box) => Math.max(deepest, box.depth), 0);
  const bottom = profile.top + rows * profile.row;
  const height = bottom + profile.margin;
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  byId("controls").setAttribute("transform", `translate(${width})`);
  byId("controls").setAttribute("visibility", "visible");
  byId("reset").setAttribute("visibility", zoomed === root ? "hidden" : "visible");

  const frames = document.createDocumentFragment();
  for (const box of shown) {
    const x = profile.margin + Math.max(box.start - zoomed.start, 0) * scale;
    const y = bottom - (box.depth + 1) * profile.row;
    const wide = Math.min(box.amount, zoomed.amount) * scale;
    const group = element(frames, "g", {});
    group.classList.toggle("above", box.depth < zoomed.depth);
    group.classList.toggle("match", matches(box));
    element(group, "title", {}, details(box));
    element(group, "rect", { x, y, width: wide, height: profile.row - 1, rx: 2, fill: box.fill });
    element(group, "text", { x: x + 3, y: y + 12 }, fit(box.label, wide));
    drawn.set(group, box);
  }
  byId("frames").replaceChildren(frames);
}

// A match within a match counts once, and frames too narrow to be drawn count too.
function matchedAmount() {
  let amount = 0;
  let coveredTo = 0;
  for (const box of boxes) {
    if (box.start >= coveredTo && matches(box)) {
      amount += box.amount;
      coveredTo = box.start + box.amount;
    }
  }
  return amount;
}

function search() {
  const source = byId("search").value;
  let result = "";
  pattern = null;
  try {
    if (source) {
      pattern = new RegExp(source);
      const amount = matchedAmount();
      result = `Matched: ${percent(amount)} (${spell(amount)})`;
    }
  } catch {
    result = "Not a valid regex";
  }
  byId("matched").textContent = result;
  draw();
}

function zoom(box) {
  zoomed = box;
  draw();
}

const boxAt = (event) => drawn.get(event.target.closest("g"));
byId("frames").addEventListener("click", (event) => zoom(boxAt(event) || zoomed));
svg.addEventListener("mouseover", (event) => {
  const box = boxAt(event);
  byId("details").textContent = box ? details(box) : HINT;
});
byId("reset").addEventListener("click", () => zoom(root));
byId("search").addEventListener("input", search);
window.addEventListener("resize", draw);
window.addEventListener("keydown", (event) => {
  const typing = event.target === byId("search");
  if (event.key === "Escape") {
    byId("search").value = "";
    zoomed = root;
    search();
  } else if (event.key === "Enter" && event.target === byId("reset")) {
    zoom(root);
  } else if ((event.key === "/" && !typing) || (event.key === "f" && event.ctrlKey)) {
    event.preventDefault();
    byId("search").focus();
  }
});

byId("details").textContent = HINT;
byId("search").value = new URLSearchParams(location.search).get("s") || "";
search();
