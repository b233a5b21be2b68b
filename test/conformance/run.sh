#!/usr/bin/env bash
# Collects ONNX's node tests if they are missing, and runs them. The arguments go to run.js.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -f .tools/onnx-node-tests/version.txt ]; then
  python3 -m pip install --quiet --upgrade --target .tools/onnx "onnx==1.24.*" pillow
  PYTHONPATH=.tools/onnx python3 test/conformance/collect.py .tools/onnx-node-tests
fi
[ -d bench/peer-packages/node_modules ] || bench/setup.sh onnxruntime
node test/conformance/run.js "$@"
npx biome format --write docs/onnx-operators.md >/dev/null
