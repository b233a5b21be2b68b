/** Has a device plan as if every problem had a tuning record with these choices, by what they decide. */
export function prefer(device, choices) {
  device.tuning.choicesFor = () => Object.entries(choices).map(([what, choice]) => ({ what, choice }));
  device.plans.clear();
}
