// Trains a small convolutional network on handwritten digits: node build/examples/train.js [--epochs N] [--out FILE]
import { Command, InvalidArgumentError } from "commander";
import { adamW, argmax, clipGradNorm, compare, copy, gather, openDevice, reduce, type Tensor } from "warpsmith";
import { saveSafetensors } from "warpsmith/io";
import { DigitNet } from "./lib/digit-net.js";
import { loadDigits, seededRandom, shuffled } from "./lib/digits.js";

const BATCH = 32;
const LEARNING_RATE = 0.01;
const MAX_NORM = 1;

interface Options {
  readonly epochs: number;
  readonly seed: number;
  readonly out: string;
  readonly losses?: boolean;
}

async function take(tensor: Tensor): Promise<number[]> {
  const values = await tensor.read();
  tensor.dispose();
  return [...values];
}

async function train({ epochs, seed, out, losses: showsLosses }: Options): Promise<void> {
  const start = performance.now();
  const device = openDevice();
  const random = seededRandom(seed);
  const { training, heldOut } = loadDigits(device);
  const [count] = training.labels.shape;
  const net = new DigitNet(device, random);
  const optimizer = adamW(net.parameters);
  const steps = Math.floor(count / BATCH);
  console.log(`Training on ${count} digits, with ${heldOut.labels.shape[0]} held out (${device.kind})\n`);

  /** Nothing is read until the epoch ends, so a GPU never waits for the host. */
  const runEpoch = (epoch: number): Tensor => {
    const order = device.tensor(shuffled(count, random), { shape: [count], dtype: "i32" });
    const losses = device.empty({ shape: [steps] });
    for (let step = 0; step < steps; step++) {
      const progress = (epoch * steps + step) / (epochs * steps);
      optimizer.learningRate = (LEARNING_RATE * (1 + Math.cos(Math.PI * progress))) / 2;
      device.scope(() => {
        const picks = order.slice(0, step * BATCH, (step + 1) * BATCH);
        const { loss, gradients } = net.differentiate({
          images: gather(training.images, picks),
          labels: gather(training.labels, picks),
        });
        clipGradNorm(gradients, { maxNorm: MAX_NORM });
        optimizer.step(gradients);
        copy(loss, { out: losses.slice(0, step, step + 1) });
      });
    }
    return losses;
  };
  const score = (): Tensor => reduce(compare(argmax(net.predict(heldOut.images)), heldOut.labels, "eq"), "mean");

  for (let epoch = 0; epoch < epochs; epoch++) {
    const losses = await take(device.scope(() => runEpoch(epoch)));
    const [accuracy] = await take(device.scope(score));
    if (showsLosses)
      for (const [step, loss] of losses.entries())
        console.log(`step ${epoch * steps + step + 1}  loss ${loss.toFixed(6)}`);
    const columns = [
      `epoch ${String(epoch + 1).padStart(String(epochs).length)}/${epochs}`,
      `loss ${(losses.reduce((a, b) => a + b) / steps).toFixed(4)}`,
      `held out ${(100 * accuracy).toFixed(1).padStart(5)}%`,
      `${((performance.now() - start) / 1000).toFixed(1)} s`,
    ];
    console.log(columns.join("  "));
  }
  await saveSafetensors(out, { ...net.parameters, ...net.buffers }, { metadata: { format: "pt" } });
  console.log(`\nSaved ${out}`);
  device.dispose();
}

function wholeNumber(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be a whole number of up to nine digits.");
}

const program = new Command("train")
  .description("Train a convolutional network on the UCI digits, and save it. WARPSMITH_DEVICE picks the device.")
  .option("--epochs <count>", "passes over the training set; 0 saves the starting weights", wholeNumber, 8)
  .option("--seed <number>", "for the starting weights and the order of the images", wholeNumber, 1)
  .option("--out <file>", "where to save the weights", "digits.safetensors")
  .option("--losses", "print the loss of every step")
  .parse();
await train(program.opts()).catch((error: Error) => program.error(`train: ${error.message}`));
