// The three small charts under the landscapes.

const DASHES = [[], [6, 3], [2, 3], [8, 3, 2, 3]]; // variants differ by more than colour

/** Draws the axes, and returns the map from data to canvas. */
function paintAxes(pen, box, x, y, title, xLabel) {
  const place = (a, b) =>
    known(a) && known(b) ? [box.x + x.share(a) * box.w, box.y + (1 - y.share(b)) * box.h] : [NaN, NaN];
  const bottom = box.y + box.h;
  pen.text(title, box.x, box.y - 16, { bold: true, max: box.w });
  pen.text(xLabel, box.x + box.w / 2, bottom + 29, { align: "center", faint: true, size: 11, max: box.w });
  for (const tick of y.ticks()) {
    const at = box.y + (1 - y.share(tick)) * box.h;
    pen.line([[box.x, at], [box.x + box.w, at]], { alpha: 0.12 });
    pen.text(number(tick), box.x - 6, at, { align: "right", size: 11, faint: true });
  }
  for (const tick of x.ticks()) {
    pen.text(number(tick), box.x + x.share(tick) * box.w, bottom + 12, { align: "center", size: 11, faint: true });
  }
  pen.line([[box.x, box.y], [box.x, bottom], [box.x + box.w, bottom]], { alpha: 0.5 });
  return place;
}

function rangeOf(values) {
  const seen = values.filter(known);
  return seen.length ? [seen.reduce((a, b) => Math.min(a, b)), seen.reduce((a, b) => Math.max(a, b))] : [0, 1];
}

/** `curves` has {look, steps, values} for each variant. */
function paintLearningCurves(pen, box, curves, step, steps, { metric, unit, log }) {
  const [low, high] = rangeOf(curves.flatMap((curve) => curve.values));
  const x = makeScale(...rangeOf([...steps, ...curves.flatMap((curve) => curve.steps)]), false);
  const place = paintAxes(pen, box, x, makeScale(low, high, log && low > 0), `${metric} through training`, unit);
  const at = box.x + x.share(step) * box.w;
  pen.line([[at, box.y], [at, box.y + box.h]], { alpha: 0.45 });
  for (const { look, steps, values } of curves) {
    pen.line(steps.map((each, i) => place(each, values[i])), { ...look, width: 1.6 });
    const now = steps.findLastIndex((each) => each <= step); // no dot before the curve starts
    pen.dot(place(steps[now], values[now]), 4.5, look.colour, pen.ink);
  }
}

function paintSection(pen, box, panels, section, scale, metric) {
  const x = makeScale(0, 1, false);
  paintAxes(pen, box, x, scale, `${metric} along the white line`, "from its dark end to its light end");
  for (const { shares, size, look } of panels) {
    const points = between(...section, 160).map((at, i) => [box.x + (i / 160) * box.w, box.y + (1 - sample(shares, size, at)) * box.h]);
    pen.line(points, { ...look, width: 1.6 });
  }
}

/** Each panel's `slopes` are [radius, percentile]. The chart has the 95th; a table has them all. */
function paintLipschitz(pen, box, panels, { radii, percentiles }, chosen, highest) {
  const extent = panels[0]?.extent ?? 1;
  const rows = 15 * (panels.length + 1);
  const chart = { ...box, h: box.h - rows };
  const [x, y] = [makeScale(0, extent, false), makeScale(0, highest || 1, false)];
  const place = paintAxes(pen, chart, x, y, "Lipschitz estimate, 95th percentile", "");
  const at = box.x + radii[chosen] * box.w;
  pen.line([[at, chart.y], [at, chart.y + chart.h]], { alpha: 0.45, dash: [4, 4] });
  const top = chart.y + chart.h + 30;
  const column = (k) => box.x + box.w - 48 * (percentiles.length - 1 - k);
  pen.text(`radius ${number(radii[chosen] * extent)}`, box.x - 30, top, { size: 11, faint: true });
  percentiles.forEach((p, k) => pen.text(`${p}th`, column(k), top, { align: "right", size: 11, faint: true }));
  panels.forEach(({ slopes, look, name }, row) => {
    const slope = (i, k = percentiles.indexOf(95)) => slopes[i * percentiles.length + k];
    pen.line(radii.map((radius, i) => place(radius * extent, slope(i))), { ...look, width: 1.6 });
    pen.dot(place(radii[chosen] * extent, slope(chosen)), 4.5, look.colour, pen.ink);
    const line = top + 15 * (row + 1);
    pen.text(name, box.x - 30, line, { size: 11, colour: look.colour, bold: true, max: 76 });
    percentiles.forEach((_, k) => pen.text(number(slope(chosen, k)), column(k), line, { align: "right", size: 11 }));
  });
}
