// What is chosen, and the lists that choose it. Only the chosen step is ever drawn.

const PANELS = {
  Source: sourcePanel,
  Graph: graphPanel,
  Rewrites: rewritesPanel,
  Listing: listingPanel,
};
const chosen = { unit: 0, step: 0, tab: "Source" };
let timeline;

const rewritesIn = (step) => step.rewrites.length / 3 + step.omitted;

function unitRow(number) {
  const unit = data.units[number];
  const figure = unit.isKernel
    ? `${unit.calls > 1 ? `${whole(unit.calls)}× · ` : ""}${duration(unit.time)}`
    : counted(unit.kernels.length, "kernel");
  const state = number === chosen.unit ? "row chosen" : "row";
  const row = button(state, () => chooseUnit(number), span("name", unit.name));
  const share = span("share");
  share.style.width = `${(88 * unit.time) / (data.longest || 1)}%`;
  row.append(span("figure", figure), share);
  [row.dataset.unit, row.title] = [number, unit.name];
  return row;
}

function listUnits() {
  const wanted = byId("filter").value.trim().toLowerCase();
  function matches(unit) {
    const texts = unit.lines.map((line) => textAt(...data.lines[line]) ?? "");
    return [unit.name, ...texts].some((text) => text.toLowerCase().includes(wanted));
  }
  const numbers = [...data.units.keys()].filter((number) => matches(data.units[number]));
  const programs = paged(numbers.filter((number) => !data.units[number].isKernel), unitRow);
  const kernels = paged(byTime(numbers.filter((number) => data.units[number].isKernel)), unitRow);
  [programs.id, kernels.id] = ["programs", "kernels"];
  const headings = ["Programs", "Kernels, by time"].map((text) => html("h3", {}, text));
  byId("units").replaceChildren(headings[0], programs, headings[1], kernels);
}

const byTime = (numbers) => numbers.toSorted((a, b) => data.units[b].time - data.units[a].time);

function listSteps() {
  const { steps } = data.units[chosen.unit];
  const rows = steps.flatMap((step, number) => {
    const last = steps[number - 1];
    const count = rewritesIn(step);
    const isIdle = step.root === last?.root && !count;
    const row = button(
      `row ${number === chosen.step ? "chosen" : ""} ${isIdle ? "idle" : ""}`,
      () => chooseStep(number),
      span("name", step.name),
      count > 0 && span("badge", whole(count)),
      !isIdle && span("figure", whole(step.size)),
    );
    row.title = `${step.name}: ${counted(count, "rewrite")}, ${counted(step.size, "node")}`;
    return step.stage === last?.stage ? [row] : [html("h3", {}, `${step.stage} level`), row];
  });
  const legend = box("row legend", span("badge", "rules"), span("figure", "nodes"));
  byId("steps").replaceChildren(legend, ...rows);
}

function chooseUnit(number) {
  [chosen.unit, chosen.step] = [number, 0];
  for (const row of byId("units").querySelectorAll("[data-unit]")) {
    row.classList.toggle("chosen", Number(row.dataset.unit) === number);
  }
  timeline.choose(number);
  show();
}

function chooseStep(number) {
  chosen.step = clamp(number, 0, data.units[chosen.unit].steps.length - 1);
  if (chosen.tab === "Source") chosen.tab = "Graph";
  show();
}

function show() {
  const unit = data.units[chosen.unit];
  const step = unit.steps[chosen.step];
  listSteps();
  byId("heading").textContent = chosen.tab === "Source" ? unit.name : `${unit.name} › ${step.name}`;
  const tabs = Object.keys(PANELS).map((tab) => {
    function onclick() {
      chosen.tab = tab;
      show();
    }
    return html("button", { role: "tab", "aria-selected": `${tab === chosen.tab}`, onclick }, tab);
  });
  byId("tabs").replaceChildren(...tabs);
  byId("panel").replaceChildren(PANELS[chosen.tab](unit, step));
}

function onKey(event) {
  if (event.target.matches("input[type=search], select") || event.altKey || event.metaKey) return;
  if (event.key === "ArrowLeft") byId("previous")?.click();
  else if (event.key === "ArrowRight") byId("next")?.click();
  else if (event.key === "ArrowUp") chooseStep(chosen.step - 1);
  else if (event.key === "ArrowDown") chooseStep(chosen.step + 1);
  else return;
  event.preventDefault();
}

async function start() {
  await loadData();
  const { title, status, units } = data;
  const kernels = units.filter((unit) => unit.isKernel);
  data.longest = kernels.reduce((longest, unit) => Math.max(longest, unit.time), 0);
  document.title = `${title} · uop viz`;
  byId("title").textContent = title;
  byId("status").textContent = status ? `ended with status ${status}` : "";
  byId("summary").textContent = [
    `${counted(kernels.length, "kernel")} compiled in ` +
      duration(sum(kernels, (unit) => unit.compileTime)),
    counted(sum(units, (unit) => sum(unit.steps, rewritesIn)), "rewrite"),
    `${counted(sum(kernels, (unit) => unit.calls), "launch", "launches")} in ` +
      duration(sum(kernels, (unit) => unit.time)),
  ].join("  ·  ");
  timeline = new Timeline(chooseUnit);
  if (units.length) {
    listUnits();
    chooseUnit(byTime([...units.keys()])[0]);
    byId("filter").addEventListener("input", listUnits);
    document.addEventListener("keydown", onKey);
  } else {
    const advice = "The script compiled nothing. Tensors are lazy: read or realize a result.";
    byId("panel").replaceChildren(box("empty", advice));
  }
  document.body.dataset.ready = "true";
}

start();
