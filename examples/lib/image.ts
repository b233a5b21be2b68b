import sharp from "sharp";

export const SIDE = 224;
/** ImageNet models see the middle 87.5% of the shorter side, normalised by these statistics. */
const RESIZED_SIDE = 256;
const MEAN = [0.485, 0.456, 0.406];
const DEVIATION = [0.229, 0.224, 0.225];

/** A JPEG or PNG as `[3, 224, 224]` values. */
export async function readImage(path: string): Promise<Float32Array> {
  const margin = (RESIZED_SIDE - SIDE) / 2;
  const bytes = await sharp(path)
    .autoOrient()
    .flatten({ background: "white" })
    .resize(RESIZED_SIDE, RESIZED_SIDE, { fit: "cover", kernel: "cubic" })
    .extract({ left: margin, top: margin, width: SIDE, height: SIDE })
    .toColourspace("srgb")
    .raw({ depth: "uchar" })
    .toBuffer()
    .catch((cause: Error) => {
      throw new Error(`cannot read the image ${path}: ${cause.message.split("\n")[0]}`, { cause });
    });
  return Float32Array.from({ length: 3 * SIDE * SIDE }, (_, i) => {
    const channel = Math.floor(i / SIDE ** 2);
    const pixel = i % SIDE ** 2;
    return (bytes[3 * pixel + channel] / 255 - MEAN[channel]) / DEVIATION[channel];
  });
}
