// Blocks that run together cover a band of tiles, column by column, so that they find each other's operands in L2.
import { divisor, type ParamsOf, type U32, u32, unravel } from "../../../kernel.js";

/** How many tiles high a band is. */
const BAND = 8;

export const TILE_ORDER_PARAMS = { tilesPerBatch: divisor, tilesPerBand: divisor, tilesDown: u32 };

export function tileOrderArguments(tilesDown: number, tilesAcross: number) {
  return { tilesPerBatch: tilesDown * tilesAcross, tilesPerBand: BAND * tilesAcross, tilesDown };
}

export function tileAt(p: ParamsOf<typeof TILE_ORDER_PARAMS>, index: U32): [batch: U32, row: U32, column: U32] {
  const [batch, tile] = unravel(index, [p.tilesPerBatch]);
  const [band, inBand] = unravel(tile, [p.tilesPerBand]);
  const height = p.tilesDown.sub(band.mul(BAND)).min(BAND);
  const column = inBand.div(height);
  return [batch, band.mul(BAND).add(inBand.sub(column.mul(height))), column];
}
