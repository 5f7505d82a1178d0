// What happens when the page loads.

document.documentElement.classList.add("with-script");
document.querySelectorAll(".command").forEach(addButtons);

// A published page outlives its job, so its age is judged when it is read.
for (const warning of document.querySelectorAll(".stale")) {
  const age = Date.now() / 1000 - warning.dataset.started;
  warning.hidden = age <= warning.dataset.after;
  warning.querySelector("span").textContent = Math.floor(age / 86400);
}

// Laying out thousands of squares is slow, so on a huge page the browser leaves what is out of sight.
document.body.classList.toggle("huge", cellsByKey.size > 1500);
const parts = [
  ...Object.entries(data.stacks).map(([id, card]) =>
    [id, card.prefix, (choose) => drawStack(document.getElementById(id), card, choose)]),
  ...Object.keys(data.cases).map((key) => [key, `${key}.`, (choose) => drawCase(key, choose)]),
];
for (const [id, prefix, draw] of parts) followAddress(document.getElementById(id), prefix, draw);

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-open]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const cell = cellsByKey.get(link.dataset.open);
  openCell(cell, [cell], link);
});

// The grids have just pushed everything below them down. An address opens at its cell, its anchor or its choices.
const cell = cellsByKey.get(fromAddress("cell"));
const anchor = cell?.section || location.hash.slice(1) || parts.find(([, prefix]) => choicesIn(prefix))?.[0];
const isGone = fromAddress("cell") !== null && !cell;
document.getElementById("gone:cell").hidden = !isGone;
document.getElementById(isGone ? "gone:cell" : anchor)?.scrollIntoView();
followCell();
