"""docs/examples/speculative_decoding.py, with a real model."""

import runpy

import pytest
import torch

from fairlap.common.paths import CHECKOUT
from fairlap.ngram import Corpus

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(CHECKOUT / "docs/examples/speculative_decoding.py")


@pytest.fixture(scope="module")
def model(example):
    try:
        # In float32, scoring several tokens at once can round a near tie the other way.
        return transformers.AutoModelForCausalLM.from_pretrained(example["MODEL"]).double()
    except OSError:
        pytest.skip(f"{example['MODEL']} cannot be downloaded")


@pytest.fixture(scope="module")
def encode(example, model):
    return transformers.AutoTokenizer.from_pretrained(example["MODEL"]).encode


def greedy(model, prompt, most):
    ids = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=most,
        do_sample=False,
        eos_token_id=model.config.eos_token_id,
    )
    return ids[0, len(prompt) :].tolist()


def test_it_is_greedy_decoding_and_the_corpus_saves_steps(example, model, encode):
    prompt, corpus = encode("The best way to learn a language is"), Corpus(99, dtype=torch.int64)
    first, first_steps = example["generate"](model, prompt, corpus, 30)
    again, steps = example["generate"](model, prompt, corpus, 30)
    assert first == again == greedy(model, prompt, 30)
    assert steps < first_steps <= len(first)


def test_the_prompt_goes_through_the_model_once(example, model, encode):
    prompt, widths = encode(" The quick brown fox jumps." * 8), []
    with model.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[1])):
        example["generate"](model, prompt, Corpus(99, dtype=torch.int64), 30)
    assert widths[0] >= len(prompt) > max(widths[1:])


def test_it_is_greedy_decoding_up_to_a_full_context(example, model, encode):
    prompt = encode("".join(f"Line {number}: the quick brown fox.\n" for number in range(200)))[
        :990
    ]
    room = model.config.max_position_embeddings - len(prompt)
    completion, steps = example["generate"](model, prompt, Corpus(99, dtype=torch.int64), 5000)
    assert len(completion) == room > 2 * steps
    assert completion == greedy(model, prompt, room)


def test_it_stops_at_an_end_token_that_would_be_drafted(example, model, encode, monkeypatch):
    monkeypatch.setattr(model.config, "eos_token_id", *encode("."))
    prompt = encode(" The quick brown fox jumps." * 8 + " The quick")
    completion, _ = example["generate"](model, prompt, Corpus(99, dtype=torch.int64), 20)
    assert completion == greedy(model, prompt, 20) == encode(" brown fox jumps.")
