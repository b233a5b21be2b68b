// A user's program on the entry points. It is compiled strictly, with neither Node's types nor the DOM's.
import { type ConvOptions, conv, type Device, openDevice, type Tensor, WarpsmithError } from "warpsmith";
import { loadSafetensors, saveSafetensors } from "warpsmith/io";
import { f32, input, kernel, output, thread } from "warpsmith/kernel";
import ort, { type InferenceSession } from "warpsmith/onnx";
import type {} from "warpsmith/transformers";

// Exported with no annotation, so that its inferred type must be one that a library's declarations can name.
export const double = kernel({ name: "twice", threads: 4, params: { x: input(f32), y: output(f32) } }, ({ x, y }) => {
  y.store(thread.x, x.load(thread.x).mul(2));
});

export async function compute(device: Device): Promise<number[]> {
  const options: ConvOptions = { activation: "relu" };
  using image = device.tensor([1, 2, 3, 4, 5, 6, 7, 8, 9], { shape: [1, 1, 3, 3] });
  using weight = device.tensor([1, 0, 0, 1], { shape: [1, 1, 2, 2] });
  using x: Tensor = conv(image, weight, options);
  using y = device.empty({ shape: [4] });
  device.launch(double, { grid: 1 }, { x, y });
  await saveSafetensors("y.safetensors", { y });
  const { tensors } = await loadSafetensors(device, "y.safetensors");
  return [...((await tensors.get("y")?.read()) ?? [])];
}

export async function classify(path: string, pixels: Float32Array): Promise<Float32Array> {
  const options: InferenceSession.SessionOptions = { executionProviders: [{ name: "cuda", deviceId: 0 }, "cpu"] };
  await using session = await ort.InferenceSession.create(path, options);
  const { y } = await session.run({ x: new ort.Tensor("float32", pixels, [1, pixels.length]) });
  return y.data as Float32Array;
}

export function refusal(): string | undefined {
  using device = openDevice("cpu");
  const x = device.zeros({ shape: [1, 1, 1, 1] });
  try {
    // @ts-expect-error: there is no such activation
    conv(x, x, { activation: "rule" });
  } catch (error) {
    if (error instanceof WarpsmithError) return error.code;
  }
}

// @ts-expect-error: internal members are not declared
export const hidden = (x: Tensor): unknown => x.storage;
