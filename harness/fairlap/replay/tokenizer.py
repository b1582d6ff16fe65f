"""Turns text into token ids, with the optional `tokenizers` package."""

import re
from pathlib import Path
from typing import Any

from fairlap.benchmarks.ngram.trace import Encode, Rewrite
from fairlap.errors import FairlapError, one_line


def load_tokenizer(name: str) -> Encode:
    """`name` is a model on the Hugging Face Hub, a tokenizer.json, or the folder of one."""
    tokenizer = _load(name)
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


def special_token_remover(name: str) -> Rewrite:
    added = _load(name).get_added_tokens_decoder().values()
    special = re.compile("|".join(re.escape(one.content) for one in added if one.special))
    return lambda text: special.sub("", text)


def _load(name: str) -> Any:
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
    return tokenizer
