// The few pieces that every page is made from.

const LONG_COMMAND = 400;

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

function addButtons(command) {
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
  const buttons = element("div", {}, button);
  if (code.textContent.length > LONG_COMMAND) {
    const fold = (event) => (event.target.textContent = command.classList.toggle("folded") ? "Show all" : "Show less");
    buttons.append(element("button", { type: "button", click: fold }, "Show all"));
    command.classList.add("folded");
  }
  command.append(buttons);
  return command;
}

// A line breaks only between these words.
function command(words) {
  const spans = words.flatMap((word, n) => [n > 0 && " ", element("span", {}, word)]);
  return addButtons(element("div", { class: "command" }, element("code", {}, spans)));
}

// Each option is a value and its text.
function menu(label, name, options, chosen, change) {
  return element("label", {}, element("span", {}, label),
    element("select", { name, "aria-label": label, change: (event) => change(event.target.value) },
      options.map(([value, text]) => element("option", { value, selected: value === chosen }, text))));
}
