import { Markup } from "./markup.js";

export const STYLE = new Markup(`
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2230; --soft: #5b6578; --rule: #e2e5ec;
  --accent: #2456d6; --tint: #f1f5fe; --warn: #8f4a00; --warn-tint: #fff5e5; --bad: #b3261e; --bad-tint: #fdeeed;
  --good: #17703f; --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace }
@media (prefers-color-scheme: dark) { :root { --page: #0f131a; --card: #181e29; --ink: #e6eaf2; --soft: #9aa5b9;
  --rule: #2a3243; --accent: #7fa5ff; --tint: #1d2740; --warn: #f2b765; --warn-tint: #2f2617; --bad: #ff9a92;
  --bad-tint: #38201f; --good: #6fd39a } }
* { box-sizing: border-box }
body { max-width: 1160px; margin: 0 auto; padding: 32px 16px; background: var(--page); color: var(--ink);
  font: 14px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums }
header { padding: 0 4px }
h1 { margin: 4px 0 8px; font: 600 21px/1.35 var(--mono); overflow-wrap: anywhere }
h2 { display: flex; gap: 10px; align-items: center; margin: 0; font-size: 17px; overflow-wrap: anywhere }
h2 span { flex: none; width: 24px; border-radius: 12px; background: var(--accent); color: var(--card);
  font-size: 13px; line-height: 24px; text-align: center }
h3, .brand { margin: 24px 0 8px; color: var(--soft); font-size: 12px; font-weight: 600; letter-spacing: .05em;
  text-transform: uppercase }
.brand { margin: 0; color: var(--accent) }
p { margin: 4px 0; color: var(--soft) }
p strong { color: var(--ink) }
code { font: 12px var(--mono) }
section { margin-top: 20px; padding: 22px 24px; border: 1px solid var(--rule); border-radius: 10px; background: var(--card) }
.facts { display: grid; grid-template-columns: repeat(auto-fill, minmax(230px, 1fr)); gap: 10px; margin: 16px 0 }
.facts div { padding: 10px 14px; border-radius: 8px; background: var(--tint) }
dt, dd { margin: 0; color: var(--soft); font-size: 12px }
dd b { display: block; color: var(--ink); font-size: 21px; font-weight: 600 }
.warning { margin: 8px 0; padding: 8px 14px; border-left: 3px solid var(--warn); border-radius: 0 6px 6px 0;
  background: var(--warn-tint); white-space: pre-wrap; overflow-wrap: anywhere }
.warning b { margin-right: 8px; color: var(--warn) }
.warning code { display: block; margin-top: 4px; color: var(--soft) }
.fault { border-color: var(--bad); background: var(--bad-tint) }
.fault b { color: var(--bad) }
.reason { white-space: pre-wrap; overflow-wrap: anywhere }
.clean { color: var(--good); font-weight: 600 }
.mixes { display: grid; grid-template-columns: repeat(auto-fill, minmax(230px, 1fr)); gap: 16px 24px }
.mix { display: grid; grid-template-columns: 110px 1fr 36px; gap: 3px 8px; align-items: center; align-content: start;
  font-size: 12px }
.mix p { grid-column: 1 / -1; margin: 0 0 2px; font-size: 13px }
.mix i { height: 8px; min-width: 2px; border-radius: 2px; background: var(--accent) }
.legend { display: flex; flex-wrap: wrap; gap: 2px 20px }
.legend a { color: var(--ink); text-decoration: none }
.legend b { color: var(--accent) }
.scroll { overflow-x: auto }
.scroll svg { display: block; min-width: 720px; margin: 12px 0 }
table { border-collapse: collapse; font-size: 13px; white-space: nowrap }
th, td { padding: 5px 9px; border-bottom: 1px solid var(--rule); text-align: left }
th { color: var(--soft); font-weight: 500 }
td small { display: block; max-width: 430px; overflow: hidden; color: var(--soft); font: 11.5px/1.5 var(--mono);
  text-overflow: ellipsis }
table:has(small) { width: 100% }
.right { text-align: right }
.flagged { background: var(--warn-tint) }
svg text { fill: var(--soft); font-size: 12px }
svg .peak { fill: var(--ink); font-weight: 500 }
svg .number { fill: var(--card); font-weight: 600 }
.under { fill: var(--tint) }
.grid { stroke: var(--rule) }
.roof { fill: none; stroke: var(--ink); stroke-width: 1.75; stroke-linecap: round }
.drop { stroke: var(--accent); stroke-dasharray: 3 4 }
.mark, .badge { fill: var(--accent) }
.block { fill: var(--accent); fill-opacity: .55; stroke: var(--card); stroke-width: .4 }
.block.scratch { fill: var(--warn) }
.block:hover { fill-opacity: 1 }
.summit { stroke: var(--ink); stroke-dasharray: 3 4 }
.mix.wide { grid-template-columns: auto 1fr auto auto auto; gap: 4px 16px; margin-top: 12px; font-size: 13px }
.memory .facts { grid-template-columns: repeat(auto-fill, minmax(190px, 1fr)) }
.wide-tables table { width: 100% }
.uncached { fill: var(--card); stroke: var(--accent); stroke-width: 2 }
`);
