// Reads an equation such as "bhqd,bhkd->bhqk".
import { fail, show } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { type Shape, showShape } from "../../core/shapes.js";

/** A letter, or for an axis of the ellipsis its distance from the last such axis. */
export type Label = string | number;

export interface Equation {
  /** A label for each axis of each operand. */
  readonly inputs: readonly (readonly Label[])[];
  readonly output: readonly Label[];
}

const ELLIPSIS = "...";
const TERM = /^[a-zA-Z]*(\.\.\.[a-zA-Z]*)?$/;

const lettersOf = (term: string): string[] => [...term.replace(ELLIPSIS, "")];

function labelsOf(term: string, hidden: number): Label[] {
  const [before, after] = term.split(ELLIPSIS);
  return after === undefined ? [...before] : [...before, ...range(hidden).reverse(), ...after];
}

/** Without an arrow, the result has the ellipsis, then the letters that occur once, in the order of their codes. */
function impliedOutput(letters: readonly string[]): string {
  const single = letters.filter((letter) => letters.indexOf(letter) === letters.lastIndexOf(letter));
  return ELLIPSIS + single.sort().join("");
}

export function parseEquation(equation: string, shapes: readonly Shape[]): Equation {
  const [left, right, extra] = equation.replaceAll(" ", "").split("->");
  const terms = left.split(",");
  if (extra !== undefined || ![...terms, right ?? ""].every((term) => TERM.test(term)))
    fail("INVALID_ARGUMENT", `equation must be like "...ij,jk->...ik", got ${show(equation)}`);
  if (terms.length !== shapes.length)
    fail("INVALID_ARGUMENT", `${show(equation)} has ${terms.length} terms, for ${shapes.length} tensors`);
  const hidden = terms.map((term, i) => {
    const unnamed = shapes[i].length - lettersOf(term).length;
    if (unnamed === 0 || (unnamed > 0 && term.includes(ELLIPSIS))) return unnamed;
    return fail("INVALID_SHAPE", `tensors[${i}] is ${showShape(shapes[i])}, which does not fit ${show(term)}`);
  });
  const letters = terms.flatMap(lettersOf);
  const result = right ?? impliedOutput(letters);
  const misfit = lettersOf(result).find((letter, i, all) => !letters.includes(letter) || all.indexOf(letter) < i);
  if (misfit) fail("INVALID_ARGUMENT", `${show(misfit)} must be in an input, and only once in the result`);
  const widest = hidden.reduce((a, b) => Math.max(a, b));
  return { inputs: terms.map((term, i) => labelsOf(term, hidden[i])), output: labelsOf(result, widest) };
}
