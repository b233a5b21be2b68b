import { Dense } from "./arrays.js";

/** `[..., m, k]` times `[..., k, n]`, with the batch axes broadcast. */
export function referenceProduct(a, b) {
  const [m, k] = a.shape.slice(-2);
  const n = b.shape.at(-1);
  const rank = Math.max(a.shape.length, b.shape.length);
  const batch = Array.from({ length: rank - 2 }, (_, axis) =>
    Math.max(...[a, b].map(({ shape }) => shape[axis - rank + shape.length] ?? 1)),
  );
  const [startsA, startsB] = [a, b].map(({ shape }) =>
    Dense.from(shape.slice(0, -2), (_, flat) => flat * shape.at(-1) * shape.at(-2)),
  );
  return Dense.from([...batch, m, n], (index) => {
    const left = startsA.at(index.slice(0, -2)) + index.at(-2) * k;
    const right = startsB.at(index.slice(0, -2)) + index.at(-1);
    let sum = 0;
    for (let i = 0; i < k; i++) sum += a.values[left + i] * b.values[right + i * n];
    return sum;
  });
}
