// The panel that a cell opens to.

const dialog = document.querySelector("dialog");
const cellsByKey = new Map();
let focusBefore = null;
for (const [section, one] of Object.entries(data.cases)) {
  for (const cell of one.cells) cellsByKey.set(cell.key, Object.assign(cell, { case: one, section }));
}

const FEW_TESTS = 5;
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
const MOMENT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short", timeZone: "UTC" });

function coordinates(cell) {
  return cell.case.axes.flatMap(({ name, values, flags }, n) =>
    flags ? [{ name, value: values[cell.at[n]], flag: flags[cell.at[n]] }] : []);
}

function placeOf(cell, among = []) {
  const differs = (n) => !among.length || among.some((other) => coordinates(other)[n].value !== coordinates(cell)[n].value);
  return coordinates(cell).filter((_, n) => differs(n)).map(({ name, value }) => `${name} ${value}`).join(", ");
}

function cellLink(cell) {
  return element("a", { href: addressWith({ cell: cell.key }), "data-open": cell.key }, cell.case.name);
}

// Opening a cell is a step in the browser's history, so Back closes it.
function openCell(cell, range, source) {
  focusBefore = source;
  // Going back to an anchor would scroll to it, away from the cell.
  history.replaceState(history.state, "", location.href.split("#")[0]);
  history.pushState({ openedCell: true }, "", addressWith({ cell: cell.key }));
  drawCell(cell, range);
}

function closeCell() {
  if (history.state?.openedCell) return history.back();
  history.replaceState(null, "", addressWith({ cell: null }));
  followCell();
}

// Opens or closes the panel, as the address says.
function followCell() {
  const cell = cellsByKey.get(fromAddress("cell"));
  if (cell) {
    if (!focusBefore?.isConnected) focusBefore = squareOf(cell) ?? document.body;
    drawCell(cell, squareCells.get(squareOf(cell))?.cells ?? [cell]);
  } else if (focusBefore !== null) {
    const source = focusBefore;
    focusBefore = null;
    dialog.close();
    source.focus({ preventScroll: true });
    // The browser may drop the focus for the address's anchor after this event. A reader who has moved on keeps theirs.
    setTimeout(() => document.activeElement === document.body && source.focus({ preventScroll: true }));
  }
}

function drawCell(cell, range) {
  const look = looks[cell.look];
  const close = element("button", { class: "close", "aria-label": "Close", click: () => dialog.close() }, "✕");
  const pairs = coordinates(cell).flatMap(({ name, value }) =>
    [element("span", { class: "pair" }, `${name} `, element("b", {}, value)), " "]);
  const rerun = [cell.case.command, ...coordinates(cell).map(({ flag }) => flag), "--rerun"];
  dialog.replaceChildren(element("div", {},
    element("header", {},
      element("h2", { id: "cell:title" }, chip(look), `${cell.case.name}: ${look.score || look.label}`), close),
    element("p", { class: "place" }, pairs),
    range.length > 1 && rangeMenu(cell, range),
    cell.remarks?.map((text) => element("p", { class: "remark" }, data.texts[text])),
    "link" in cell && element("p", { class: "remark" }, findingLink(cell.link)),
    "suite" in cell && part("Failing tests, by cause", failingTests(data.suites[cell.suite])),
    "error" in cell && part("Root error", rootError(data.errors[cell.error], "suite" in cell)),
    cell.moved && part(data.texts[cell.moved[0]], element("pre", {}, data.texts[cell.moved[1]].replaceAll(" -> ", " → "))),
    cell.id && part("Probe", probeFacts(cell)),
    cell.past.length > 0 && part("History", cellHistory(cell)),
    part(cell.id ? "Run it again" : "Run it", command(rerun)),
    "lock" in cell && lockTable(data.locks[cell.lock]),
  ));
  if (dialog.open) dialog.querySelector("select")?.focus();
  else dialog.showModal();
}

function part(title, content) {
  return element("section", {}, element("h3", {}, title), content);
}

function rangeMenu(cell, range) {
  const change = (event) => {
    const chosen = range[event.target.selectedIndex];
    history.replaceState(history.state, "", addressWith({ cell: chosen.key }));
    drawCell(chosen, range);
  };
  const options = range.map((other) => element("option", { selected: other === cell }, placeOf(other, range)));
  return element("label", { class: "controls" }, element("span", {}, `One of ${range.length} cells`),
    element("select", { change }, options));
}

function findingLink(number) {
  const [label, address, sentence] = data.links[number];
  return [`${label}: `, element("a", { href: address }, sentence)];
}

function failingTests([isCutShort, causes]) {
  const group = ([error, tests]) =>
    element("details", { class: "tests", open: tests.length <= FEW_TESTS },
      element("summary", {}, element("b", {}, `${tests.length} test${tests.length === 1 ? "" : "s"}`), " ", element("code", {}, error)),
      element("ul", {}, tests.map((test) => element("li", {}, element("code", {}, test)))));
  const cause = ([standing, why, link, errors]) =>
    element("div", { class: "cause" },
      standing && element("h4", {}, element("span", { class: `tag ${standing}` }, standing), " ", why),
      errors.map(group),
      element("p", { class: "small quiet" }, link === null ? "Not bisected." : findingLink(link)));
  return [
    isCutShort && element("p", { class: "small quiet" }, "A failure kept other tests from running, and they are not counted."),
    ...causes.map(cause),
  ];
}

// The errors of a suite can run to many pages, and its tests are listed above them.
function rootError([printed, tests, frames], isSuite) {
  const calls = frames.map(([path, line, name]) => element("li", {}, element("b", {}, name), ` ${path}:${line}`));
  const parts = [
    element("pre", { class: "root" }, [printed, ...(isSuite ? [] : tests)].join("\n")),
    calls.length > 0 && element("ol", { class: "frames" }, calls),
  ];
  return isSuite ? element("details", {}, element("summary", {}, "The errors as they were printed"), parts) : parts;
}

function probeFacts(cell) {
  const id = cell.id.slice(0, 8);
  const reused = cell.when < cell.case.runs[0] - 1 && !looks[cell.look].stale ? "; reused, as nothing it depends on has changed" : "";
  const facts = [
    ["measured", `${MOMENT.format(cell.when * 1000)} UTC, in ${cell.seconds} s${reused}`],
    ["host", data.texts[cell.host]],
    ["log", cell.log ? element("a", { href: `logs/${cell.id}.txt` }, "Full log") : element("code", {}, `firstbad show ${id}`)],
    ["shell", "lock" in cell && element("code", {}, `firstbad shell ${id}`)],
  ].filter(([, value]) => value);
  return element("dl", { class: "facts" }, facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function cellHistory(cell) {
  const runs = [cell.look, ...cell.past].map((number, n) => {
    const look = looks[number];
    const when = cell.case.runs[n] * 1000;
    return element("li", { title: `${MOMENT.format(when)} UTC\n${look ? look.text || look.label : "not in the matrix"}` },
      look ? chip(look) : element("span", { class: "chip plain excluded", role: "img", "aria-label": "not in the matrix" }),
      DAY.format(when));
  });
  return element("ol", { class: "history" }, runs.reverse());
}

function lockTable([about, , pins]) {
  const rows = pins.map((pin) => {
    const [name, version, hash] = data.pins[pin];
    return element("tr", {}, element("th", { scope: "row" }, name), element("td", {}, element("code", {}, version)),
      element("td", { class: "quiet" }, element("code", {}, hash)));
  });
  return part("Lock", element("details", {},
    element("summary", {}, `${data.texts[about]} · ${pins.length} distribution${pins.length === 1 ? "" : "s"}`),
    element("table", { class: "list" }, element("tbody", {}, rows))));
}

addEventListener("popstate", followCell);
dialog.addEventListener("close", () => dialog.open || focusBefore === null || closeCell());
// Only a single click that starts and ends on the backdrop closes it: a selection or a double click may end there.
let pressed = null;
dialog.addEventListener("pointerdown", (event) => (pressed = event.target));
dialog.addEventListener("click", (event) => event.target === dialog && pressed === dialog && event.detail < 2 && dialog.close());
