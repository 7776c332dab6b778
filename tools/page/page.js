"use strict";
// Everything from the program is set as textContent, never as markup.
const byId = (id) => document.getElementById(id);
const { stages, diagram, texts } = JSON.parse(byId("data").textContent);

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text ?? "";
  if (className) element.className = className;
  return element;
}

// The IR after each pass.

const KEPT = 0, REMOVED = 2, CONTEXT = 2, LINES_IN_A_CHUNK = 100;
const MARKS = [["  ", ""], ["+ ", "added"], ["- ", "removed"]];
let chosenStage = 0;

function linesOf(index) {
  let latest = index;
  while (!stages[latest].rows) latest--;
  const rows = stages[latest].rows;
  const own = latest === index ? rows : rows.filter((row) => row[0] !== REMOVED).map((row) => [KEPT, ...row.slice(1)]);
  return own.map(([mark, ...pieces]) => ({ mark, text: pieces.map((piece) => texts[piece]).join("") }));
}

function showStage(index) {
  chosenStage = index;
  const lines = linesOf(index), hasChanges = lines.some((line) => line.mark !== KEPT);
  const suffix = stages[index].rows ? "" : ", which changed nothing";
  byId("stage-title").textContent = index ? `The IR after ${stages[index].name}${suffix}` : "The input";
  byId("only-changes").disabled = !hasChanges;
  for (const button of document.querySelectorAll("[data-stage]")) {
    button.closest("tr").classList.toggle("chosen", Number(button.dataset.stage) === index);
  }
  const folds = hasChanges && byId("only-changes").checked, view = byId("ir");
  let chunk = null, hidden = 0;
  const write = (text, className) => {
    if (!chunk || chunk.childElementCount === LINES_IN_A_CHUNK) chunk = add(view, "div");
    add(chunk, "div", text, className);
  };
  const writeGap = () => {
    if (hidden) write(`  ⋯ ${hidden.toLocaleString("en")} unchanged`, "gap");
    hidden = 0;
  };
  view.replaceChildren();
  lines.forEach((line, at) => {
    if (folds && lines.slice(Math.max(0, at - CONTEXT), at + CONTEXT + 1).every((near) => near.mark === KEPT)) {
      hidden++;
    } else {
      writeGap();
      write(MARKS[line.mark][0] + line.text, MARKS[line.mark][1]);
    }
  });
  writeGap();
  view.firstChild.style.contentVisibility = "visible";
  view.scrollTop = 0;
}

// The graph, one part at a time.

const NODE_HEIGHT = 34, MARGIN = 12, MOST_LINKS = 200, SMALLEST_SCALE = 0.8;
const nodes = diagram.nodes.map((row) => {
  const [kind, names, label, types, memory, detail, file, source, scope] = row.slice(0, 9).map((index) => texts[index]);
  const [line, part, sources, opens] = row.slice(9);
  return { kind, names, label, types, memory, detail, file, source, scope, line, part, sources, opens, users: [] };
});
nodes.forEach((node, index) => node.sources.forEach((source) => nodes[source].users.push(index)));
const cut = (text, width) => (text.length <= width ? text : `${text.slice(0, width)}...`);
const titleOf = (node) => `${node.names.length <= 28 ? node.names : `...${node.names.slice(-28)}`} ${cut(node.label, 36)}`.trim();
let chosenNode = null;

function draw(parent, tag, attributes, text) {
  const element = parent.appendChild(document.createElementNS(byId("diagram").namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text ?? "";
  return element;
}

// The folded box that a part is the inside of.
function boxAround(index) {
  const title = diagram.parts[index].title.replace(/, part \d+ of \d+$/, "");
  return nodes.find((node) => node.opens !== null && diagram.parts[node.opens].title.replace(/, part 1 of \d+$/, "") === title);
}

function showPart(index) {
  const part = diagram.parts[index], svg = byId("diagram");
  if (!part) return;
  byId("part").value = index;
  byId("canvas").scrollTop = 0;
  byId("previous-part").disabled = index === 0;
  byId("outer-part").disabled = !boxAround(index);
  byId("next-part").disabled = index === diagram.parts.length - 1;
  const width = part.width + 2 * MARGIN, height = part.height + 2 * MARGIN;
  svg.replaceChildren();
  svg.setAttribute("viewBox", `${-MARGIN} ${-MARGIN} ${width} ${height}`);
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  svg.style.minWidth = `${width * SMALLEST_SCALE}px`;
  for (const [isAlias, x, y, ...rest] of part.curves) {
    draw(svg, "path", { d: `M${x} ${y}C${rest.join(" ")}`, class: isAlias ? "alias" : "" });
  }
  for (const [number, x, y, boxWidth] of part.boxes) {
    const node = nodes[number], isHost = node.memory !== "device";
    const classes = [node.kind, (node.kind === "op" || node.kind === "scope") && node.part !== index && "elsewhere", isHost && "host", number === chosenNode && "chosen"];
    const group = draw(svg, "g", { class: classes.filter(Boolean).join(" "), "data-node": number });
    draw(group, "rect", { x: x - boxWidth / 2, y: y - NODE_HEIGHT / 2, width: boxWidth, height: NODE_HEIGHT, rx: 4 });
    draw(group, "text", { x, y: y - 3 }, titleOf(node));
    const types = cut(node.types.replaceAll("tensor<", "").replaceAll(">", ""), 36);
    draw(group, "text", { x, y: y + 11 }, isHost ? `${types} in ${node.memory}` : types);
  }
}

function showNode(number, staysInPart) {
  const node = nodes[number], details = byId("details");
  chosenNode = number;
  if (node.opens !== null) {
    details.replaceChildren();
    add(details, "strong", node.scope);
    add(details, "div", node.types);
    return showPart(node.opens);
  }
  showPart(staysInPart ? Number(byId("part").value) : node.part);
  byId("diagram").querySelector(".chosen")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  details.replaceChildren();
  add(details, "strong", `${node.names} ${node.label}`);
  const facts = { scope: node.scope, type: node.types, "memory space": node.memory, attributes: node.detail };
  if (node.file) facts.source = `${node.file}:${node.line}`;
  for (const [heading, text] of Object.entries(facts).filter(([, text]) => text)) {
    add(details, "h3", heading);
    add(details, "div", text);
  }
  add(details, "div", node.source);
  for (const [heading, others] of [["reads", node.sources], ["read by", node.users]].filter(([, all]) => all.length)) {
    add(details, "h3", others.length > MOST_LINKS ? `${heading} (${MOST_LINKS} of ${others.length})` : heading);
    for (const other of others.slice(0, MOST_LINKS)) add(details, "button", titleOf(nodes[other]), "link").dataset.node = other;
  }
}

// A query is a value such as "%7" or "%7 in @f", or a piece of the name of an op, a scope or a parameter. Asking again gives the next match.
function find(query, after) {
  const [name, scope] = query.split(" in ");
  const isInScope = (node) => !scope || `${diagram.parts[node.part].title},`.startsWith(`${scope},`);
  const matches = (node) => (name.startsWith("%") ? node.names.split(", ").includes(name) && isInScope(node) : { scope: node.scope, parameter: node.names }[node.kind]?.includes(name) ?? node.label.includes(name.replace("lazy.", "")));
  const found = nodes.flatMap((node, index) => (node.part !== null && matches(node) ? [index] : []));
  const next = found.find((index) => index > after) ?? found[0];
  byId("found").textContent = found.length ? `${found.indexOf(next) + 1} of ${found.length}` : "not found";
  if (found.length) showNode(next);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-stage], [data-section], [data-value], [data-node], [data-scope]");
  const { stage, section, value, node, scope } = target?.dataset ?? {};
  if (stage) showStage(Number(stage));
  if (section || value || scope) byId(section ?? "graph").scrollIntoView();
  if (value) find(value, -1);
  if (scope) {
    const box = nodes.findIndex((each) => each.kind === "scope" && each.scope === scope);
    if (box >= 0) showNode(box);
  }
  if (node) showNode(Number(node), target.matches("g.parameter"));
});
byId("only-changes").addEventListener("change", () => showStage(chosenStage));
byId("part").addEventListener("change", (event) => showPart(Number(event.target.value)));
byId("find-scope")?.addEventListener("input", (event) => {
  for (const link of document.querySelectorAll("[data-scope]")) {
    link.closest("tr").hidden = !link.dataset.scope.includes(event.target.value.trim());
  }
});
byId("outer-part").addEventListener("click", () => showPart(boxAround(Number(byId("part").value)).part));
byId("previous-part").addEventListener("click", () => showPart(Number(byId("part").value) - 1));
byId("next-part").addEventListener("click", () => showPart(Number(byId("part").value) + 1));
byId("find").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.value.trim()) find(event.target.value.trim(), chosenNode ?? -1);
});

diagram.parts.forEach((part, index) => (add(byId("part"), "option", part.title).value = index));
// A model that is one scope opens inside it.
const outermost = nodes.filter((node) => node.kind === "scope" && node.part === 0);
showPart(outermost.length === 1 && diagram.parts[0].boxes.length < 8 ? outermost[0].opens : 0);
showStage(Math.max(0, stages.findIndex((stage) => stage.rows?.some((row) => row[0] !== KEPT))));
