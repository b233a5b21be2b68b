import { fail } from "../../../core/errors.js";
import type { Capture } from "../../../runtime/capture/capture.js";

/**
 * A step's right to its slots. It starts when the step's `extend` runs, which in a graph is at each replay, and ends
 * with the cache's next epoch, when the pages may go to another sequence.
 */
export class Lease {
  private granted: number | undefined;

  constructor(
    /** The capture that recorded the `extend`, if there was one. */
    private readonly origin: Capture | undefined,
    private readonly epoch: () => number,
  ) {
    const grant = (): void => {
      this.granted = epoch();
    };
    if (origin) origin.preludes.push({ check: () => {}, run: grant });
    else grant();
  }

  /** Refuses a write to slots that the step no longer owns. While capturing, the check is made at each replay. */
  checkFor(capture: Capture | undefined): void {
    if (!capture) this.check();
    else if (capture !== this.origin) capture.preludes.push({ check: () => this.check(), run: () => {} });
  }

  private check(): void {
    if (this.granted === undefined)
      fail("INVALID_ARGUMENT", "this step's extend was only captured, so it has no slots; replay its graph first");
    if (this.granted !== this.epoch())
      fail("INVALID_ARGUMENT", "the cache was forked, rolled back or freed after this step's extend");
  }
}
