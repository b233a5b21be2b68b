// A lock between processes: whoever creates the lock's file holds it.
import { lstatSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { errnoOf } from "../../core/errors.js";

/** A lock is held for milliseconds, so one this old was left by a process that died. */
const STALE_MILLISECONDS = 10_000;
const RETRY_MILLISECONDS = 10;

function tryToTake(lock: string): boolean {
  try {
    writeFileSync(lock, "", { flag: "wx" });
    return true;
  } catch (error) {
    if (errnoOf(error) === "EEXIST") return false;
    throw error;
  }
}

function isStale(lock: string): boolean {
  const stats = lstatSync(lock, { throwIfNoEntry: false });
  return stats !== undefined && Math.abs(Date.now() - stats.mtimeMs) > STALE_MILLISECONDS;
}

/**
 * Processes remove a stale lock one at a time, and check it again first. Otherwise one could remove another's new lock.
 */
function breakStale(lock: string): Promise<void> {
  return withLock(lock, () => {
    if (isStale(lock)) rmSync(lock, { force: true });
  });
}

/** Runs `action` while holding `PATH.lock`. */
export async function withLock(path: string, action: () => void): Promise<void> {
  const lock = `${path}.lock`;
  while (!tryToTake(lock)) await (isStale(lock) ? breakStale(lock) : setTimeout(RETRY_MILLISECONDS));
  try {
    action();
  } finally {
    rmSync(lock, { force: true });
  }
}
