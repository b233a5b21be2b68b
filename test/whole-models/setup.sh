#!/usr/bin/env bash
# Installs onnxruntime-node and the exporters, then writes the models that .tools/onnx-models lacks.
set -euo pipefail
cd "$(dirname "$0")/../.."

bench/setup.sh onnxruntime pytorch
.tools/pytorch/bin/pip install --quiet "torchvision==0.25.*" "transformers==5.27.*" "onnx==1.24.*" \
  "onnxscript==0.7.*" "onnxruntime==1.32.*"
.tools/pytorch/bin/python test/whole-models/export.py

# Kokoro's own package has its voices.
cd .tools/onnx-models
if [ ! -s kokoro-voice.bin ]; then
  archive=$(npm pack --silent kokoro-js@1.2.1)
  tar -xzOf "$archive" package/voices/af_heart.bin >kokoro-voice.bin
  rm "$archive"
fi
