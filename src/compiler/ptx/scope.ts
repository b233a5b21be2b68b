// The names that a pair of braces declares. Scopes are flattened, so each scope gives its names a unique suffix.
import { remember } from "../../core/collections.js";
import { type Group, type Name, named, type Register, type Variable, vector } from "./model.js";
import type { Head } from "./variable-parser.js";

export type Binding = Register | Name | Group;
type RegisterShape = Pick<Head, "type" | "lanes">;

export class Scope {
  readonly labels = new Set<string>();
  private readonly declared = new Map<string, RegisterShape & { readonly count?: number }>();
  private readonly bindings = new Map<string, Binding>();

  constructor(
    private readonly suffix: string,
    private readonly outer: (name: string) => Binding | undefined = () => undefined,
    private readonly parent?: Scope,
  ) {}

  nested(suffix: string): Scope {
    return new Scope(this.suffix + suffix, (name) => this.lookUp(name), this);
  }

  declareRegisters(name: string, { type, lanes }: RegisterShape, count?: number): void {
    this.declared.set(count === undefined ? name : `${name}<>`, { type, lanes, count });
  }

  /** Compilers declare `param0` anew for each call. Such parameters keep their name, and so share their memory. */
  declareVariable(variable: Variable): Variable {
    const name = variable.space === "param" || !this.parent ? variable.name : variable.name + this.suffix;
    this.bindings.set(variable.name, named(name));
    return { ...variable, name };
  }

  lookUp(name: string): Binding | undefined {
    const known = this.bindings.get(name);
    if (known) return known;
    const [unique, shape] = this.find(name);
    if (!shape) return this.outer(name);
    const { type, lanes } = shape;
    const register = (part: string): Register => ({ kind: "register", name: unique + this.suffix + part, type });
    const create = (): Binding =>
      lanes > 1 ? vector([..."xyzwstuv"].slice(0, lanes).map((lane) => register(`$${lane}`))) : register("");
    const binding = remember(this.bindings, unique, create);
    this.bindings.set(name, binding);
    return binding;
  }

  label(name: string): string | undefined {
    return this.labels.has(name) ? name + this.suffix : this.parent?.label(name);
  }

  /** A register's declaration, and its name without leading zeros in its number. */
  private find(name: string): [string, RegisterShape | undefined] {
    const digits = /\d{1,9}$/.exec(name)?.[0] ?? "";
    // In `%r1<4>` the prefix itself ends in a digit, so try every split.
    for (let length = digits.length; length > 0; length--) {
      const prefix = name.slice(0, -length);
      const number = Number(name.slice(-length));
      const family = this.declared.get(`${prefix}<>`);
      if (family && number < (family.count ?? 0)) return [prefix + number, family];
    }
    return [name, this.declared.get(name)];
  }
}
