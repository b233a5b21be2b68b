// `warpsmith/transformers`: loading it makes transformers.js run its models on Warpsmith.
import { install } from "./install.js";

install();
