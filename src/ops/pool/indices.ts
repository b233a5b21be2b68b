// A gradient gathers from the windows over each cell, so an index outside its own window would be lost.
import { range } from "../../core/integers.js";
import { layoutOf } from "../../core/shapes.js";
import { checkRange, type RangeRule } from "../../engines/range-check.js";
import { spanOf, unlessEmpty, type Windows } from "../../engines/window/index.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

const FIELDS = ["step", "begin", "end", "divisor", "size", "dilation"] as const;

/** The spatial axes start at coordinate `first`. The scalars are `FIELDS` for each of them. */
function withinWindow(axes: number, first: number, divides: boolean, isDilated: boolean): RangeRule {
  return {
    name: `window ${axes} ${first} ${divides} ${isDilated}`,
    needsCoordinates: true,
    nearest(index, { scalars, coordinates }) {
      let rest = index.max(0);
      const cells = range(axes)
        .toReversed()
        .map((axis) => {
          const [step, begin, end, divisor, size, dilation] = scalars.slice(axis * FIELDS.length);
          const divide = (value: typeof index): typeof index => (divides ? value.div(divisor) : value);
          const undilate = (value: typeof index): typeof index => value.div(dilation);
          const rule = {
            step,
            begin,
            end,
            divisor,
            size,
            divide,
            undilate,
            dilation: isDilated ? dilation : undefined,
          };
          const { from, to } = spanOf(rule, coordinates[first + axis]);
          const outer = axis > 0 ? rest.div(size) : undefined;
          const cell = outer ? rest.sub(outer.mul(size)) : rest;
          rest = outer ?? rest;
          const distance = cell.min(to.sub(1)).sub(from).max(0);
          return { from, to, size, cell: from.add(isDilated ? undilate(distance).mul(dilation) : distance) };
        });
      const [outermost, ...inner] = cells.toReversed();
      return unlessEmpty(
        cells,
        inner.reduce((place, { size, cell }) => place.mul(size).add(cell), outermost.cell),
      );
    },
  };
}

export function checkInWindows(planner: Planner, indices: View, windows: readonly Windows[]): void {
  const isChannelsLast = layoutOf(indices) === "channels-last";
  const values = isChannelsLast ? indices.permute([0, ...windows.map((_, axis) => axis + 2), 1]) : indices;
  const divides = windows.some(({ divisor }) => divisor > 1);
  checkRange(planner, {
    name: "indices",
    values,
    expected: "a cell of its own window, as the forward call with these options gives",
    rule: withinWindow(
      windows.length,
      isChannelsLast ? 1 : 2,
      divides,
      windows.some(({ dilation }) => dilation),
    ),
    scalars: windows.flatMap((window) => FIELDS.map((field) => window[field] ?? 1)),
  });
}
