// A program that was written for onnxruntime-node's types. It is compiled, never run. Each expected error must occur.
import * as ort from "warpsmith/onnx";
import byDefault, { InferenceSession, Tensor, type TypedTensor } from "warpsmith/onnx";

export async function embed(path: string, ids: number[]): Promise<Float32Array> {
  ort.env.logLevel = "error";
  const providers: InferenceSession.ExecutionProviderConfig[] = [{ name: "cpu", useArena: true }];
  const options: ort.InferenceSession.SessionOptions = { executionProviders: providers, graphOptimizationLevel: "all" };
  options.intraOpNumThreads = 1;
  const session: InferenceSession = await byDefault.InferenceSession.create(path, options);
  const feeds: Record<string, ort.Tensor> = { ids: new Tensor("int64", ids, [1, ids.length]) };
  const results: InferenceSession.ReturnType = await session.run(feeds, ["y"], { signal: AbortSignal.timeout(9) });
  const [first] = session.inputMetadata;
  const type: Tensor.Type = first.isTensor ? first.type : "float32";
  const like: Tensor = new Tensor(type, results.y.data, results.y.dims);
  await session.run(feeds, { y: like, z: null });
  await InferenceSession.create(new ArrayBuffer(8), 0, 8, options);
  return (results.y as TypedTensor<"float32">).data;
}

export const implied: Float32Array = new Tensor(new Float32Array(4), [2, 2]).data;
export const named: BigInt64Array = new byDefault.Tensor("int64", [1n]).reshape([]).data;
// @ts-expect-error: there is no such type
new Tensor("float", [1]);
// @ts-expect-error: the data is of another type
export const wrong: Float32Array = new byDefault.Tensor("int32", [1]).data;
