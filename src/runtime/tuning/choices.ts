// Planning is a series of decisions. The cost model makes each, unless a tuning record has a preference.
import { minBy } from "../../core/collections.js";
import { isPlainObject } from "../../core/errors.js";

/** An option is named by its contents and not by its place in a list, so a record outlives changes to the list. */
export interface Choice {
  readonly what: string;
  readonly choice: unknown;
}

/** A decision that had more than one contender. Each contender is named by canonical JSON. */
export interface Decision {
  readonly what: string;
  readonly chosen: string;
  /** Cheapest first by the cost model. */
  readonly contenders: readonly string[];
}

/** No cost model is so far off that an option beyond this multiple of the least cost would win. */
const MAX_COST_RATIO = 8;

/** JSON with its keys in order, so that a file still matches after another tool has rewritten it. */
export function canonical(value: unknown): string {
  return JSON.stringify(value, (_, item: unknown) =>
    isPlainObject(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}

export class Choices {
  constructor(
    /** Where several preferences apply, the last wins. */
    readonly preferences: readonly Choice[] = [],
    /** If given, every decision is added to this list. */
    private readonly log?: Decision[],
  ) {}

  /** The same preferences, for a dry run, whose decisions are not the plan's. */
  unlogged(): Choices {
    return new Choices(this.preferences);
  }

  /** Whether anything but the cost model has a say in this decision, or wants to hear of it. */
  isOpen(what: string): boolean {
    return this.log !== undefined || this.preferences.some((it) => it.what === what);
  }

  /** A preference counts only if it names one of the options, so none can lead to an illegal plan. */
  decide<T>(what: string, options: readonly T[], cost: (option: T) => number, name: (option: T) => unknown): T {
    if (options.length < 2 || !this.isOpen(what)) return minBy(options, cost);
    const wanted = this.preferences.filter((it) => it.what === what).map(({ choice }) => canonical(choice));
    const ranked = options.map((option) => ({ option, cost: cost(option) })).sort((a, b) => a.cost - b.cost);
    const limit = ranked[0].cost > 0 ? MAX_COST_RATIO * ranked[0].cost : Number.MAX_VALUE;
    const names = ranked.filter((it, rank) => rank === 0 || it.cost <= limit).map((it) => canonical(name(it.option)));
    const chosen = wanted.findLast((it) => names.includes(it)) ?? names[0];
    const contenders = [...new Set(names)];
    if (contenders.length > 1) this.log?.push({ what, chosen, contenders });
    return ranked[names.indexOf(chosen)].option;
  }
}
