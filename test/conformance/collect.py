"""Writes ONNX's own node tests into a folder: python collect.py FOLDER. They are ONNX's, and are never committed."""

import base64
import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

import onnx


def describe(value: object) -> dict[str, object] | None:
    """A numeric tensor as JSON. Sequences, optionals and strings give None."""
    if isinstance(value, np.ndarray | np.generic):
        value = onnx.numpy_helper.from_array(np.asarray(value))
    if not isinstance(value, onnx.TensorProto) or value.data_type == onnx.TensorProto.STRING:
        return None
    raw = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(value)).raw_data
    name = onnx.TensorProto.DataType.Name(value.data_type)
    return {"type": name, "dims": list(value.dims), "base64": base64.b64encode(raw).decode()}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    subjects = {case.name: case.model.graph.node[-1].op_type for case in cases}
    for case in cases:
        inputs, outputs = ([describe(value) for value in values] for values in case.data_sets[0])
        if None in inputs + outputs:
            continue
        graph = case.model.graph
        record = {
            "subject": subjects.get(re.sub(r"_expanded.*", "", case.name), subjects[case.name]),
            "rtol": case.rtol,
            "atol": case.atol,
            "inputs": {info.name: value for info, value in zip(graph.input, inputs, strict=False)},
            "outputs": {info.name: value for info, value in zip(graph.output, outputs, strict=False)},
        }
        (folder / f"{case.name}.onnx").write_bytes(case.model.SerializeToString())
        (folder / f"{case.name}.json").write_text(json.dumps(record))
    (folder / "version.txt").write_text(onnx.__version__)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
