// A case's controls and grid. The address holds the reader's choice, and the grid is drawn from it.

// About how many columns fit. A longer axis starts collapsed, or its newest versions would be out of sight.
const COLLAPSE_BEYOND = (document.querySelector("main").clientWidth - 130) / 59;
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const squareCells = new WeakMap();

function readView(key, { axes, rows: usualRows, columns: usualColumns }) {
  const varying = axes.flatMap((axis, n) => (axis.values.length > 1 ? [n] : []));
  const first = (names, taken) =>
    names.map((name) => varying.find((n) => axes[n].name === name && n !== taken)).find((n) => n >= 0) ?? -1;
  const columns = first([fromAddress(`${key}.columns`), usualColumns]);
  const rows = first([fromAddress(`${key}.rows`), usualRows, usualColumns], columns);
  const others = varying.filter((n) => n !== rows && n !== columns);
  const only = new Map(
    others
      .map((n) => [n, axes[n].values.indexOf(fromAddress(`${key}.only.${axes[n].name}`))])
      .filter(([, value]) => value >= 0),
  );
  // A cell ran on one kind of host, so splitting by kind leaves holes: it is done only on request.
  const bands = others.filter((n) => !only.has(n) && (axes[n].flags || fromAddress(`${key}.split`)));
  const long = axes[columns]?.values.length > COLLAPSE_BEYOND;
  const collapse = (fromAddress(`${key}.ranges`) ?? (long ? "1" : "0")) === "1";
  return { varying, rows, columns, others, only, bands, collapse };
}

function drawCase(key, choose) {
  const one = data.cases[key];
  const view = readView(key, one);
  const holder = document.getElementById(key).querySelector(".view");
  holder.replaceChildren(...notInMatrix(`${key}.only.`, one.axes), controls(one, view, choose),
    element("div", { class: "scroll" }, table(one, view)));
}

function controls({ axes }, view, choose) {
  const nameOf = (n) => axes[n]?.name ?? null;
  const names = view.varying.map((n) => [nameOf(n), nameOf(n)]);
  const [rows, columns] = [nameOf(view.rows), nameOf(view.columns)];
  const parts = [];
  if (view.varying.length > 1) {
    parts.push(
      menu("Rows", "rows", rows ? names : [["", "none"], ...names.filter(([name]) => name !== columns)], rows,
        (name) => choose({ rows: name, columns: name === columns ? rows : columns })),
      menu("Columns", "columns", names, columns,
        (name) => choose({ columns: name, rows: name === rows ? columns : rows })),
    );
  }
  for (const n of view.others) {
    const { name, values, flags } = axes[n];
    const whole = flags ? [["all", "all"]] : [["any", "any"], ["all", "each apart"]];
    const chosen = view.only.get(n) ?? (view.bands.includes(n) ? "all" : "any");
    parts.push(
      menu(name, `only.${name}`, [...whole, ...values.entries()], chosen, (picked) =>
        choose({ [`only.${name}`]: values[picked] ?? null, ...(flags ? {} : { split: picked === "all" ? "1" : null }) })),
    );
  }
  if ([view.rows, view.columns].some((n) => axes[n]?.ranged.filter(Boolean).length >= SHORTEST_RANGE)) {
    const change = (event) => choose({ ranges: event.target.checked ? "1" : "0" });
    const box = element("input", { type: "checkbox", name: "ranges", checked: view.collapse, change });
    parts.push(element("label", {}, box, element("span", {}, "Collapse to ranges")));
  }
  return element("form", { class: "controls" }, parts);
}

function table(one, view) {
  const { columns, bands } = pivot(one, view);
  if (!bands.length) return element("p", { class: "quiet" }, "The matrix has no cell with these values.");
  const [down, across] = [one.axes[view.rows], one.axes[view.columns]];
  const heading = (axis, values, scope) => {
    const names = values.map((value) => axis?.headings[value]);
    if (names.length === 1) return element("th", { scope }, names[0]);
    return element("th", { scope, title: names.join(", ") }, names[0], element("span", { class: "to" }, ` to ${names.at(-1)}`));
  };
  const head = across && element("thead", {},
    element("tr", {}, element("td"), element("th", { class: "axis", colspan: columns.length }, across.name)),
    element("tr", {}, element("th", { class: "axis corner" }, down?.name),
      columns.map((values) => heading(across, values, "col"))));
  const bodies = bands.map(({ label, rows }) =>
    element("tbody", {},
      label && element("tr", {},
        element("th", { class: "band", scope: "rowgroup", colspan: columns.length + 1 }, element("span", {}, label))),
      rows.map((row) => element("tr", {}, heading(down, row.values, "row"), row.squares.map(square)))));
  const handlers = { click: openSquare, keydown: walk, focusin: rove, mouseover: explain };
  const grid = element("table", { class: "grid", "aria-label": one.name, ...handlers }, head, bodies);
  grid.querySelector("button").tabIndex = 0;
  return grid;
}

function square(cells) {
  if (!cells.length) return element("td", { class: "excluded" });
  const worst = cells.reduce((a, b) => (looks[b.look].severity <= looks[a.look].severity ? b : a));
  const button = chip(looks[worst.look], "button", { tabindex: -1 });
  if (looks[worst.look].score) button.append(element("small", {}, looks[worst.look].score));
  if (worst.broke) button.classList.add("broke");
  squareCells.set(button, { worst, cells });
  return element("td", {}, button);
}

function openSquare(event) {
  const found = squareCells.get(event.target.closest("button"));
  if (found) openCell(found.worst, found.cells, event.target.closest("button"));
}

// Returns the square that shows a cell, unless a filter hides it.
function squareOf(cell) {
  const buttons = document.getElementById(cell.section).querySelectorAll(".grid button");
  return [...buttons].find((button) => squareCells.get(button).cells.includes(cell));
}

function explain(event) {
  const button = event.target.closest("button");
  if (!button) return;
  const { worst, cells } = squareCells.get(button);
  const look = looks[worst.look];
  const place = cells.length > 1 ? `${cells.length} cells` : placeOf(worst);
  button.title = `${place}\n${look.text || data.texts[worst.reason] || lookName(look)}`;
}

// A grid is one stop for the Tab key, and the arrow keys move within it.
function rove(event) {
  event.currentTarget.querySelector('[tabindex="0"]').tabIndex = -1;
  event.target.tabIndex = 0;
}

function walk(event) {
  const here = event.target.closest("td");
  const buttons = here.parentElement.querySelectorAll("button");
  let next = { Home: buttons[0], End: buttons[buttons.length - 1] }[event.key];
  if (event.altKey || event.metaKey || !(next || event.key in ARROWS)) return;
  event.preventDefault();
  const rows = event.currentTarget.rows;
  let [row, column] = [here.parentElement.rowIndex, here.cellIndex];
  while (!next && rows[row] && column >= 0 && column < here.parentElement.cells.length) {
    row += ARROWS[event.key][0];
    column += ARROWS[event.key][1];
    next = rows[row]?.cells[column]?.querySelector("button");
  }
  next?.focus();
}
