"""Turns text into token ids, with the optional `tokenizers` package."""

from pathlib import Path

from fairlap.benchmarks.ngram.trace import Encode
from fairlap.errors import FairlapError, one_line


def load_tokenizer(name: str) -> Encode:
    """`name` is a model on the Hugging Face Hub, a tokenizer.json, or the folder of one."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise FairlapError("--tokenizer needs an extra: pip install '.[text]'") from None
    path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    try:
        tokenizer = (
            Tokenizer.from_file(str(path)) if path.exists() else Tokenizer.from_pretrained(name)
        )
    except Exception as error:  # it raises nothing narrower
        raise FairlapError(
            f"--tokenizer {name}: {one_line(error)}. Give a model on the Hugging Face Hub, such as "
            "openai-community/gpt2, or a tokenizer.json."
        ) from None
    # Some tokenizers enable these, and either would change the recorded requests.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)
