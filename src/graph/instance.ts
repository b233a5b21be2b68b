// A compiled function at one signature of its inputs.

import { MAIN_STREAM } from "../backends/backend.js";
import { remember } from "../core/collections.js";
import type { Graph } from "../runtime/capture/graph.js";
import type { Device } from "../runtime/device.js";
import { MAX_ALIGNMENT } from "../runtime/plan/view.js";
import type { Tensor } from "../runtime/tensor.js";
import { type ArenaPlan, planArena } from "./arena.js";
import type { Optimized } from "./optimize.js";
import { fitsArena, Run } from "./run.js";
import type { Block, Place, Schedule } from "./schedule.js";
import type { Workspace } from "./workspace.js";

/** Reasoned and not measured: a launch costs the host about as long as a GPU takes to copy this much. */
const BYTES_PER_LAUNCH = 2 * 2 ** 20;

/**
 * A CUDA graph has fixed addresses, so inputs are copied into the arena before it and results out of it afterwards. This
 * gives those blocks, unless the copies would cost more than the graph saves, or would hide a write or a packed weight.
 */
function blocksToStage({ steps, blocks, results }: Schedule, { written }: Optimized): Block[] | undefined {
  const staged = blocks.filter(({ kind, last }) => kind === "result" || (kind === "input" && last >= 0));
  const isPacked = (block: Block): boolean =>
    steps.some(
      (step) =>
        "plan" in step && step.plan.derivations.some(({ source }) => (step.args[source] as Place).block === block),
    );
  const isHidden = (block: Block): boolean =>
    block.value !== undefined && (written.has(block.value) || isPacked(block));
  if (
    staged.some((block) => !fitsArena(block) || isHidden(block)) ||
    results.some(({ block }) => block.kind === "made")
  )
    return undefined;
  const cost = staged.reduce((sum, { bytes }) => sum + 1 + bytes / BYTES_PER_LAUNCH, 0);
  return cost < steps.length ? staged : undefined;
}

interface Replay {
  readonly graph: Graph;
  readonly constants: readonly Tensor[];
}

export class Instance {
  readonly memory: ArenaPlan<Block>;
  /** Absent where the steps are always issued one by one. */
  private staging: { blocks: readonly Block[]; memory: ArenaPlan<Block> } | undefined;
  private runs = 0;
  private replay: Replay | undefined;

  constructor(
    readonly schedule: Schedule,
    private readonly graph: Optimized,
    private readonly workspace: Workspace,
  ) {
    this.memory = planArena(this.temporaries);
  }

  /** `given` holds `constants` and the inputs. It must be called outside any scope. */
  run(given: readonly Tensor[], constants: readonly Tensor[]): Tensor[] {
    // A decoder meets most of its lengths once, so a graph is made only for a second run.
    if (++this.runs === 2 && this.device.kind !== "cpu") this.planStaging();
    if (this.staging) return this.runStaged(given, constants, this.staging);
    const { offsets, bytes } = this.memory;
    const run = new Run(this.device, given, this.workspace.arena(bytes), offsets);
    try {
      // Running out of memory must not leave a write half done.
      for (const { block } of this.schedule.results) if (block.kind === "result") run.memoryOf(block);
      run.issue(this.schedule);
      return this.resultsOf(run);
    } finally {
      run.dispose();
    }
  }

  /** Lets go of the CUDA graph, if there is one. The next run makes another. */
  dispose(): void {
    this.replay?.graph.dispose();
    this.replay = undefined;
    this.workspace.replaying.delete(this);
  }

  private get device(): Device {
    return this.workspace.device;
  }

  private get temporaries(): Block[] {
    return this.schedule.blocks.filter((block) => block.kind === "temporary" && fitsArena(block));
  }

  private resultsOf(run: Run): Tensor[] {
    const made = new Map<Place, Tensor>();
    return this.schedule.results.map((place) => remember(made, place, () => run.result(place)));
  }

  private planStaging(): void {
    const blocks = blocksToStage(this.schedule, this.graph);
    if (!blocks) return;
    // An input has room to keep its alignment.
    const lifetimes = new Map(
      [...this.temporaries, ...blocks].map((block) => [
        block.kind === "input" ? { ...block, bytes: block.bytes + MAX_ALIGNMENT } : block,
        block,
      ]),
    );
    const { offsets, bytes } = planArena([...lifetimes.keys()]);
    this.staging = {
      blocks,
      memory: {
        bytes,
        offsets: new Map(Array.from(offsets, ([lifetime, offset]) => [lifetimes.get(lifetime) as Block, offset])),
      },
    };
  }

  private runStaged(
    given: readonly Tensor[],
    constants: readonly Tensor[],
    { blocks, memory }: NonNullable<Instance["staging"]>,
  ): Tensor[] {
    const { device, workspace } = this;
    const arena = workspace.arena(memory.bytes);
    const inside = new Run(device, given, arena, memory.offsets);
    const outside = new Run(device, given, arena, new Map());
    const transfer = (kind: Block["kind"], to: Run, from: Run): void => {
      for (const block of blocks)
        if (block.kind === kind && block.bytes > 0)
          device.kernels.copy(to.addressOf(block), from.addressOf(block), block.bytes, MAIN_STREAM);
    };
    try {
      for (const block of blocks) outside.memoryOf(block);
      if (this.replay?.constants !== constants) {
        this.dispose();
        this.replay = { graph: device.capture(() => inside.issue(this.schedule)), constants };
        workspace.replaying.add(this);
      }
      transfer("input", inside, outside);
      (this.replay as Replay).graph.replay();
      transfer("result", outside, inside);
      return this.resultsOf(outside);
    } finally {
      inside.dispose();
      outside.dispose();
    }
  }
}
