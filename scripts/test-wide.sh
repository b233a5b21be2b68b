#!/usr/bin/env bash
# What is too slow for `npm test`: other cases on every target, the real ResNet-50, and ptxas on all their kernels.
set -euo pipefail
cd "$(dirname "$0")/.."
export WARPSMITH_TUNING=off
export WARPSMITH_TEST_PTX="${WARPSMITH_TEST_PTX:-build/ptx}"

WARPSMITH_TEST_SEED=2 \
  WARPSMITH_TEST_DEVICES=cpu:avx512,cpu:avx2,cpu:wasm,emulator:sm_75,emulator:sm_80,emulator:sm_86,emulator:sm_89,emulator:sm_90a,emulator:sm_100,emulator:sm_120 \
  node --test --test-concurrency=2 --test-reporter=dot test/operators/*.test.js
WARPSMITH_TEST_SEED=3 WARPSMITH_TEST_DEVICES=guarded:avx512,guarded:avx2,guarded:wasm,halved \
  node --test --test-concurrency=2 --test-reporter=dot test/operators/*.test.js
# Every example: on the CPU in every dtype, and on the oldest and the Hopper target in one.
WARPSMITH_TEST_DEVICES=emulator:sm_75,emulator:sm_90a node --test --test-reporter=dot test/operators/registry.test.js &
on_gpus=$!
WARPSMITH_TEST_SCALE=2 WARPSMITH_TEST_DEVICES=cpu:avx512,cpu:avx2,cpu:wasm node --test --test-reporter=dot test/operators/registry.test.js
wait "$on_gpus"
WARPSMITH_TEST_SEED=2 WARPSMITH_TEST_SCALE=8 node --test --test-concurrency=2 --test-reporter=dot test/unit/fuzz-*.test.js test/unit/large.test.js
node --test --test-concurrency=2 --test-reporter=spec test/models/*.js
node test/assemble.js "$WARPSMITH_TEST_PTX"
