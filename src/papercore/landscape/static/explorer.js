// The explorer's canvas: layout, pointer and keyboard. A host supplies the controls.
// `scene` and `numbers` are described in scene.py; `chosen(key)` is the index that a control shows.

const PAINTERS = [paintContours, paintHeatMap, paintSurface];
const HINTS = {
  flat: "Hover for values, and drag to draw a cross-section. Keys: arrows move the line, Shift+arrows read values.",
  surface: "Hover for values, and drag to turn the surface. Keys: arrows turn it, Shift+arrows read values.",
};

function mountExplorer(parent, scene, numbers, chosen) {
  const add = (tag, style) => Object.assign(parent.appendChild(document.createElement(tag)), { style });
  const canvas = add("canvas", `width: 100%; max-width: ${WIDTH}px; display: block; touch-action: none`);
  const small = `font: 12px/1.5 system-ui, sans-serif; max-width: ${WIDTH}px; margin: 4px 0`;
  const readout = add("p", `${small}; min-height: 3em`);
  add("p", `${small}; opacity: 0.72`).textContent = scene.caption;
  Object.assign(canvas, { tabIndex: 0, className: "papercore-canvas" });
  canvas.setAttribute("role", "application");
  canvas.setAttribute("aria-label", "Loss landscapes");
  readout.className = "papercore-readout";
  readout.setAttribute("aria-live", "polite");

  const count = scene.variants.length;
  const side = Math.min(370, (WIDTH - 130) / count - 30);
  const left = (WIDTH - 70 - count * (side + 30)) / 2 + 30;
  const chartTop = side + 132;
  const height = chartTop + 150 + 15 * count + 44;
  const scratches = scene.variants.map(() => document.createElement("canvas").getContext("2d"));
  const view = { section: [[-1, 0], [1, 0]], turn: 0.6, tilt: 0.5, hover: null };
  const part = (start, length) => numbers.subarray(start, start + length);
  const slopesOf = (field) => part(field.slopes, scene.radii.length * scene.percentiles.length);
  const isSurface = () => PAINTERS[chosen("view")] === paintSurface;
  let panels = [];
  let drag = null;
  let ink = null;

  function panelOf(variant, frames, step, look, scale) {
    const own = frames.filter((frame) => frame.variant === variant);
    const frame = own.findLast((each) => each.step <= step) ?? own[0];
    const box = { x: left + variant * (side + 30), y: 30, w: side, h: side };
    const panel = { box, look, name: scene.variants[variant].name, scratch: scratches[variant] };
    const field = frame?.fields[chosen("metric")];
    if (!field) return panel;
    const { size, extent, path } = frame;
    Object.assign(panel, { size, extent, step: frame.step, slopes: slopesOf(field) });
    panel.values = part(field.values, size * size);
    panel.shares = new Float32Array(size * size);
    for (let at = 0; at < size * size; at++) panel.shares[at] = scale.share(panel.values[at]);
    const along = path && ((chosen("metric") ? path.accuracy : path.loss) ?? []);
    panel.path = path && {
      ...path,
      places: path.x.map((x, i) => [x / extent, path.y[i] / extent]),
      values: along,
      shares: path.steps.map((_, i) => scale.share(along[i] ?? NaN)),
      now: Math.max(0, path.steps.findLastIndex((each) => each <= step)),
    };
    return panel;
  }

  /** Two lines under a panel: where the model is, and its value there. */
  function describe({ path, values, size, step }, metric) {
    if (!path) return [`${scene.unit} ${step}: ${metric} ${number(sample(values, size, [0, 0]))} at the centre`];
    const [truth, below] = [path.values[path.now], sample(values, size, path.places[path.now])];
    return [
      `${scene.unit} ${path.steps[path.now]}: true ${metric} ${number(truth)}, against ${number(below)} on the plane`,
      `${number(path.distance[path.now])} off the plane, which explains ${Math.round(100 * path.explained)}% of the variance`,
    ];
  }

  function draw() {
    const density = Math.min(2, window.devicePixelRatio || 1);
    if (canvas.width !== Math.round(WIDTH * density)) {
      [canvas.width, canvas.height] = [WIDTH, height].map((length) => Math.round(length * density));
    }
    ink = getComputedStyle(canvas).color;
    const pen = makePen(canvas.getContext("2d"), ink || "#888"); // none until it is in the page
    pen.context.setTransform(density, 0, 0, density, 0, 0);
    pen.context.clearRect(0, 0, WIDTH, height);

    const task = scene.tasks[chosen("task")];
    const step = task.steps[Math.min(chosen("step"), task.steps.length - 1)];
    const frames = scene.frames.filter((f) => f.task === chosen("task") && f.plane === chosen("plane"));
    const metric = ["Loss", "Accuracy"][chosen("metric")];
    const [low, high, log] = task.scales[chosen("metric")];
    const scale = makeScale(low, high, log);
    const looks = scene.variants.map(({ colour }, i) => ({ colour: colour === "#000000" ? pen.ink : colour, dash: DASHES[i] }));
    const all = looks.map((look, variant) => panelOf(variant, frames, step, look, scale));
    panels = all.filter((panel) => panel.values);

    for (const panel of all) {
      const { box, look, name } = panel;
      pen.line([[box.x, 15], [box.x + 26, 15]], { ...look, width: 2 });
      pen.text(name, box.x + 32, 15, { bold: true, size: 14, max: box.w - 32 });
      const lines = panel.values ? describe(panel, metric.toLowerCase()) : ["not measured"];
      lines.forEach((line, i) => pen.text(line, box.x, box.y + box.h + 36 + 16 * i, { max: box.w }));
      if (!panel.values) continue;
      const toCanvas = PAINTERS[chosen("view")](pen, panel, scene.palette, view);
      paintMarks(pen, panel, toCanvas, { ...view, radius: scene.radii[chosen("radius")] });
      for (const t of isSurface() ? [] : [-1, 0, 1]) {
        const [label, [x, y]] = [number(t * panel.extent), toCanvas([t, t])];
        pen.text(label, x, box.y + box.h + 12, { align: "center", size: 11, faint: true });
        pen.text(label, box.x - 5, y, { align: "right", size: 11, faint: true });
      }
    }
    paintColourBar(pen, { x: left + count * (side + 30) - 12, y: 30, w: 14, h: side }, scale, scene.palette, metric);

    const chart = (i) => ({ x: 52 + i * 320, y: chartTop, w: 250, h: 150 + 15 * count });
    const curves = task.curves.map(([steps, ...columns], i) => ({ look: looks[i], steps, values: columns[chosen("metric")] ?? [] }));
    paintLearningCurves(pen, chart(0), curves, step, task.steps, { metric, unit: scene.unit, log });
    paintSection(pen, chart(1), panels, view.section, scale, metric);
    const fields = frames.map((frame) => frame.fields[chosen("metric")]).filter(Boolean);
    const at95 = (_, i) => scene.percentiles[i % scene.percentiles.length] === 95;
    const [, highest] = rangeOf(fields.flatMap((field) => [...slopesOf(field).filter(at95)]));
    paintLipschitz(pen, chart(2), panels, scene, chosen("radius"), highest);

    const message = view.hover && panels.length ? valuesAt(view.hover, metric) : HINTS[isSurface() ? "surface" : "flat"];
    if (readout.textContent !== message) readout.textContent = message;
    if (view.hover && view.pointer) paintTip(pen, message);
  }

  function valuesAt(place, metric) {
    const values = panels.map(({ name, values, size }) => `${name} ${number(sample(values, size, place))}`);
    return `${metric} at (${place.map((t) => number(t * panels[0].extent)).join(", ")}): ${values.join(", ")}`;
  }

  function paintTip(pen, message) {
    pen.context.font = "12px system-ui, sans-serif";
    const width = Math.min(WIDTH, pen.context.measureText(message).width + 14);
    const [x, y] = [clamp(view.pointer[0] - width / 2, 0, WIDTH - width), view.pointer[1] - 34];
    pen.context.fillStyle = "rgba(20, 20, 20, 0.88)";
    pen.context.fillRect(x, Math.max(0, y), width, 22);
    pen.text(message, x + 7, Math.max(0, y) + 11, { colour: "#fff", max: width - 14 });
  }

  function pointOf(event) {
    const bounds = canvas.getBoundingClientRect();
    return [event.clientX - bounds.left, event.clientY - bounds.top].map((t) => (t * WIDTH) / bounds.width);
  }
  const under = ([x, y]) => panels.find(({ box }) => x >= box.x && x <= box.x + box.w && y >= box.y && y <= box.y + box.h);
  function rotate(turn, tilt) {
    Object.assign(view, { turn: view.turn + turn, tilt: clamp(view.tilt + tilt, 0.05, 1.5) });
  }

  canvas.onpointerdown = (event) => {
    const panel = under(pointOf(event));
    drag = panel && { panel, last: pointOf(event), start: placeAt(panel, pointOf(event)) };
    if (drag) canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const point = pointOf(event);
    const panel = under(point);
    Object.assign(view, { pointer: point, hover: panel && !drag ? placeAt(panel, point) : null });
    if (drag && isSurface()) rotate((point[0] - drag.last[0]) / 120, (point[1] - drag.last[1]) / 160);
    else if (drag) {
      const end = placeAt(drag.panel, point);
      if (String(end) !== String(drag.start)) view.section = [drag.start, end];
    }
    if (drag) drag.last = point;
    canvas.style.cursor = panel ? (isSurface() ? "grab" : "crosshair") : "";
    draw();
  };
  canvas.onpointerup = canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = canvas.onblur = () => {
    view.hover = null;
    draw();
  };
  canvas.onkeydown = (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (!move || !panels.length) return;
    event.preventDefault();
    event.stopPropagation();
    const last = panels[0].size - 1;
    const shifted = (place, by) => place.map((t, k) => clamp(Math.round((t + by * move[k]) * 1e6) / 1e6, -1, 1));
    if (event.shiftKey) Object.assign(view, { pointer: null, hover: shifted(view.hover ?? [0, 0], 2 / last) });
    else if (isSurface()) rotate(0.15 * move[0], -0.1 * move[1]);
    else if (move[1]) view.section = view.section.map((end) => shifted(end, 0.1));
    else {
      const [cos, sin] = [Math.cos(Math.PI / 12), -move[0] * Math.sin(Math.PI / 12)];
      view.section = view.section.map(([u, v]) => [u * cos - v * sin, u * sin + v * cos].map((t) => clamp(t, -1, 1)));
    }
    draw();
  };

  draw();
  // No event reports a change of theme in every host, so look at the text colour now and then.
  const watcher = setInterval(() => ink !== getComputedStyle(canvas).color && draw(), 200);
  return { draw, remove: () => clearInterval(watcher) };
}
