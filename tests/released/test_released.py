"""A program written against an earlier release keeps working.

Each <commit>.txt lists what that release defined, with the parameters of what can be called.
"""

import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest
import torch

from fairlap._released import MOVED_MODULES, MOVED_NAMES, RENAMED_KEYWORDS
from processes import run_script

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))


@pytest.mark.parametrize(("old", "new"), MOVED_MODULES.items())
def test_both_paths_give_one_module(old, new):
    module = import_module(f"fairlap.{old}")
    assert module is import_module(f"fairlap.{new}") and module.__spec__.name == f"fairlap.{new}"


@pytest.mark.parametrize("old", MOVED_NAMES)
def test_an_old_name_is_the_new_object(old):
    for name, place in MOVED_NAMES[old].items():
        home, _, new_name = place.rpartition(".")
        found = getattr(import_module(f"fairlap.{old}"), name)
        assert found is getattr(import_module(f"fairlap.{home}"), new_name)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_everything_released_takes_its_old_arguments(release):
    for line in release.read_text().splitlines():
        module, name, parameters = re.fullmatch(r"(\S+) ?([\w.]*)(?:\((.*)\))?", line).groups()
        found = reduce(getattr, filter(None, name.split(".")), import_module(f"fairlap.{module}"))
        if parameters is not None:
            renamed = RENAMED_KEYWORDS.get(module, {}).get(getattr(found, "__name__", ""))
            assert_takes(found, parameters.split(), dict([renamed] if renamed else []), line)


def assert_takes(function, parameters, renamed, line):
    """`parameters` are as in a signature: "a b= * c" has a default for b, and c by keyword."""
    signature = inspect.signature(function)
    names = [renamed.get(name, name) for name in (one.rstrip("=") for one in parameters)]
    positional = names[: names.index("*")] if "*" in names else names
    assert list(signature.parameters)[: len(positional)] == positional, line
    required = [name for name, one in zip(names, parameters, strict=True) if one[-1] not in "=*"]
    for given in (required, [name for name in names if name != "*"]):
        signature.bind(**dict.fromkeys(given))


def test_an_old_path_works_as_the_first_import():
    script = "from fairlap.turns import turn_on\nwith turn_on(card=None): print('locked')"
    assert run_script(script) == "locked\n"


def test_the_old_ways_to_make_a_call():
    from fairlap.ngram import backends
    from fairlap.topk.backends import bind
    from fairlap.topk.call import describe_transform

    tuned = backends.BACKENDS["cpu_tuned"]
    assert backends.Backend(tuned.device, tuned.libraries, tuned.bind).bind is tuned.bind

    out, lengths = torch.zeros(1, 1, dtype=torch.int32), torch.tensor([2], dtype=torch.int32)
    shared = {"input": torch.tensor([[1.0, 2]]), "lengths": lengths, "k": 1, "out": out}
    table = torch.tensor([[7, 8]], dtype=torch.int32)
    for own, answer in [({"offsets": lengths}, 3), ({"src_page_table": table}, 8)]:
        bind(describe_transform(shared | own), None)()
        assert out.item() == answer
