// ONNX's node tests, as `collect.py` wrote them, and how one fares in a runtime with onnxruntime's interface.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { decodeValues } from "#internal/core";
import { ROOT } from "../support/tools.js";

export const FOLDER = join(ROOT, ".tools/onnx-node-tests");

const TYPES = {
  FLOAT: ["float32", Float32Array],
  DOUBLE: ["float64", Float64Array],
  FLOAT16: ["float16", Uint16Array],
  INT8: ["int8", Int8Array],
  UINT8: ["uint8", Uint8Array],
  INT16: ["int16", Int16Array],
  UINT16: ["uint16", Uint16Array],
  INT32: ["int32", Int32Array],
  UINT32: ["uint32", Uint32Array],
  INT64: ["int64", BigInt64Array],
  UINT64: ["uint64", BigUint64Array],
  BOOL: ["bool", Uint8Array],
  INT4: ["int4", Uint8Array],
  UINT4: ["uint4", Uint8Array],
};

export const caseNames = () =>
  readdirSync(FOLDER)
    .filter((it) => it.endsWith(".json"))
    .map((it) => it.slice(0, -".json".length));
export const readCase = (name) => JSON.parse(readFileSync(join(FOLDER, `${name}.json`), "utf8"));

function decode({ type, dims, base64 }) {
  const [name, Data] = TYPES[type] ?? [type.toLowerCase(), Uint8Array];
  return { type: name, dims, data: new Data(Uint8Array.from(Buffer.from(base64, "base64")).buffer) };
}

const valuesOf = ({ type, data }) =>
  type === "float16" ? decodeValues(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), "f16") : data;

/** ONNX's own rule: `numpy.testing.assert_allclose` with the case's tolerances. */
function differenceOf(got, expected, { rtol, atol }) {
  if (got.type !== expected.type || `${got.dims}` !== `${expected.dims}`)
    return `${got.type}[${got.dims}] in place of ${expected.type}[${expected.dims}]`;
  const values = valuesOf(got);
  for (const [i, wanted] of valuesOf(expected).entries()) {
    const isClose = expected.type.startsWith("float") && Math.abs(values[i] - wanted) <= atol + rtol * Math.abs(wanted);
    if (values[i] !== wanted && !Object.is(values[i], wanted) && !(isClose && Number.isFinite(wanted)))
      return `element ${i} is ${values[i]} in place of ${wanted}`;
  }
}

/** `"passed"`, `"refused"` with UNSUPPORTED, `"failed"` with any other error, or `"wrong"`. */
export async function runCase({ InferenceSession, Tensor }, name, options) {
  const record = readCase(name);
  let session;
  try {
    session = await InferenceSession.create(join(FOLDER, `${name}.onnx`), options);
    const feeds = Object.entries(record.inputs).map(([input, value]) => {
      const { type, data, dims } = decode(value);
      return [input, new Tensor(type, data, dims)];
    });
    const results = await session.run(Object.fromEntries(feeds));
    for (const [output, value] of Object.entries(record.outputs)) {
      const difference = differenceOf(results[output], decode(value), record);
      if (difference) return { outcome: "wrong", why: `${output}: ${difference}` };
    }
    return { outcome: "passed" };
  } catch (error) {
    return { outcome: error.code === "UNSUPPORTED" ? "refused" : "failed", why: error.message };
  } finally {
    await session?.release();
  }
}
