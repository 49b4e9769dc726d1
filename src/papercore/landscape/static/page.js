// The host in explorer.html: the same controls as plain form elements.

const scene = JSON.parse(document.getElementById("scene").textContent);
const bytes = Uint8Array.from(atob(document.getElementById("numbers").textContent), (c) => c.charCodeAt(0));
const state = Object.fromEntries(scene.controls.map(({ key, start }) => [key, start]));
const explorer = mountExplorer(document.querySelector("main"), scene, new Float32Array(bytes.buffer), (key) => state[key]);
const make = (parent, tag, properties) => Object.assign(parent.appendChild(document.createElement(tag)), properties);

function addPlayButton(row, last, moveTo) {
  const button = make(row, "button", { textContent: "Play", className: "papercore-play" });
  const advance = () => moveTo((state.step + 1) % (last + 1));
  let timer = null;
  button.onclick = () => {
    timer = timer ? clearInterval(timer) : setInterval(advance, Number(row.dataset.interval));
    button.textContent = timer ? "Pause" : "Play";
    if (timer) advance();
  };
}

for (const { key, label, kind, options, start } of scene.controls) {
  if (options.length < 2) continue;
  const row = document.getElementById(`${kind}s`);
  if (key === "step") addPlayButton(row, options.length - 1, (index) => moveTo(index));
  const holder = make(row, "label", { textContent: label, className: `papercore-${key}` });
  const input = kind === "menu" ? make(holder, "select") : make(holder, "input", { type: "range", max: options.length - 1 });
  const shown = kind === "menu" ? {} : make(holder, "output");
  if (kind === "menu") options.forEach((name, index) => input.add(new Option(name, index)));
  function moveTo(index) {
    input.value = state[key] = index;
    shown.textContent = input.ariaValueText = options[index];
    explorer.draw();
  }
  input.oninput = () => moveTo(Number(input.value));
  moveTo(start);
}
