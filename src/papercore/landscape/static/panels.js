// One landscape, as contours, a heat map or a surface, with what is drawn on top of it.
// A panel is {box, size, values, shares, ...}, a share being a value's place on the colour scale.
// Each painter returns `toCanvas(place, share)`.

const CONTOURS = 14;
const MESH = 30; // cells a side: a finer surface would not turn smoothly

const cellPlace = (size, column, row) => [column, row].map((i) => (2 * i) / (size - 1) - 1);

function paintCells(pen, panel, palette, smooth) {
  const { box, size, shares, values, floor, scratch } = panel;
  if (scratch.canvas.width !== size) scratch.canvas.width = scratch.canvas.height = size;
  const image = scratch.createImageData(size, size);
  for (let row = 0, at = 0; row < size; row++) {
    for (let column = 0, out = (size - 1 - row) * size * 4; column < size; column++, at++, out += 4) {
      const share = shares[at];
      const colour = values[at] < floor ? BELOW_FLOOR : share >= 0 ? palette[Math.round(share * 255)] : MISSING;
      image.data[out] = colour[0];
      image.data[out + 1] = colour[1];
      image.data[out + 2] = colour[2];
      image.data[out + 3] = colour === MISSING ? MISSING[3] : 255;
    }
  }
  scratch.putImageData(image, 0, 0);
  pen.context.imageSmoothingEnabled = smooth;
  // Half a cell is cut off all round, so that the box spans exactly [-1, 1].
  pen.context.drawImage(scratch.canvas, 0.5, 0.5, size - 1, size - 1, box.x, box.y, box.w, box.h);
}

const flat = ({ box }) => ([u, v]) => [box.x + ((u + 1) / 2) * box.w, box.y + ((1 - v) / 2) * box.h];

function paintHeatMap(pen, panel, palette) {
  paintCells(pen, panel, palette, false);
  return flat(panel);
}

/** Marching squares. The levels span the panel's own range, so that a shallow surface shows too. */
function paintContours(pen, panel, palette) {
  paintCells(pen, panel, palette, true);
  const { box, size } = panel;
  const own = makeScale(...panel.field.scale);
  const shares = panel.values.map(own.share);
  const [corners, cell, { context }] = [[[0, 0], [1, 0], [1, 1], [0, 1]], box.w / (size - 1), pen];
  context.beginPath();
  for (let row = 0; row < size - 1; row++) {
    for (let column = 0; column < size - 1; column++) {
      const at = row * size + column;
      const heights = [shares[at], shares[at + 1], shares[at + size + 1], shares[at + size]];
      const top = Math.max(...heights) * CONTOURS;
      for (let level = Math.floor(Math.min(...heights) * CONTOURS) + 1; level < top; level++) {
        let crossings = 0;
        for (let edge = 0; edge < 4; edge++) {
          const next = (edge + 1) % 4;
          const [a, b] = [heights[edge] * CONTOURS - level, heights[next] * CONTOURS - level];
          if (a < 0 === b < 0) continue;
          const [x, y] = [0, 1].map((k) => corners[edge][k] + (a / (a - b)) * (corners[next][k] - corners[edge][k]));
          context[crossings++ % 2 ? "lineTo" : "moveTo"](box.x + (column + x) * cell, box.y + box.h - (row + y) * cell);
        }
      }
    }
  }
  const isDark = sample(panel.shares, size, [0.5, 0.5]) < 0.35;
  Object.assign(context, { strokeStyle: isDark ? "rgba(255, 255, 255, 0.6)" : "rgba(0, 0, 0, 0.5)", lineWidth: 0.9 });
  context.stroke();
  return flat(panel);
}

/** Shaded quadrilaterals, painted from back to front. */
function paintSurface(pen, panel, palette, { turn, tilt }) {
  const { box, size, shares } = panel;
  const [cos, sin, reach, { context }] = [Math.cos(turn), Math.sin(turn), box.w / 3.3, pen];
  function toCanvas([u, v], share = sample(shares, size, [u, v])) {
    const [across, away, up] = [u * cos - v * sin, u * sin + v * cos, 1.6 * (share - 0.62)];
    const rise = 0.86 * (away * Math.sin(tilt) + up * Math.cos(tilt));
    return [box.x + box.w / 2 + across * reach, box.y + box.h / 2 - rise * reach, away];
  }
  paintFloor(pen, panel, toCanvas);
  const mesh = [];
  for (let row = 0; row <= MESH; row++) {
    for (let column = 0; column <= MESH; column++) {
      const place = cellPlace(MESH + 1, column, row);
      const share = sample(shares, size, place);
      mesh.push({ place, share, point: toCanvas(place, share) });
    }
  }
  const quads = [];
  for (let row = 0; row < MESH; row++) {
    for (let at = row * (MESH + 1); at < row * (MESH + 1) + MESH; at++) {
      const quad = [mesh[at], mesh[at + 1], mesh[at + MESH + 2], mesh[at + MESH + 1]];
      if (quad.every((corner) => corner.share >= 0)) quads.push(quad);
    }
  }
  quads.sort((a, b) => b[0].point[2] - a[0].point[2]);
  context.lineWidth = 0.6;
  for (const quad of quads) {
    const [a, b, c, d] = quad.map((corner) => corner.share);
    const slope = ((b + c - a - d) * cos - (c + d - a - b) * sin) * MESH * 0.35;
    const light = 0.92 + (0.2 * slope) / Math.hypot(1, slope);
    const isBelow = quad.every(({ place }) => sample(panel.values, size, place) < panel.floor);
    const colour = isBelow ? BELOW_FLOOR.slice(0, 3) : palette[Math.round(((a + b + c + d) / 4) * 255)];
    context.fillStyle = `rgb(${colour.map((part) => Math.round(part * light))})`;
    context.strokeStyle = `rgb(${colour.map((part) => Math.round(part * light * 0.88))})`;
    context.beginPath();
    for (const { point } of quad) context.lineTo(point[0], point[1]);
    context.closePath();
    context.fill();
    context.stroke();
  }
  panel.quads = quads;
  paintSurfaceAxes(pen, panel, toCanvas);
  return toCanvas;
}

const CORNERS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];

function paintFloor(pen, panel, toCanvas) {
  pen.line([...CORNERS, CORNERS[0]].map((corner) => toCanvas(corner, 0)), { alpha: 0.5 });
}

/** The two directions along the near edges of the floor, and the height at its left corner. */
function paintSurfaceAxes(pen, panel, toCanvas) {
  const small = { size: 11, faint: true, align: "center", within: { ...panel.box, x: panel.box.x - 34, w: panel.box.w + 36, h: panel.box.h + 30 } };
  for (const axis of [0, 1]) {
    const place = (along, out) => (axis ? [out, along] : [along, out]);
    const near = toCanvas(place(0, -1), 0)[2] < 0 ? -1 : 1;
    const isSmall = panel.box.w < 200;
    for (const t of isSmall ? [] : [-0.8, 0.8]) pen.text(tickOf(panel, axis, t), ...toCanvas(place(t, 1.22 * near), 0).slice(0, 2), small);
    const [x, y] = toCanvas(place(0, 1.4 * near), 0);
    const brief = `${axis ? "2nd" : "1st"}, ±${tickOf(panel, axis, 1)}`;
    pen.text(isSmall ? brief : axisName(panel, axis), x, y + 8, { ...small, max: panel.box.w * 0.6 });
  }
  const left = CORNERS.reduce((a, b) => (toCanvas(a, 0)[0] < toCanvas(b, 0)[0] ? a : b));
  const [foot, top] = [toCanvas(left, 0), toCanvas(left, 1)];
  pen.line([foot, top], { alpha: 0.6 });
  pen.text(panel.metric, top[0], top[1] - 12, small);
  for (const tick of foot[1] - top[1] > 50 ? panel.scale.ticks(3) : []) {
    pen.text(number(tick), foot[0] - 4, toCanvas(left, panel.scale.share(tick))[1], { ...small, align: "right" });
  }
}

/** Each panel has its own ticks: on some planes they are distances, which differ between models. */
const tickOf = ({ extent, norms }, axis, t, digits = 2) => number(Number((t * extent * norms[axis]).toPrecision(digits)));
const axisName = ({ axes }, axis) => `${axis ? "Second" : "First"} ${axes}`;

function paintFlatAxes(pen, panel) {
  const { x, y, w, h } = panel.box;
  const small = { size: 11, faint: true, align: "center" };
  for (const t of [-1, 0, 1]) {
    pen.text(tickOf(panel, 0, t), x + ((t + 1) / 2) * w, y + h + 10, { ...small, align: ["left", "center", "right"][t + 1] });
    pen.text(tickOf(panel, 1, t), x - 3, y + ((1 - t) / 2) * h + 5 * t, { ...small, align: "right", max: 34 });
  }
  pen.text(axisName(panel, 0), x + w / 2, y + h + 24, { ...small, max: w });
  if (w < 200 && x > w) return; // on a phone, the first panel names this axis for its row
  pen.text(axisName(panel, 1), x - (panel.axes === "direction" ? 22 : 30), y + h / 2, { ...small, max: h - 20, upright: true });
}

/** By counting the edges that a ray from the point crosses. */
function encloses(quad, [x, y]) {
  const crosses = ({ point: a }, i) => {
    const b = quad[(i + 1) % 4].point;
    return a[1] > y !== b[1] > y && x < a[0] + ((y - a[1]) * (b[0] - a[0])) / (b[1] - a[1]);
  };
  return quad.filter(crosses).length % 2 === 1;
}

/** The grid point under a point of the canvas, or null. */
function placeAt(panel, [x, y]) {
  const { box, size } = panel;
  let place = [(2 * (x - box.x)) / box.w - 1, 1 - (2 * (y - box.y)) / box.h];
  if (panel.quads) {
    const away = ({ point }) => Math.hypot(point[0] - x, point[1] - y);
    const under = panel.quads.findLast((quad) => encloses(quad, [x, y])); // the last one painted is in front
    place = under?.toSorted((a, b) => away(a) - away(b))[0].place;
  }
  if (!place) return null;
  return cellPlace(size, ...place.map((t) => Math.round(((clamp(t, -1, 1) + 1) / 2) * (size - 1))));
}

function between(from, to, count) {
  return Array.from({ length: count + 1 }, (_, i) => from.map((a, k) => a + ((to[k] - a) * i) / count));
}

/** The Lipschitz square, the cross-section, the training path and the centre. */
function paintMarks(pen, panel, toCanvas, { radius, section, hover }) {
  const trace = (from, to) => between(from, to, 40).map((place) => toCanvas(place));
  const square = [[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]].map((c) => c.map((t) => t * radius));
  const outline = square.slice(1).flatMap((corner, i) => trace(square[i], corner));
  pen.line(outline, { colour: "#fff", dash: [4, 4], halo: "#0008" });
  pen.line(trace(...section), { colour: "#fff", width: 1.2, halo: "#000" });
  pen.dot(toCanvas(section[0]), 3.5, "#000", "#fff");
  pen.dot(toCanvas(section[1]), 3.5, "#fff");
  if (panel.path) {
    const points = panel.path.places.map((place, i) => toCanvas(place, panel.path.shares[i]));
    pen.line(points, { colour: PINK, width: 2, halo: "#000" });
    for (const point of points) pen.dot(point, 2.5, "#fff");
    pen.dot(points[panel.path.now], 6, PINK);
  } else {
    pen.dot(toCanvas([0, 0]), 3.5, PINK);
  }
  if (hover) pen.dot(toCanvas(hover), 4, "transparent", "#fff");
}

/** Upright or lying, as its box is. */
function paintColourBar(pen, box, scale, palette, label, floored) {
  const lying = box.w > box.h;
  const at = (share) => (lying ? [box.x + share * box.w, box.y] : [box.x, box.y + (1 - share) * box.h]);
  const gradient = pen.context.createLinearGradient(...at(0), ...at(1));
  for (let i = 0; i < 256; i += 15) gradient.addColorStop(i / 255, `rgb(${palette[i]})`);
  pen.context.fillStyle = gradient;
  pen.context.fillRect(box.x, box.y, box.w, box.h);
  pen.context.fillStyle = floored ? `rgb(${BELOW_FLOOR.slice(0, 3)})` : "transparent";
  pen.context.fillRect(...(lying ? [box.x - 8, box.y, 8, box.h] : [box.x, box.y + box.h, box.w, 8]));
  pen.text(label, ...(lying ? [box.x - 12, box.y + 6] : [box.x, box.y - 14]), { align: lying ? "right" : "left" });
  for (const tick of scale.ticks(lying ? 4 : 5)) {
    const [x, y] = at(scale.share(tick));
    pen.text(number(tick), ...(lying ? [x, y + 21] : [x + box.w + 5, y]), { size: 11, align: lying ? "center" : "left" });
  }
}
