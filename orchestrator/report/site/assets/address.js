// The address holds all that the reader has chosen, so a view can be copied, and Back returns to the last one.

function fromAddress(name) {
  return new URLSearchParams(location.search).get(name);
}

// Returns the choices whose names start with this prefix, as text that differs when they do.
function choicesIn(prefix) {
  return [...new URLSearchParams(location.search)].filter(([name]) => name.startsWith(prefix)).join();
}

// A value of null takes the name out. `anchor` is the part of the page that a copied address should open at.
function addressWith(changes, anchor = null) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  if (anchor) address.hash = anchor;
  return address;
}

// Draws a part of the page now, and again whenever its choices in the address change.
// `draw` is given the function through which the reader chooses.
function followAddress(section, prefix, draw) {
  let drawn = null;
  const update = () => {
    if (drawn === choicesIn(prefix)) return;
    drawn = choicesIn(prefix);
    const focused = section.contains(document.activeElement) && document.activeElement.name;
    draw(choose);
    if (focused) section.querySelector("form")?.elements.namedItem(focused)?.focus({ preventScroll: true });
  };
  const choose = (changes) => {
    const named = Object.entries(changes).map(([name, value]) => [prefix + name, value]);
    history.pushState(null, "", addressWith(Object.fromEntries(named), section.id));
    update();
  };
  addEventListener("popstate", update);
  update();
}
