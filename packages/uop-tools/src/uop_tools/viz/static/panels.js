// The tabs. Each takes the chosen program or kernel and its chosen step, and makes one element.

const TOKENS = new RegExp(
  [
    /([%@][\w.]+)/,
    /\b(0x[\dA-Fa-f]+|\d[\d.]*(?:e[-+]?\d+)?f?)\b/,
    /\b(define|declare|call|load|store|br|phi|ret|for|while|if|else|return|def|in)\b/,
  ].map((part) => part.source).join("|"),
);
const LISTED_REWRITES = 100;

function codeLine(number, text, state = "") {
  const kinds = [null, "token-name", "token-number", "token-keyword"];
  const parts = text.split(TOKENS).flatMap((part, i) => {
    return part ? [kinds[i % 4] ? span(kinds[i % 4], part) : part] : [];
  });
  return box(`line ${state}`, span("number", number), span("", parts));
}

const caption = (text) => html("h3", { class: "caption" }, text);

function sourcePanel(unit) {
  const lines = box("stack", caption("Your lines"), userLines(unit));
  if (!unit.isKernel) {
    const kernels = box("scroll", paged(unit.kernels, unitRow));
    return box("beside", lines, box("stack", caption("Its kernels"), kernels));
  }
  const rows = paged(unit.source.split("\n"), (text, i) => codeLine(i + 1, clipped(text, 2000)));
  const code = unit.source ? box("code scroll", rows) : box("empty", "No code was generated.");
  code.id = "generated";
  lines.classList.add("upper");
  return box("stack", factsOf(unit), lines, box("stack", caption("Generated source"), code));
}

function factsOf(unit) {
  const rate = (amount) => (amount && unit.time ? (amount / unit.time / 1e9).toFixed(1) : "–");
  const facts = {
    device: unit.device || "–",
    launches: whole(unit.calls),
    "in all": duration(unit.time),
    each: unit.calls ? duration(unit.time / unit.calls) : "–",
    "GFLOP/s": rate(unit.flops),
    "GB/s": rate(unit.bytes),
    "to compile": duration(unit.compileTime),
  };
  const cell = ([name, value]) => box("", html("b", {}, value), span("faint", name));
  return box("bar facts", Object.entries(facts).map(cell));
}

function userLines(unit) {
  if (!unit.lines.length) return box("empty", "No line of the script is known for it.");
  const files = new Map();
  for (const [file, line] of unit.lines.map((number) => data.lines[number])) {
    files.set(file, (files.get(file) ?? new Set()).add(line));
  }
  const rows = [];
  for (const [file, used] of files) {
    rows.push(html("div", { class: "file", title: file }, fileName(file)));
    const near = [...used].flatMap((line) => [line - 1, line, line + 1]);
    const shown = new Set(near.filter((line) => used.has(line) || textAt(file, line)));
    [...shown].sort((a, b) => a - b).forEach((line, place) => {
      const gap = place && !shown.has(line - 1) ? "gap" : "";
      const state = `${used.has(line) ? "used" : "context"} ${gap}`;
      rows.push(codeLine(line, textAt(file, line) ?? "", state));
    });
  }
  return html("div", { class: "code scroll", id: "lines" }, rows);
}

/** Kernels share equal nodes, so a node may hold the line of another kernel. */
function placeOf(unit, node) {
  if (!unit.lines.includes(lineOf(node))) return "";
  const [file, line] = data.lines[lineOf(node)];
  return `${fileName(file)}:${line}  ${textAt(file, line)?.trim() ?? ""}`;
}

function graphPanel(unit, step) {
  const nodes = [...reach(step.root)];
  const [holder, details] = [box("stack"), box("details mono")];
  const note = span("faint");
  function open(node) {
    holder.replaceChildren(drawGraph(node, { onChoose: describe, onOpen: open }));
    const hasMore = holder.querySelector(".cut");
    note.textContent = hasMore ? "double-click a dashed node to go on from it" : "";
    describe(node);
  }
  function links(name, others) {
    const link = (node) => button("link", () => open(node), `${opOf(node)} ${shortName(node)}`);
    return box("", span("faint", name), others.slice(0, 40).map(link));
  }
  function describe(node) {
    const place = span("faint", ` ${placeOf(unit, node)}`);
    details.replaceChildren(
      box("", html("b", {}, `%${node} = ${titleOf(node)} ${typeOf(node)}`), place),
      links("sources", sourcesOf(node)),
      links("users", nodes.filter((other) => data.nodes[other].includes(node, 2))),
    );
  }
  let searches = 0;
  function search(event) {
    if (event.key !== "Enter") return;
    const wanted = event.target.value.trim().toLowerCase();
    const textOf = (node) => `${titleOf(node)} ${typeOf(node)} ${placeOf(unit, node)}`;
    const found = nodes.filter(
      (node) => `%${node}` === wanted || textOf(node).toLowerCase().includes(wanted),
    );
    const place = searches++ % found.length;
    if (found.length) open(found[place]);
    note.textContent = found.length ? `${place + 1} of ${found.length}` : "no such node";
  }
  const field = html("input", {
    type: "search",
    placeholder: "Find an op or a line",
    onkeydown: search,
    oninput: () => (searches = 0),
  });
  open(step.root);
  const top = button("button", () => open(step.root), "Result");
  return box("stack", box("bar", top, field, note), holder, details);
}

function listingPanel(unit, step) {
  const nodes = [...reach(step.root)].filter((node) => opOf(node) !== "CONST");
  function row(node) {
    const operands = sourcesOf(node).map(shortName).join(", ");
    const line = codeLine(`%${node}`, `${titleOf(node)}(${operands}): ${typeOf(node)}`);
    line.lastChild.classList.add("statement");
    line.append(span("faint", placeOf(unit, node)));
    return line;
  }
  return box("code scroll", paged(nodes.sort((a, b) => a - b), row));
}

function rewritesPanel(unit, step) {
  const all = [];
  for (let i = 0; i < step.rewrites.length; i += 3) all.push(step.rewrites.slice(i, i + 3));
  const omitted = step.omitted ? `${whole(step.omitted)} more were too many to keep.` : "";
  if (!all.length) return box("empty", omitted || "No rule applied in this step.");

  const counts = new Map();
  for (const [rule] of all) counts.set(rule, (counts.get(rule) ?? 0) + 1);
  const choices = [...counts].sort((a, b) => b[1] - a[1]).map(([rule, count]) => {
    return html("option", { value: rule }, `${data.rules[rule][0]} (${whole(count)})`);
  });
  const [list, view] = [box("rewrites scroll"), box("stack")];
  const position = html("span", { id: "position" });
  const previous = button("button", () => show(current - 1), "← Previous");
  const next = button("button", () => show(current + 1), "Next →");
  [previous.id, next.id] = ["previous", "next"];
  let [rewrites, current] = [all, 0];

  function show(place) {
    current = clamp(place, 0, rewrites.length - 1);
    const first = Math.max(current - (current % LISTED_REWRITES) - 1, 0);
    const rows = rewrites.slice(first, first + LISTED_REWRITES + 2).map(([rule], i) => {
      const state = first + i === current ? "row chosen" : "row";
      const name = span("name", data.rules[rule][0]);
      return button(state, () => show(first + i), span("figure", first + i + 1), name);
    });
    list.replaceChildren(...rows);
    rows[current - first].scrollIntoView({ block: "nearest" });
    position.textContent = `${whole(current + 1)} of ${whole(rewrites.length)}`;
    [previous.disabled, next.disabled] = [current === 0, current === rewrites.length - 1];
    view.replaceChildren(...rewriteView(...rewrites[current]));
  }
  function narrow({ target: { value } }) {
    rewrites = value === "" ? all : all.filter(([rule]) => rule === Number(value));
    show(0);
  }
  const every = html("option", { value: "" }, "every rule");
  const menu = html("select", { onchange: narrow, "aria-label": "Rule" }, every, choices);
  show(0);
  const bar = box("bar", menu, previous, next, position, span("faint", omitted));
  return box("stack", bar, box("beside", list, view));
}

function rewriteView(rule, before, after) {
  const [name, module, text] = data.rules[rule];
  const [old, fresh] = [reach(before, 3000), reach(after, 3000)];
  const isShared = (node) => old.has(node) && fresh.has(node);
  const words = text.split("`").map((part, i) => (i % 2 ? span("mono", part) : part));
  function side(which, root) {
    const heading = caption(which);
    const expression = box("formula mono", formula(root, isShared));
    return box(`stack ${which}`, heading, expression, drawGraph(root, { most: 40, isShared }));
  }
  return [
    box("rule", html("b", { id: "rule" }, name), span("faint", module), html("p", {}, words)),
    box("beside", side("before", before), side("after", after)),
  ];
}
