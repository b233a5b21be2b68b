// Many more cases for sorting, scattering and the functions that are built from other operators.
process.env.WARPSMITH_TEST_SCALE ??= "4";
process.env.WARPSMITH_TEST_DEVICES ??= "cpu:auto,emulator:sm_80";
await import("../operators/indexing.test.js");
await import("../operators/composites.test.js");
