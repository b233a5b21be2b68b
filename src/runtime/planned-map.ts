import type { Backend } from "../backends/backend.js";
import type { TensorMapLayout } from "../core/tensor-map.js";
import type { Origin } from "./view.js";

/** Enough for one plan to serve every layer of a model. */
const MAX_ENCODINGS = 512;

/** A tensor map among a step's parameters. Encoding takes longer than a launch, so it is done once for each address. */
export class PlannedMap {
  private readonly encodings = new Map<number, Uint8Array>();
  private address = -1;

  constructor(
    private readonly origin: Origin,
    private readonly layout: TensorMapLayout,
    /** Its place in the parameters. */
    private readonly bytes: Uint8Array,
  ) {}

  /** Points it at its tensor, given the address of each slot. */
  bind(backend: Backend, addresses: Float64Array): void {
    const { origin, encodings, bytes } = this;
    const address = addresses[origin.slot] + origin.byteOffset;
    if (address === this.address) return;
    const known = encodings.get(address);
    if (known) bytes.set(known);
    else {
      backend.encodeTensorMap(this.layout, address, bytes);
      if (encodings.size >= MAX_ENCODINGS) encodings.clear();
      encodings.set(address, bytes.slice());
    }
    this.address = address;
  }
}
