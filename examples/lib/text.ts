// Between text and tokens, whichever file the tokenizer came from.
import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";

export interface TokenizerSource {
  /** What a tokenizer.json holds. */
  readonly definition: object;
  readonly chatTemplate?: string;
  /** The texts of special tokens, for the template. */
  readonly bosToken?: string;
  readonly eosToken?: string;
  /** The tokens that end a reply, beside `eosToken`. */
  readonly stops?: readonly number[];
}

export interface TextCodec {
  /** With `chat`, the text is a user's message in the model's chat template, if it has one. */
  encode(text: string, chat: boolean): number[];
  /** Gives a function that takes each token after `prompt`, and gives the text that this completes. */
  streamAfter(prompt: readonly number[]): (token: number) => string;
  readonly stops: ReadonlySet<number>;
}

/** A character takes four tokens at most. If the bytes are still no character after that, they never will be. */
const MAX_HELD_TOKENS = 4;

export function textCodec({ definition, chatTemplate, bosToken, eosToken, stops = [] }: TokenizerSource): TextCodec {
  const tokenizer = new Tokenizer(definition, {});
  const decode = (ids: number[]): string =>
    ids.length === 0 ? "" : tokenizer.decode(ids, { skip_special_tokens: false, clean_up_tokenization_spaces: false });
  const eos = eosToken === undefined ? undefined : tokenizer.token_to_id(eosToken);
  return {
    stops: new Set(eos === undefined ? stops : [eos, ...stops]),
    encode(text, chat) {
      if (!chat || !chatTemplate) return tokenizer.encode(text).ids;
      const rendered = new Template(chatTemplate).render({
        messages: [{ role: "user", content: text }],
        add_generation_prompt: true,
        bos_token: bosToken ?? "",
        eos_token: eosToken ?? "",
      });
      return tokenizer.encode(rendered, { add_special_tokens: false }).ids;
    },
    streamAfter(prompt) {
      // Some decoders drop a leading space, so new tokens are decoded behind those that came just before.
      let before: number[] = prompt.slice(-MAX_HELD_TOKENS);
      let held: number[] = [];
      return (token) => {
        held.push(token);
        const text = decode([...before, ...held]).slice(decode(before).length);
        if (text.endsWith("\uFFFD") && held.length < MAX_HELD_TOKENS) return "";
        [before, held] = [held, []];
        return text;
      };
    },
  };
}
