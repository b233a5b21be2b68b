import { CompiledFunction } from "./compiled.js";

export class Compiler {
  compile<Inputs extends unknown[], Result>(fn: (...inputs: Inputs) => Result): CompiledFunction<Inputs, Result> {
    return new CompiledFunction(fn);
  }

  dispose(): void {}
}
