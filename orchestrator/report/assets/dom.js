// The page's data, and the few pieces that grids and the cell panel share.

const data = JSON.parse(document.getElementById("page:data").textContent);
const looks = data.looks.map(([key, letter, text, overridden]) => {
  const severity = data.states.findIndex((state) => state.key === key);
  return { ...data.states[severity], severity, letter, text, overridden };
});

// Children that are strings become text, so nothing from a log is ever parsed as HTML.
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat().filter((child) => child));
  return node;
}

function lookName(look) {
  return `${look.label} ${look.letter}`.trim() + (look.overridden ? ", overridden" : "");
}

function chip(look, tag = "span", attributes = { role: "img" }) {
  const classes = `chip ${look.key}${look.overridden ? " overridden" : ""}`;
  const named = { class: classes, "aria-label": lookName(look), ...attributes };
  return element(tag, named, look.glyph, look.letter && element("b", {}, look.letter));
}

function addCopyButton(command) {
  const code = command.querySelector("code");
  const button = element("button", { type: "button", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Pages served over plain HTTP have no clipboard.
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  command.append(button);
  return command;
}

function fromAddress(name) {
  return new URLSearchParams(location.search).get(name);
}

// A value of null takes the name out.
function toAddress(changes) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  history.replaceState(null, "", address);
}
