// Turns one declaration into its public form, which has no hidden members and names no internal table or alias.
import { fileOf, resolveExport, resolveName } from "./modules.js";

const isHidden = (node) =>
  node.key?.type === "PrivateIdentifier" ||
  (["private", "protected"].includes(node.accessibility) && node.kind !== "constructor");

const childrenOf = (node) =>
  Object.values(node)
    .flat()
    .filter((child) => child?.type)
    .sort((a, b) => a.start - b.start);

const bare = (node) => (node.type === "TSParenthesizedType" ? bare(node.typeAnnotation) : node);
const leftmost = (name) => (name.type === "Identifier" ? name : leftmost(name.left ?? name.object));

/** The names that `<T>`, `infer T` and `[K in …]` bring in. */
const typeVariables = (node) => [
  ...(node.type === "TSTypeParameter" ? [node.name.name] : node.type === "TSMappedType" ? [node.key.name] : []),
  ...childrenOf(node).flatMap(typeVariables),
];

/** The type of the constant that `typeof NAME` names. */
function tableOf(module, query) {
  const table = query?.type === "TSTypeQuery" && resolveName(module, query.exprName.name);
  const type = table ? table.parts[0].node.declarations?.[0].id.typeAnnotation?.typeAnnotation : undefined;
  return type?.operator === "readonly" ? type.typeAnnotation : type;
}

/** The strings that `keyof typeof TABLE` or `(typeof LIST)[number]` stands for. */
function namesIn(module, node) {
  const names =
    node.operator === "keyof"
      ? tableOf(module, node.typeAnnotation)?.members?.map(({ key }) => key?.name ?? key?.value)
      : node.indexType?.type === "TSNumberKeyword" &&
        tableOf(module, bare(node.objectType))?.elementTypes?.map(({ literal }) => literal?.value);
  return Array.isArray(names) && names.every((name) => typeof name === "string") ? names : undefined;
}

const isPlainAlias = ({ isExported, parts: [{ node }, ...others] }) =>
  !isExported && others.length === 0 && node.type === "TSTypeAliasDeclaration" && !node.typeParameters;

/** `reach(target, isMentioned)` takes note of each declaration that `root` needs, and gives the name to call it by. */
export function rewrite(declaration, root, reach, inlining = []) {
  const { module } = declaration;
  const variables = typeVariables(root);
  const ownIds = (root.declarations ?? [root]).map(({ id }) => id);
  const source = (start, end) => module.text.slice(start, end);
  const isInherited = (node) => (root.extends ?? []).some(({ start, end }) => start <= node.start && node.end <= end);

  /** A union that is spelt out needs brackets where an operator binds more tightly. */
  const spelt = (text, parent) =>
    /Array|Operator|Intersection|IndexedAccess|Optional/.test(parent.type) || text.includes("=>") ? `(${text})` : text;

  function refer(target, node, parent, isType) {
    if (!isType || !isPlainAlias(target) || inlining.includes(target))
      return reach(target, isType && !isInherited(node));
    return spelt(rewrite(target, target.parts[0].node.typeAnnotation, reach, [...inlining, target]), parent);
  }

  function printClass(node) {
    const end = node.implements?.length
      ? module.text.lastIndexOf(" implements ", node.implements[0].start)
      : node.body.start;
    const members = node.body.body.flatMap((member, i, all) =>
      isHidden(member) ? [] : [source(all[i - 1]?.end ?? node.body.start + 1, member.start) + print(member, node)],
    );
    // One private member stays, so that a look-alike does not pass for the class.
    const seal = node.body.body.some(isHidden) || members.length === 0 ? "\n    #private;" : "";
    return `${printChildren(node, end).trimEnd()} {${seal}${members.join("")}\n}`;
  }

  function printChildren(node, end = node.end) {
    let text = "";
    let at = node.start;
    for (const child of childrenOf(node).filter(({ start }) => start < end)) {
      if (child.start < at) continue;
      text += source(at, child.start) + print(child, node);
      at = child.end;
    }
    return text + source(at, end);
  }

  function print(node, parent) {
    if (node.type === "ClassDeclaration") return printClass(node);
    if (ownIds.includes(node)) return declaration.alias + printChildren(node).slice(declaration.name.length);
    const names = namesIn(module, node);
    if (names) return spelt(names.map((name) => JSON.stringify(name)).join(" | "), parent);
    if (node.type === "TSImportType") {
      const target = resolveExport(fileOf(module, node.source.value), node.qualifier.name);
      return refer(target, node, parent, true) + (node.typeArguments ? print(node.typeArguments, node) : "");
    }
    if (node.type === "TSTypeReference" && !node.typeArguments && !variables.includes(node.typeName.name)) {
      const target = resolveName(module, node.typeName.name);
      if (target) return refer(target, node, parent, true);
    }
    const references = [
      parent.typeName,
      parent.exprName,
      parent.superClass,
      parent.expression,
      parent.computed && parent.key,
    ];
    const id = references.includes(node) && leftmost(node);
    const target = id && !variables.includes(id.name) && resolveName(module, id.name);
    if (!target) return printChildren(node);
    return reach(target, node === parent.typeName && !isInherited(node)) + source(id.end, node.end);
  }

  return print(root, { type: "Program" });
}
