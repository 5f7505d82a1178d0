// From a case's cells and the reader's choice to bands of rows of squares. Nothing here touches the page.

const SHORTEST_RANGE = 3;

// `view` holds axis numbers: `rows` and `columns` (-1 for none), `bands`, and `only`, a map to a value's number.
function pivot({ axes, cells }, view) {
  const at = (cell, axis) => (axis < 0 ? 0 : cell.at[axis]);
  const order = [...view.bands, view.rows];
  const shown = cells
    .filter((cell) => [...view.only].every(([axis, value]) => cell.at[axis] === value))
    .sort((a, b) => order.reduce((sign, axis) => sign || at(a, axis) - at(b, axis), 0));
  const across = [...new Set(shown.map((cell) => at(cell, view.columns)))].sort((a, b) => a - b);

  const bands = groups(shown, (cell) => view.bands.map((axis) => cell.at[axis]).join()).map((band) => ({
    label: view.bands.map((axis) => `${axes[axis].name} ${axes[axis].values[band[0].at[axis]]}`).join(", "),
    rows: groups(band, (cell) => at(cell, view.rows)).map((row) => {
      const squares = new Map(across.map((value) => [value, []]));
      for (const cell of row) squares.get(at(cell, view.columns)).push(cell);
      return { values: [at(row[0], view.rows)], squares: [...squares.values()] };
    }),
  }));
  const grid = { columns: across.map((value) => [value]), bands };
  return view.collapse ? collapsed(grid, axes[view.rows], axes[view.columns]) : grid;
}

function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return [...found.values()];
}

// Only whole columns and whole rows are joined, so that a range never hides a difference.
function collapsed({ columns, bands }, rowAxis, columnAxis) {
  const appearance = (square) => square.map((cell) => `${cell.look}${cell.broke ? "!" : ""}`).join("+");
  const allRows = bands.flatMap((band) => band.rows);
  const columnRuns = equalRuns(
    columns.map(([value]) => value),
    columns.map((_, n) => allRows.map((row) => appearance(row.squares[n])).join()),
    columnAxis,
  );
  return {
    columns: columnRuns.map((run) => run.flatMap((n) => columns[n])),
    bands: bands.map(({ label, rows }) => {
      const appearances = rows.map((row) => row.squares.map(appearance).join());
      const rowRuns = equalRuns(rows.map((row) => row.values[0]), appearances, rowAxis);
      const joined = (down) => ({
        values: down.flatMap((n) => rows[n].values),
        squares: columnRuns.map((run) => down.flatMap((n) => run.flatMap((m) => rows[n].squares[m]))),
      });
      return { label, rows: rowRuns.map(joined) };
    }),
  };
}

function equalRuns(values, appearances, axis) {
  const runs = [];
  values.forEach((value, n) => {
    const adjacent = values[n - 1] === value - 1 && axis.ranged[value] && axis.ranged[value - 1];
    if (adjacent && appearances[n] === appearances[n - 1]) runs.at(-1).push(n);
    else runs.push([n]);
  });
  return runs.flatMap((run) => (run.length >= SHORTEST_RANGE ? [run] : run.map((n) => [n])));
}
