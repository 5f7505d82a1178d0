// What happens when the page loads.

document.documentElement.classList.add("with-script");
document.querySelectorAll(".command").forEach(addCopyButton);

// A published page outlives its job, so its age is judged when it is read.
for (const warning of document.querySelectorAll(".stale")) {
  const age = Date.now() / 1000 - warning.dataset.started;
  warning.hidden = age <= warning.dataset.after;
  warning.querySelector("span").textContent = Math.floor(age / 86400);
}

// Laying out thousands of squares is slow, so on a huge page the browser leaves what is out of sight.
document.body.classList.toggle("huge", cellsByKey.size > 1500);
Object.keys(data.cases).forEach(drawCase);

for (const link of document.querySelectorAll("[data-open]")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openCell(cellsByKey.get(link.dataset.open));
  });
}

// The grids have just pushed everything below them down.
document.getElementById(location.hash.slice(1))?.scrollIntoView();
if (cellsByKey.has(fromAddress("cell"))) openCell(cellsByKey.get(fromAddress("cell")));
