// The card with the newest stack. The reader can fix any axis, and gets the best stack that has those values.

function drawStack(section, { prefix, axes, stacks }, choose) {
  const fixed = axes.map(({ name, values }) => values.indexOf(fromAddress(prefix + name)));
  const stack = stacks.find(({ at }) => fixed.every((value, n) => value < 0 || at[n] === value));
  const menus = axes.flatMap(({ name, values, headings }, n) => values.length < 2 ? [] :
    menu(name, name, [[-1, "any"], ...headings.entries()], fixed[n], (picked) => choose({ [name]: values[picked] ?? null })));
  const have = axes.flatMap(({ name, headings }, n) => (fixed[n] < 0 ? [] : `${name} ${headings[fixed[n]]}`));
  section.querySelector(".chosen").replaceChildren(...(stack ? stackParts(stack, axes, have) : noStack(have)));
  section.querySelector("form").replaceChildren(element("span", {}, "I have"), ...menus);
  section.querySelector("form").hidden = !menus.length;
}

function stackParts({ at, python, title, instructions, install, caveats }, axes, have) {
  const shown = new Map(axes.map(({ name, values }, n) => [name, values[at[n]]]));
  if (!shown.has("python")) shown.set("python", python);
  const remark = (text) => element("p", { class: "small quiet" }, data.texts[text]);
  return [
    element("h2", {}, data.texts[title], have.length > 0 && `, given ${have.join(", ")}`),
    element("dl", { class: "versions" },
      [...shown].map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)))),
    ...(install.length ? [command(install.map((word) => data.words[word])), remark(instructions)] : []),
    ...caveats.map(remark),
  ];
}

function noStack(have) {
  return [
    element("h2", {}, `Newest stack on which every case passes, given ${have.join(", ")}`),
    element("p", { class: "verdict" }, "None is known"),
    element("p", { class: "small quiet" }, "On each such stack, a case fails, is flaky or cannot be installed, or nothing was measured."),
  ];
}
