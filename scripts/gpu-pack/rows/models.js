// Whole ONNX models with seeded weights, checked against the CPU and timed.
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { openDevice } from "warpsmith";
import * as onnx from "warpsmith/onnx";
import { remember } from "#internal/core";
import { alternate, scaleOf } from "../../../build/bench/measure.js";
import {
  assertOutputsClose,
  feedsFor,
  picture,
  sentences,
  sessionRunner,
  writeWithWeights,
} from "../../../test/support/onnx-models.js";

/** Both devices work in f32, and differ only in the order of their sums. */
const TOLERANCE = 1e-4;

function rowsOf(small) {
  const { size } = scaleOf(small);
  const models = {
    [size("resnet-50", "resnet-small")]: (batch) => ({
      pixel_values: picture([batch, 3, ...size([224, 224], [16, 16])]),
    }),
    [size("bert-base", "bert-small")]: (batch) => sentences(batch, size(128, 8), size(30522, 32)),
  };
  return Object.entries(models).flatMap(([model, feedsOf]) =>
    [1, size(32, 2)].map((batch) => ({ name: `${model}, batch ${batch}`, model, batch, feedsOf })),
  );
}

export const list = ({ small }) => rowsOf(small).map(({ name }) => ({ name }));

async function withSession(path, device, use) {
  const session = await onnx.InferenceSession.create(path, { device });
  try {
    return await use(session);
  } finally {
    await session.release();
  }
}

export function open({ small }) {
  const gpu = openDevice("cuda");
  const cpu = openDevice("cpu");
  // The runner removes its temporary folder, which holds this one.
  const folder = mkdtempSync(join(tmpdir(), "models-"));
  const paths = new Map();
  return async ({ name }, report) => {
    const { model, batch, feedsOf } = rowsOf(small).find((it) => it.name === name);
    report({ step: "on the CPU" });
    const path = remember(paths, model, () => writeWithWeights(model, folder));
    const feeds = feedsFor(onnx, feedsOf(batch));
    const want = await withSession(path, cpu, (session) => session.run(feeds));
    return withSession(path, gpu, async (session) => {
      report({ step: "checking" });
      assertOutputsClose(await session.run(feeds), want, TOLERANCE);
      report({ step: "timing" });
      const [{ milliseconds }] = await alternate([sessionRunner(session, feeds)], scaleOf(small).effort);
      report({ step: "checking a replay" });
      assertOutputsClose(await session.run(feeds), want, TOLERANCE);
      return { figures: [{ name: `${name}, f32, with its copies`, unit: "ms", value: milliseconds, goal: "" }] };
    });
  };
}
