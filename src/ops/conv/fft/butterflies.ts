// Radix-2 fast Fourier transforms, unrolled while a kernel is traced, so that every twiddle factor is a constant.
// Each reads all its inputs before it gives its first output, and so can work in place.
import type { Real } from "../../../core/arithmetic.js";

export interface Complex<V> {
  readonly re: V;
  readonly im: V;
}

type Read<T> = (index: number) => T;
type Write<T> = (index: number, value: T) => void;
type Transform<From, To> = (points: number, read: Read<From>, write: Write<To>) => void;

const real = <V extends Real<V>>(re: V): Complex<V> => ({ re, im: re.constant(0) });

/** The transforms of the even and of the odd inputs. */
function halves<From, To>(transform: Transform<From, To>, points: number, read: Read<From>): To[][] {
  return [0, 1].map((parity) => {
    const results: To[] = [];
    const write: Write<To> = (index, value) => {
      results[index] = value;
    };
    transform(points / 2, (index) => read(2 * index + parity), write);
    return results;
  });
}

/** z × e^(2πi × revolutions). */
function rotate<V extends Real<V>>({ re, im }: Complex<V>, revolutions: number): Complex<V> {
  if (revolutions === 0) return { re, im };
  const cos = Math.cos(2 * Math.PI * revolutions);
  const sin = Math.sin(2 * Math.PI * revolutions);
  return { re: re.fma(cos, im.mul(-sin)), im: im.fma(cos, re.mul(sin)) };
}

/** Σₙ x[n] e^(−2πi nk / points). With the real and imaginary parts swapped on both sides, it is its own inverse. */
export function complexFft<V extends Real<V>>(points: number, read: Read<Complex<V>>, write: Write<Complex<V>>): void {
  if (points === 1) {
    write(0, read(0));
    return;
  }
  const [even, odd] = halves(complexFft<V>, points, read);
  for (const [k, a] of even.entries()) {
    if (4 * k === points) {
      // A rotation by 90° only swaps the real and imaginary parts.
      write(k, { re: a.re.add(odd[k].im), im: a.im.sub(odd[k].re) });
      write(k + points / 2, { re: a.re.sub(odd[k].im), im: a.im.add(odd[k].re) });
    } else {
      const b = rotate(odd[k], -k / points);
      write(k, { re: a.re.add(b.re), im: a.im.add(b.im) });
      write(k + points / 2, { re: a.re.sub(b.re), im: a.im.sub(b.im) });
    }
  }
}

/** The frequencies 0 to points / 2 of real inputs. The others are their conjugates. */
export function realFft<V extends Real<V>>(points: number, read: Read<V>, write: Write<Complex<V>>): void {
  if (points === 1) {
    write(0, real(read(0)));
    return;
  }
  const [even, odd] = halves(realFft<V>, points, read);
  write(0, real(even[0].re.add(odd[0].re)));
  write(points / 2, real(even[0].re.sub(odd[0].re)));
  for (let k = 1; k < points / 4; k++) {
    const a = even[k];
    const b = rotate(odd[k], -k / points);
    write(k, { re: a.re.add(b.re), im: a.im.add(b.im) });
    write(points / 2 - k, { re: a.re.sub(b.re), im: b.im.sub(a.im) });
  }
  if (points >= 4) write(points / 4, { re: even[points / 4].re, im: odd[points / 4].re.neg() });
}

/** The inverse of `realFft`, except that the results are `points` times too large. */
export function inverseRealFft<V extends Real<V>>(points: number, read: Read<Complex<V>>, write: Write<V>): void {
  if (points === 1) {
    write(0, read(0).re);
    return;
  }
  const first = read(0).re;
  const last = read(points / 2).re;
  const even = [real(first.add(last))];
  const odd = [real(first.sub(last))];
  for (let k = 1; k < points / 4; k++) {
    const a = read(k);
    const b = read(points / 2 - k);
    even.push({ re: a.re.add(b.re), im: a.im.sub(b.im) });
    odd.push(rotate({ re: a.re.sub(b.re), im: a.im.add(b.im) }, k / points));
  }
  if (points >= 4) {
    const { re, im } = read(points / 4);
    even.push(real(re.mul(2)));
    odd.push(real(im.mul(-2)));
  }
  for (const [parity, half] of [even, odd].entries()) {
    inverseRealFft(
      points / 2,
      (k) => half[k],
      (index, value) => write(2 * index + parity, value),
    );
  }
}
