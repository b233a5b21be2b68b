import type { Backend } from "../../backends/backend.js";
import type { TensorMapLayout } from "../../core/tensor-map.js";
import type { Origin } from "./view.js";

/** Enough for one plan to serve every layer of a model. */
const MAX_ENCODINGS = 512;

interface Encoding {
  readonly address: number;
  readonly bytes: Uint8Array;
  /**
   * The encoding that was bound after this one last time. A model's layers come in the same order, so this spares a
   * lookup.
   */
  next: Encoding | undefined;
}

/** A tensor map among a step's parameters. Encoding takes longer than a launch, so it is done once for each address. */
export class PlannedMap {
  private readonly encodings = new Map<number, Encoding>();
  private bound: Encoding | undefined;

  constructor(
    private readonly origin: Origin,
    private readonly layout: TensorMapLayout,
    /** The map's bytes within the parameters. */
    private readonly bytes: Uint8Array,
  ) {}

  /** Points the map at its tensor, given the address of each slot. */
  bind(backend: Backend, addresses: Float64Array): void {
    const { origin, bound } = this;
    const address = addresses[origin.slot] + origin.byteOffset;
    if (bound?.address === address) return;
    const encoding = bound?.next?.address === address ? bound.next : this.encodingOf(backend, address);
    this.bytes.set(encoding.bytes);
    if (bound) bound.next = encoding;
    this.bound = encoding;
  }

  private encodingOf(backend: Backend, address: number): Encoding {
    const { encodings } = this;
    const known = encodings.get(address);
    if (known) return known;
    const encoding = { address, bytes: new Uint8Array(this.bytes.length), next: undefined };
    backend.encodeTensorMap(this.layout, address, encoding.bytes);
    if (encodings.size >= MAX_ENCODINGS) {
      // A dropped encoding must not keep the others alive.
      for (const dropped of encodings.values()) dropped.next = undefined;
      encodings.clear();
    }
    encodings.set(address, encoding);
    return encoding;
  }
}
