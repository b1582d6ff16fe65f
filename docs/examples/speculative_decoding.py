"""Greedy decoding in fewer model steps, with prompt_lookup as the drafter.

The text is that of plain greedy decoding, unless rounding tips a near tie the other way. It needs
the transformers of constraints.txt: older ones ignore `cache`, and redo the whole text each step.

pip install --constraint constraints.txt '.[text]' && python docs/examples/speculative_decoding.py
"""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from fairlap.ngram import Corpus, prompt_lookup

MODEL = "distilbert/distilgpt2"


@torch.inference_mode()
def generate(model: Any, prompt: list[int], corpus: Corpus, most: int) -> tuple[list[int], int]:
    """Returns up to `most` new tokens, and the number of model steps that they took."""
    config = model.config
    limit = min(len(prompt) + most, config.max_position_embeddings)
    # One buffer of a fixed width, so that every call of the op has the same shapes.
    tokens = torch.zeros((1, limit), dtype=torch.int64, device=model.device)
    tokens[0, : len(prompt)] = torch.tensor(prompt)
    cache, length, steps = DynamicCache(), len(prompt), 0

    while length < limit:
        lengths = torch.tensor([length], dtype=torch.int32, device=model.device)
        drafts, counts = prompt_lookup(
            tokens,
            lengths,
            min_n=1,
            max_n=32,
            k=8,
            match="last",
            corpus=corpus,
            match_factor=2,
            max_counts=limit - lengths - 1,  # the model adds one token of its own
            stop_tokens=[config.eos_token_id],
            vocab_size=config.vocab_size,
        )
        count = int(counts[0])
        tokens[0, length : length + count] = drafts[0, :count]

        # One step gives the model's own choice after the newest token, and after each draft.
        unseen = tokens[:, cache.get_seq_length() : length + count]
        logits = model(unseen, cache=cache, logits_to_keep=count + 1).logits
        chosen = logits[0].argmax(-1)
        accepted = int((chosen[:count] == drafts[0, :count]).cumprod(0).sum())
        tokens[0, length + accepted] = chosen[accepted]
        length, steps = length + accepted + 1, steps + 1
        if accepted < count:
            cache.crop(accepted - count)  # a negative number removes that many
        if chosen[accepted] == config.eos_token_id:
            break

    completion = tokens[0, len(prompt) : length]
    corpus.add(completion)
    return completion.tolist(), steps


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device)
    corpus = Corpus(2**20, dtype=torch.int64, device=device)
    # The second request can draft from the first one's completion.
    for prompt in (
        "The best way to learn a language is",
        "The best way to learn a new language is",
    ):
        completion, steps = generate(model, tokenizer.encode(prompt), corpus, 40)
        print(f"{len(completion)} tokens in {steps} steps: {tokenizer.decode(completion)!r}")


if __name__ == "__main__":
    main()
