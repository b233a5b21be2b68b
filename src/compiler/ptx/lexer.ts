import { fail, show } from "../../core/errors.js";

// Space, comments, line markers, then the tokens: a string, a number, a word with its dotted modifiers, one mark.
// To keep lexing linear, no text may be scanned twice. So the "/" that opens an unclosed comment is not a token.
const TOKEN =
  /\s+|\/\/[^\n]*|\/\*[\s\S]*?\*\/|#[ \t]*(?:line|\d)[^\n]*|("[^"\n]*"|(?:\d+(?:\.\d*)?|\.\d+)[eE][+-]\d+|\d[\w.]*|\.\w+|[A-Za-z_$%][\w$]*(?:(?:\.|::)\w+){0,64}|<<|>>|[<>=!]=|&&|\|\||\/(?!\*)|[-+*&^~!@|,;:=<>(){}[\]?])/y;

/** PTX text as a stream of tokens, with one token of lookahead. */
export class Tokens {
  /** The next token, or "" at the end. */
  next = "";
  /** The line that `next` stands on. */
  line = 1;
  private position = 0;

  /** If `lenient`, a character that starts no token is passed over. */
  constructor(
    private readonly text: string,
    private readonly lenient = false,
  ) {
    this.take();
  }

  take(): string {
    const taken = this.next;
    this.next = "";
    while (this.next === "" && this.position < this.text.length) {
      TOKEN.lastIndex = this.position;
      const match = TOKEN.exec(this.text) ?? this.strayCharacter();
      this.position += match[0].length;
      if (match[1]) this.next = match[1] === "WARP_SZ" ? "32" : match[1];
      else for (const character of match[0]) if (character === "\n") this.line++;
    }
    return taken;
  }

  /** The token after `next`. */
  peek(): string {
    const { next, line, position } = this;
    this.take();
    const following = this.next;
    Object.assign(this, { next, line, position });
    return following;
  }

  accept(token: string): boolean {
    return this.next === token && this.take() !== "";
  }

  expect(token: string): void {
    if (!this.accept(token)) this.expected(show(token));
  }

  /** Takes the next token, which must match `pattern`. */
  match(pattern: RegExp, what: string): string {
    return pattern.test(this.next) ? this.take() : this.expected(what);
  }

  /** Parses items with commas between them, up to and including `close`. */
  list<T>(close: string, item: () => T): T[] {
    const items: T[] = [];
    if (this.accept(close)) return items;
    do items.push(item());
    while (this.accept(","));
    this.expect(close);
    return items;
  }

  /** Takes single tokens with commas between them. */
  words(): string[] {
    const words = [this.take()];
    while (this.accept(",")) words.push(this.take());
    return words;
  }

  /** Skips from an opening parenthesis past the one that closes it, and gives that text. */
  skipParentheses(): string {
    let text = this.match(/^\($/, '"("');
    for (let depth = 1; depth > 0; ) {
      const token = this.take() || this.expected('")"');
      depth += Number(token === "(") - Number(token === ")");
      text += token;
    }
    return text;
  }

  /** Skips to the end of a declaration: past its `;`, or past its braces. */
  skipDeclaration(): void {
    for (let depth = 0; ; ) {
      const token = this.take() || this.expected('"}"');
      if (token === "{") depth++;
      if ((token === "}" && --depth === 0) || (token === ";" && depth === 0)) return;
    }
  }

  expected(what: string): never {
    return this.reject(`expected ${what}, got ${this.next === "" ? "the end of the text" : show(this.next)}`);
  }

  private strayCharacter(): string[] {
    const character = this.text[this.position];
    if (character === "/") this.reject("a comment is never closed");
    return this.lenient ? [character] : this.reject(`unexpected character ${show(character)}`);
  }

  /** Refuses PTX that is valid, but that this parser does not support. */
  unsupported(what: string): never {
    return fail("UNSUPPORTED", `line ${this.line}: the parser does not implement ${what}`);
  }

  reject(problem: string, line: number = this.line): never {
    return fail("INVALID_PTX", `line ${line}: ${problem}`);
  }
}
