// More cases of sorting and scattering, and the long rows that only a sweep runs.
process.env.WARPSMITH_TEST_SCALE ??= "5";
await import("../operators/indexing.test.js");
