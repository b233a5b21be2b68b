// Happens-before between streams. The emulator runs all work at once, in the order of the calls. So that a missing wait
// still shows, each stream remembers the work of other streams that it has not waited for, and conflicts with it race.
import { fail } from "../../../core/errors.js";
import { MAIN_STREAM } from "../../backend.js";

/** Consecutive work on one stream, as an interval of the race detector's time. */
interface Span {
  readonly stream: number;
  readonly start: number;
  end: number;
}

export class Streams {
  /** For the main stream and each one that is forked and not yet joined, the work that it has not waited for. */
  private readonly unseen = new Map<number, Span[]>([[MAIN_STREAM, []]]);
  /** The work that may run at the same time as the current launch or copy. */
  private concurrent: readonly Span[] = [];
  private last: Span | undefined;

  get isForked(): boolean {
    return this.unseen.size > 1;
  }

  isConcurrent(time: number): boolean {
    const { concurrent } = this;
    for (let i = 0; i < concurrent.length; i++)
      if (time >= concurrent[i].start && time < concurrent[i].end) return true;
    return false;
  }

  /** Notes that all accesses from the time `start` on belong to `stream`. */
  begin(stream: number, start: number): void {
    this.concurrent =
      this.unseen.get(stream) ?? this.refuse(`stream ${stream} got work before it had waited for another`);
    if (this.last?.stream === stream) return;
    this.endSpan(start);
    this.last = { stream, start, end: Infinity };
    for (const [other, spans] of this.unseen) if (other !== stream) spans.push(this.last);
  }

  /** Makes `stream` wait for the stream `on`. `next` is the time at which the next work will start. */
  wait(stream: number, on: number, next: number): void {
    const theirs = this.unseen.get(on);
    if (!theirs) return;
    this.endSpan(next);
    const remaining = this.unseen.get(stream)?.filter((span) => theirs.includes(span)) ?? [...theirs];
    this.unseen.set(stream, remaining);
    // A wait for a later stream is its join. As in a CUDA graph's capture, it then needs a new fork.
    if (on > stream) this.unseen.delete(on);
  }

  checkJoined(action: string): void {
    if (this.isForked) this.refuse(`${action} came before the main stream had waited for its side streams`);
  }

  /** Forgets all forks. After a fault their joins may never come. */
  reset(): void {
    this.unseen.clear();
    this.unseen.set(MAIN_STREAM, []);
    this.last = undefined;
  }

  private endSpan(end: number): void {
    if (this.last) this.last.end = end;
    this.last = undefined;
  }

  private refuse(message: string): never {
    this.reset();
    return fail("KERNEL_FAULT", `race: ${message}`, { kind: "race" });
  }
}
