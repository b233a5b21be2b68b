// PyTorch runs in a process of its own, and takes one JSON request a line. Tensors travel as safetensors files.
import { type ChildProcessByStdio, spawn } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { fileURLToPath } from "node:url";
import { copy, type Tensor } from "warpsmith";
import { saveSafetensors } from "warpsmith/io";
import { mapValues } from "#internal/core";
import { firstPeriod, type Peer, type PeerMethod } from "../workload.js";

const SCRIPT = fileURLToPath(new URL("../../../bench/peers/pytorch.py", import.meta.url));
const INSTALLED = fileURLToPath(new URL("../../../.tools/pytorch/bin/python", import.meta.url));
/** Importing PyTorch from a cold disk is slow. */
export const START_SECONDS = 60;

/** PyTorch is absent, or could not do what it was asked. */
export class PyTorchError extends Error {
  constructor(
    reason: string,
    readonly inCapture = false,
  ) {
    super(inCapture ? reason : `PyTorch: ${reason}`);
  }
}

/** One Python process. It ends at its first error. */
class Session {
  isOver = false;
  private readonly child: ChildProcessByStdio<Writable, Readable, null>;
  private readonly replies: AsyncIterator<string>;
  private ending = "the process ended";

  constructor(device: string, threads: number) {
    const python = process.env.PYTHON ?? (existsSync(INSTALLED) ? INSTALLED : "python3");
    this.child = spawn(python, [SCRIPT, device, String(threads)], { stdio: ["pipe", "pipe", "inherit"] });
    // After either error the replies end, which `reply` reports.
    this.child.stdin.on("error", () => {});
    this.child.on("error", ({ message }) => {
      this.ending = message;
    });
    this.replies = createInterface({ input: this.child.stdout })[Symbol.asyncIterator]();
  }

  /** PyTorch's version, once it has loaded. */
  greeting(): Promise<string> {
    const timer = setTimeout(() => {
      this.ending = `it did not start within ${START_SECONDS} s`;
      this.child.kill("SIGKILL");
    }, 1000 * START_SECONDS);
    return this.reply<string>().finally(() => clearTimeout(timer));
  }

  ask<T>(request: object): Promise<T> {
    this.child.stdin.write(`${JSON.stringify(request)}\n`);
    return this.reply();
  }

  close(): void {
    this.child.stdin.end();
  }

  private async reply<T>(): Promise<T> {
    const line = await this.replies.next();
    const { value, error, inCapture } = line.done ? { error: this.ending } : JSON.parse(line.value);
    if (error === undefined) return value;
    this.isOver = true;
    this.child.kill("SIGKILL");
    throw new PyTorchError(error, inCapture);
  }
}

async function saveAndFree(file: string, tensors: Record<string, Tensor>): Promise<void> {
  await saveSafetensors(file, tensors);
  for (const tensor of Object.values(tensors)) tensor.dispose();
}

/**
 * Uses `PYTHON`, else the Python that `bench/setup.sh` installs, else `python3`. If that has no PyTorch for this kind
 * of device, it gives the reason.
 */
export async function pyTorchPeer(device: "cpu" | "cuda", threads: number): Promise<Peer | string> {
  let session = new Session(device, threads);
  const version = await session.greeting().catch((error: PyTorchError) => error);
  if (version instanceof PyTorchError) return version.message;

  const folder = mkdtempSync(join(tmpdir(), "warpsmith-bench-"));
  const file = join(folder, "tensors.safetensors");
  const prepare = async (request: object, capture: boolean): Promise<PeerMethod> => {
    try {
      if (session.isOver) {
        session = new Session(device, threads);
        await session.greeting();
      }
      return await session.ask({ ...request, action: "prepare", file, capture });
    } catch (error) {
      if (!(error instanceof PyTorchError && error.inCapture)) throw error;
      return { ...(await prepare(request, false)), whyNotCaptured: error.message };
    }
  };
  return {
    name: "PyTorch",
    version,
    async prepare({ torch: expression, compile = false, attentionBackEnds = [], inputs }, tensors, pass) {
      await saveAndFree(
        file,
        mapValues(tensors, (tensor, name) => firstPeriod(tensor, inputs[name])),
      );
      return {
        method: await prepare({ expression, compile, attentionBackEnds, inputs, ...pass }, device === "cuda"),
        async errorOf(ours) {
          // The host would take far longer to put a channels-last result in order.
          await saveAndFree(file, { ours: copy(ours, { layout: "contiguous" }) });
          return (await session.ask<number | null>({ action: "check", file })) ?? Number.NaN;
        },
        time: (passes) => session.ask({ action: "time", passes }),
        async close() {
          if (!session.isOver) await session.ask({ action: "release" });
        },
      };
    },
    close() {
      session.close();
      rmSync(folder, { recursive: true });
    },
  };
}
