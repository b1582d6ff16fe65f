"""A time counts only if that very call did the work."""

import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fairlap.analysis.caveats import gaps
from fairlap.benchmarks.catalog import FAMILIES
from fairlap.common.garbage import collection_paused
from fairlap.errors import WrongResult
from fairlap.family import Implementation
from fairlap.launch import Allocating
from fairlap.measure.verify import Originals, Subject
from fairlap.results.folder import read_run
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute
from fakes import Size, doubler, doubling_experiment, doubling_workload
from processes import PLUGINS

CHEATS = "--plugin", PLUGINS / "cheats.py"
STALE = "it is stale or wrong once its inputs change in place"
TOPK = 'family = "topk"\n[axes]\nrows = 3\nwidth = 300\nk = 8\n'
NGRAM = 'family = "ngram"\n[axes]\nbatch = 3\nseq_len = 300\n'
EDITED = [
    TOPK + 'dtype = ["bfloat16", "int64"]\nsorted = [false, true]',
    TOPK + 'transform = ["ragged", "page_table"]\nstart = 3',
    NGRAM + 'hit = ["high_input", "low_input"]\nop = ["ngram_match", "prompt_lookup"]',
    NGRAM + 'hit = "low_pre"\ngenerated = 99\nop = ["ngram_match_split", "hybrid_mtp_ngram"]',
]


def outcomes(cli, text, impl):
    Path("e.toml").write_text(text)
    code = cli("run", "e.toml", *CHEATS, "--only", impl, "--quick", "--out", "run")[0]
    measurements = [one for case in read_run(Path("run")).cases for one in case.measurements]
    return code, {(one.status, one.reason.partition(",")[0]) for one in measurements}


def case_id(text):
    return text.partition("300")[2]


@pytest.mark.parametrize("text", EDITED, ids=case_id)
@pytest.mark.parametrize("cheat", ["saved", "memo_of_first_items", "racy", "threaded"])
def test_a_call_that_leaves_out_its_work_is_wrong(cli, no_gpu, cheat, text):
    expected = {("wrong", "in a sample of the wall timer")}
    assert outcomes(cli, text, f"{cheat}_cpu") == (1, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("text", EDITED[1:3], ids=case_id)
@pytest.mark.parametrize(
    ("cheat", "timer"),
    [
        *(("saved", "cold"), ("racy", "cold"), ("on_another_stream", "cold")),
        *(("once_in_a_graph", "warm"), ("returned_once_in_a_graph", "warm")),
        ("copies_in_a_graph", "warm"),
    ],
)
def test_on_the_gpu_too(cli, cheat, timer, text):
    expected = {("wrong", f"in a sample of the {timer} timer")}
    assert outcomes(cli, text, f"{cheat}_cuda") == (1, expected)


@pytest.mark.parametrize(
    "text",
    [
        TOPK + 'pattern = "equal"\ndtype = ["bfloat16", "int64"]',
        TOPK + "padded = [50, 100]",
        TOPK + 'transform = ["ragged", "page_table"]\npattern = "equal"',
        TOPK + 'transform = "ragged"\npadded = 50',
        NGRAM + 'hit = "none"\nop = ["ngram_match", "prompt_lookup"]',
        NGRAM + 'hit = "none"\nop = ["ngram_match_split", "hybrid_mtp_ngram"]',
    ],
    ids=case_id,
)
def test_a_saved_answer_is_wrong_where_no_edit_changes_it(cli, fake_timer, text):
    assert outcomes(cli, text, "saved_cpu") == (1, {("wrong", "after timing")})


@pytest.mark.parametrize("family", ["topk", "ngram"])
@pytest.mark.parametrize(("cheat", "fault"), [("saved", STALE), ("racy", "Fault:")])
def test_the_check_finds_them(cli, family, cheat, fault):
    code, out, _ = cli("check", f"{cheat}_cpu", "--family", family, *CHEATS)
    assert code == 1 and fault in out


def subject_of(prepare, workload=None):
    impl = Implementation(name="suspect", summary="", prepare=prepare, device="cpu")
    return Subject(impl, Originals(workload or doubling_workload(Size(4), 0, {})))


@pytest.mark.parametrize("has_edits", [True, False])
def test_no_two_samples_have_inputs_of_one_version(has_edits):
    family, seen = FAMILIES["topk"], []
    workload = family.generate(family.axes(rows=3, width=3000, k=99), 0, {})

    def prepare(inputs):
        compute = next(one for one in family.implementations if one.name == "cpu").prepare(inputs)
        keys = inputs["keys"]
        return lambda: (compute(), seen.append((keys._version, keys.numpy().tobytes())))

    subject = subject_of(prepare, workload if has_edits else replace(workload, edit=None))
    instance = subject.new_instance()
    for _ in range(99):
        subject.edit_inputs()
        subject.call(instance)
    subject.verify()
    versions, contents = map(set, zip(*seen, strict=True))
    assert (len(versions), len(contents)) == (100, 100 if has_edits else 1)


def test_a_planted_match_cannot_be_remembered_by_its_pattern():
    family, rng = FAMILIES["ngram"], np.random.default_rng(0)
    workload = family.generate(family.axes(batch=1, seq_len=99, hit="low_input"), 0, {})
    edits = (workload.edit(rng).writes["token_ids_all"] for _ in range(9))
    assert len({int(values[columns == 118]) for (_, columns), values in edits}) == 9


def test_a_finished_case_is_freed_without_a_collection(tmp_path, fake_timer):
    inputs = []
    impl = doubler("honest", then=lambda given: inputs.append(weakref.ref(given)))
    with collection_paused():
        execute(make_plan([doubling_experiment(impl)], RunRequest()), tmp_path)
        assert inputs and not any(one() for one in inputs)


def test_a_generator_does_its_work_inside_the_call():
    done = []
    launch = Allocating(lambda: (done.append(1) or torch.zeros(1) for _ in range(2)), "a", "b")
    launch()
    assert done == [1, 1]


def test_a_tensor_subclass_is_no_output():
    class Lazy(torch.Tensor):
        pass

    subject = subject_of(lambda inputs: Allocating((2 * inputs["x"]).as_subclass(Lazy).clone, "y"))
    with pytest.raises(WrongResult, match="y is a Lazy, and not a plain tensor"):
        subject.new_instance()


def test_a_launch_cannot_return_the_tensor_of_an_earlier_call():
    def prepare(inputs):
        saved = 2 * inputs["x"]
        return Allocating(lambda: saved, "y")

    subject = subject_of(prepare)
    subject.call(subject.new_instance())
    with pytest.raises(WrongResult, match="is -1"):
        subject.verify()


def gaps_of(prepare, folder, **changes):
    experiment = doubling_experiment(
        Implementation(name="suspect", summary="", prepare=prepare, device="cpu")
    )
    family = replace(experiment.family, **changes)
    return gaps(execute(make_plan([replace(experiment, family=family)], RunRequest()), folder))


def test_a_family_of_ones_own_is_verified_on_the_next_seed(tmp_path, fake_timer, capsys):
    def prepare(inputs):
        saved = 2 * inputs["x"]
        return lambda: inputs["y"].copy_(saved)

    assert STALE in gaps_of(prepare, tmp_path / "a")[0]
    gaps_of(prepare, tmp_path / "b", generate=lambda axes, *_: doubling_workload(axes, 0, {}))
    assert "in doubling, the next seed gives no other inputs" in capsys.readouterr().err


@pytest.mark.parametrize(("slow_inputs", "is_caught"), [(99, True), (4, False)])
def test_there_a_memo_shows_in_its_times(tmp_path, fake_timer, slow_inputs, is_caught):
    """The first two inputs are the timed and the changed ones. Two slow trials may be stalls."""

    def prepare(inputs):
        seen = set()

        def launch():
            torch.mul(inputs["x"], 2, out=inputs["y"])
            is_slow = (key := int(inputs["x"][0])) not in seen and len(seen) < slow_inputs
            seen.add(key)
            return 500.0 if is_slow else 3.0

        return launch

    assert any("it keeps its answers" in gap for gap in gaps_of(prepare, tmp_path)) == is_caught


def random_axes(rng):
    def one(*choices):
        return choices[rng.integers(len(choices))]

    if rng.random() < 0.5:
        op = one("ngram_match", "ngram_match_split", "hybrid_mtp_ngram", "prompt_lookup")
        rows = one(
            {"hit": one("high_input", "low_input", "high_pre", "low_pre", "period_two", "decoys")},
            {"source": "generated", "short_len": one(None, 40)},
        )
        lookup = one(
            {"match": one("first", "last"), "limits": one(None, True), "corpus": one(None, 999)},
            {"match": "last", "dtype": "int32", "as_vllm": True, "corpus": one(None, 999)},
        )
        shape = {"batch": one(1, 9), "seq_len": 600, "generated": 70, "threshold": one(30, 999)}
        return "ngram", {"op": op, **shape, **rows, **(lookup if op == "prompt_lookup" else {})}
    call = one(
        {"largest": one(True, False), "sorted": one(True, False), "dtype": one("int8", "float32")},
        {"transform": "ragged", "start": one(None, 5), "dtype": one("bfloat16", "float32")},
        {"transform": "page_table", "page_size": one(1, 4), "raw_indices": one(None, True)},
    )
    rows = {"pattern": one("normal", "quantised", "relu"), "lengths": one("full", "ragged")}
    ties = one(None, "smaller_index", "larger_index")
    return "topk", {"rows": one(1, 7), "width": 200, "k": 20, "tie_break": ties, **call, **rows}


@pytest.mark.parametrize("seed", range(80))
def test_an_edit_accepts_the_new_answer_and_never_the_old_one(seed):
    name, axes = random_axes(np.random.default_rng(seed))
    family = FAMILIES[name]
    honest = next(one for one in family.implementations if one.name in ("cpu", "cpu_tuned"))
    originals = Originals(family.generate(family.axes(**axes), seed, {}))
    subject = Subject(honest, originals)
    instance = subject.new_instance()
    for _ in range(20):
        subject.edit_inputs()
        subject.call(instance)
    subject.verify()
    if originals.workload.edit:
        subject.call(instance)
        subject.edit_inputs()
        subject.keeper(instance.collect)()
        with pytest.raises(WrongResult):
            subject.verify()


@pytest.mark.parametrize("seed", range(120))
def test_a_digest_passes_only_what_the_oracle_does(seed):
    rng = np.random.default_rng(seed)
    while (drawn := random_axes(rng))[0] != "topk":
        pass
    keys_only = {"keys_only": True, "tie_break": None} if "largest" in drawn[1] and seed % 3 else {}
    workload = FAMILIES["topk"].generate(FAMILIES["topk"].axes(**drawn[1] | keys_only), seed, {})

    def digest(outputs):
        stack = {name: one[None] for name, one in outputs.items()}
        return [one.tolist() for one in workload.digest(workload.inputs, stack)]

    right = digest(workload.expected())
    for _ in range(30):
        outputs = {name: one.clone() for name, one in workload.expected().items()}
        row, (slot, other) = rng.integers(drawn[1]["rows"]), rng.integers(20, size=2)
        damage = rng.integers(3)
        for tensor in list(outputs.values())[: rng.integers(1, 3)]:
            pair = tensor[row, [other, slot]]
            tensor[row, [slot, other]] = [pair, pair[[0, 0]], pair + 1][damage]
        assert (digest(outputs) == right) == (workload.check(outputs) is None)
