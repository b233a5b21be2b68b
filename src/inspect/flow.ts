// An entry's basic blocks, with their loops and the points where divergent threads reconverge.

import type { Entry, Instruction } from "../compiler/ptx/model.js";
import { lastOf, remember } from "../core/collections.js";

export interface Block {
  readonly index: number;
  readonly instructions: Instruction[];
  readonly successors: Block[];
  readonly predecessors: Block[];
  /** The loops around it. */
  readonly loops: Loop[];
  /** Its rank in a reverse post-order in which a loop's blocks come before those that follow the loop. */
  order: number;
}

export interface Loop {
  readonly header: Block;
  readonly blocks: Set<Block>;
}

export const endsBlock = ({ opcode }: Instruction): boolean => /^(bra|ret|exit)\b/.test(opcode);

function split({ body }: Entry): Block[] {
  const blocks: Block[] = [];
  const labels = new Map<string, number>();
  let open: Block | undefined;
  for (const statement of body) {
    if (statement.kind === "label") {
      open = undefined;
      labels.set(statement.name, blocks.length);
    }
    if (statement.kind !== "instruction") continue;
    if (!open) {
      open = { index: blocks.length, instructions: [], successors: [], predecessors: [], loops: [], order: 0 };
      blocks.push(open);
    }
    open.instructions.push(statement);
    if (endsBlock(statement)) open = undefined;
  }
  for (const block of blocks) {
    const last = lastOf(block.instructions);
    const [target] = last.operands;
    const jump = endsBlock(last) && target?.kind === "name" ? labels.get(target.name) : undefined;
    const fall = !endsBlock(last) || last.guard ? block.index + 1 : undefined;
    for (const index of new Set([jump, fall])) {
      const next = blocks[index ?? -1];
      next?.predecessors.push(block);
      if (next) block.successors.push(next);
    }
  }
  return blocks;
}

/** Depth first, without recursion, since an unrolled kernel can have thousands of blocks in a row. */
function postOrder<T>(root: T, nextOf: (node: T) => readonly T[], onBackEdge?: (from: T, to: T) => void): T[] {
  const done: T[] = [];
  const seen = new Set([root]);
  const open = new Set([root]);
  for (const stack = [{ node: root, rest: nextOf(root).toReversed() }]; stack.length > 0; ) {
    const { node, rest } = lastOf(stack);
    const next = rest.pop();
    if (next === undefined) {
      done.push(node);
      open.delete(node);
      stack.pop();
    } else if (open.has(next)) onBackEdge?.(node, next);
    else if (!seen.has(next)) {
      seen.add(next);
      open.add(next);
      stack.push({ node: next, rest: nextOf(next).toReversed() });
    }
  }
  return done;
}

export class Flow {
  readonly blocks: readonly Block[];
  readonly loops: readonly Loop[];

  constructor(entry: Entry) {
    this.blocks = split(entry);
    const [first] = this.blocks;
    const loops = new Map<Block, Loop>();
    const addLoop = (latch: Block, header: Block): void => {
      const loop = remember(loops, header, () => ({ header, blocks: new Set([header]) }));
      for (const block of postOrder(latch, (it) => (it === header ? [] : it.predecessors))) loop.blocks.add(block);
    };
    if (first) postOrder(first, (it) => it.successors, addLoop);
    this.loops = [...loops.values()];
    for (const loop of this.loops) for (const block of loop.blocks) block.loops.push(loop);

    // What is visited first ends up last, so a loop's exit is visited before its body.
    const exitsFirst = ({ successors, loops: own }: Block): Block[] => {
      const shared = (next: Block): number => own.filter(({ blocks }) => blocks.has(next)).length;
      return successors.toSorted((a, b) => shared(a) - shared(b));
    };
    for (const [i, block] of (first ? postOrder(first, exitsFirst) : []).reverse().entries()) block.order = i;
  }

  /** The immediate post-dominator of each block, or undefined where that is the kernel's exit. */
  postDominators(): (Block | undefined)[] {
    const { blocks } = this;
    const end = blocks.length;
    const leaves = ({ successors, instructions }: Block): boolean =>
      successors.length === 0 || /^(ret|exit)\b/.test(lastOf(instructions).opcode);
    const before = (index: number): number[] =>
      (index === end ? blocks.filter(leaves) : blocks[index].predecessors).map((it) => it.index);
    const visited = postOrder(end, before);
    const rank = new Map(visited.map((index, i) => [index, i]));
    const join: number[] = [];
    join[end] = end;
    const common = (a: number, b: number): number => {
      while (a !== b) {
        if ((rank.get(a) ?? 0) < (rank.get(b) ?? 0)) a = join[a];
        else b = join[b];
      }
      return a;
    };
    for (let changed = true; changed; ) {
      changed = false;
      for (const index of visited.slice(0, -1).reverse()) {
        const after = [...blocks[index].successors.map((it) => it.index), ...(leaves(blocks[index]) ? [end] : [])];
        const found = after.filter((it) => join[it] !== undefined).reduce(common);
        changed ||= join[index] !== found;
        join[index] = found;
      }
    }
    return blocks.map(({ index }) => blocks[join[index]]);
  }

  /** The blocks that can run after `block` and before `join`. */
  between(block: Block, join: Block | undefined): Set<Block> {
    const onward = (it: Block): Block[] => it.successors.filter((next) => next !== join);
    return new Set(onward(block).flatMap((next) => postOrder(next, onward)));
  }
}
