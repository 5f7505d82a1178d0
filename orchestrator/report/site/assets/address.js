// The address holds all that the reader has chosen, so a view can be copied, and Back returns to the last one.

function fromAddress(name) {
  return new URLSearchParams(location.search).get(name);
}

// Returns the choices whose names start with this prefix, as text that differs when they do.
function choicesIn(prefix) {
  return [...new URLSearchParams(location.search)].filter(([name]) => name.startsWith(prefix)).join();
}

// Returns a warning for each choice with this prefix that names no value of these axes.
function notInMatrix(prefix, axes) {
  return [...new URLSearchParams(location.search)].flatMap(([key, value]) => {
    const name = key.slice(prefix.length);
    const axis = axes.find((other) => other.name === name);
    if (!key.startsWith(prefix) || axis?.values.includes(value)) return [];
    const others = axis ? `It has ${axis.headings.join(", ")}.` : `It has no such axis.`;
    return element("p", { class: "warning" }, `${name} ${value} is not in this matrix, so nothing here is about it. ${others}`);
  });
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
