// Reads the declaration files that `tsc` writes, and follows a name to where it is declared.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseSync } from "rolldown/utils";

const modules = new Map();

const declaredNames = (node) => (node.declarations ?? [node]).map(({ id }) => id.name);

function docOf({ start }, text, comments) {
  const doc = comments.findLast(({ end }) => end <= start);
  return doc && text.slice(doc.end, start).trim() === "" ? text.slice(doc.start, doc.end) : "";
}

/** The signatures of a type that is a function and nothing else. */
function signaturesOf(type) {
  if (type?.type === "TSFunctionType") return [type];
  return type?.members?.every((member) => member.type === "TSCallSignatureDeclaration") ? type.members : [];
}

/** Declares each exported constant of function type as a function, which is how editors should show an operator. */
function withFunctions(file, text) {
  const { program, comments } = parseSync(file, text);
  return program.body.reduceRight((result, statement) => {
    const id = statement.declaration?.declarations?.[0].id;
    const functions = signaturesOf(id?.typeAnnotation?.typeAnnotation).map((signature, i) => {
      const head = text.slice(signature.start, signature.returnType.start).trim();
      const { start, end } = signature.returnType.typeAnnotation;
      // The constant's own comment stays where it is, above the first signature.
      const doc = docOf(signature, text, comments).replaceAll("\n    ", "\n");
      const declared = `export declare function ${id.name}${head}: ${text.slice(start, end)};`;
      const indented = signature.type === "TSFunctionType" ? declared : declared.replaceAll("\n    ", "\n");
      return doc && (i > 0 || !docOf(statement, text, comments)) ? `${doc}\n${indented}` : indented;
    });
    if (functions.length === 0) return result;
    return result.slice(0, statement.start) + functions.join("\n") + result.slice(statement.end);
  }, text);
}

/** `names` is all that the file can refer to, and `exports` what others can. A value is a declaration or a link. */
export function moduleAt(file) {
  if (modules.has(file)) return modules.get(file);
  const text = withFunctions(file, readFileSync(file, "utf8"));
  const { program, comments } = parseSync(file, text);
  const module = { file, text, comments, names: new Map(), exports: new Map() };
  modules.set(file, module);
  for (const statement of program.body) {
    const from = statement.source ? fileOf(module, statement.source.value) : undefined;
    if (statement.type === "ExportAllDeclaration") {
      for (const [name, { isType }] of moduleAt(from).exports) module.exports.set(name, { from, name, isType });
      continue;
    }
    for (const { local, imported, exported, exportKind } of statement.specifiers ?? []) {
      const isType = statement.exportKind === "type" || exportKind === "type";
      if (exported) module.exports.set(exported.name, { from, name: local.name, isType });
      else module.names.set(local.name, { from, name: imported?.name });
    }
    const node = statement.specifiers ? statement.declaration : statement;
    for (const name of node ? declaredNames(node) : []) {
      // Overloads, and a type and a value of one name, stay together.
      if (!module.names.has(name)) module.names.set(name, { module, name, parts: [] });
      module.names.get(name).parts.push({ node, doc: docOf(statement, text, comments) });
      if (node !== statement) module.exports.set(name, { name });
    }
  }
  return module;
}

export const fileOf = ({ file }, specifier) =>
  specifier.startsWith(".") ? join(dirname(file), specifier.replace(/\.js$/, ".d.ts")) : specifier;

export function resolveExport(file, name) {
  if (!file.endsWith(".d.ts")) throw new Error(`the public types need ${name} from ${file}, which users may not have`);
  const module = moduleAt(file);
  const link = module.exports.get(name);
  if (!link) throw new Error(`the public types need ${name} from ${file}, which is internal`);
  return link.from ? resolveExport(link.from, link.name) : resolveName(module, link.name);
}

/** Nothing for a global, such as `Promise`. */
export function resolveName(module, name) {
  const found = module.names.get(name);
  return found?.from ? resolveExport(found.from, found.name) : found;
}
