"""The ops under each of torch's ways to trace, fake and compile a call."""

from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fairlap.topk import OutputPadding, batched_topk, batched_topk_keys, topk
from op_calls import DEVICES, NAMES, as_function, assert_same_as_eager, calls, scores

every_call = pytest.mark.parametrize("name", NAMES)
every_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def warmed(name, device):
    """Once its kernel is loaded, a call could go there without the tracer seeing it."""
    function, tensors = as_function(name, device)
    function(*tensors)
    return as_function(name, device)


@every_device
@every_call
@pytest.mark.slow
def test_compile_makes_one_graph(name, device):
    function, _ = warmed(name, device)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for seed in (0, 1):
        assert_same_as_eager(lambda *tensors: compiled(*tensors), name, device, seed=seed)


@every_device
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
@pytest.mark.slow
def test_inductor_with_dynamic_shapes(device, mode):
    functions = {name: as_function(name, device)[0] for name in NAMES}

    @torch.compile(fullgraph=True, dynamic=True, mode=mode)
    def every_op(tensors):
        return {name: function(*tensors[name]) for name, function in functions.items()}

    # The third call at one size is the first to replay a CUDA graph.
    for seed, rows in enumerate([7, 7, 7, 7, 9, 11]):
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            found = every_op(
                {one: as_function(one, device, rows=rows, seed=seed)[1] for one in NAMES}
            )
        for name, results in found.items():
            assert_same_as_eager(lambda *_, own=results: own, name, device, rows=rows, seed=seed)


@every_device
@every_call
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.slow
def test_export(name, device, strict):
    function, tensors = warmed(name, device)

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    program = torch.export.export(Module(), tuple(tensors), strict=strict)
    assert "torch.ops.fairlap" in program.graph_module.code
    assert_same_as_eager(program.module(), name, device, seed=1)


@every_device
@every_call
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.slow
def test_make_fx(name, device, mode):
    function, tensors = warmed(name, device)
    assert_same_as_eager(make_fx(function, tracing_mode=mode)(*tensors), name, device, seed=1)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 removed jit.trace")
@pytest.mark.filterwarnings("ignore")
@every_device
@every_call
def test_jit_trace(name, device):
    function, tensors = warmed(name, device)
    traced = torch.jit.trace(function, tuple(tensors), check_trace=False)
    assert_same_as_eager(traced, name, device, seed=1)


def test_a_trace_holds_the_selection():
    traced = make_fx(lambda keys: batched_topk_keys(keys, 2, sorted=True))(torch.zeros(1, 4))
    assert traced(torch.tensor([[1.0, 4, 2, 3]])).tolist() == [[4, 3]]


@every_call
@pytest.mark.filterwarnings("error:Accessing the data pointer")
def test_fake_and_meta_tensors_give_shapes(name):
    function, tensors = warmed(name, "cpu")
    right = [(one.shape, one.dtype) for one in function(*tensors)]
    on_meta = function(*(one.to("meta") for one in tensors))
    with FakeTensorMode() as mode:
        faked = function(*map(mode.from_tensor, tensors))
    for found in (on_meta, faked):
        assert [(one.shape, one.dtype) for one in found] == right


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 2.5}, "k must be an int"),
        ({"k": 2**40}, "the limit is"),
        ({"padding": OutputPadding(0)}, r"OutputPadding\(key, value\)"),
        ({"padding": (0, -1)}, "padding must be an OutputPadding"),
        ({"tie_break": "smaller"}, "Did you mean"),
        ({"lengths": torch.ones(9, dtype=torch.int32, device="meta")}, "lengths has 9 rows"),
    ],
)
def test_shapes_alone_get_the_same_errors(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        batched_topk(**{"keys": torch.ones(2, 4, device="meta"), "k": 2} | change)


def test_a_meta_tensor_among_real_ones_is_refused():
    with pytest.raises(ValueError, match="lengths is on meta, but keys is on cpu"):
        batched_topk(torch.ones(2, 4), 1, lengths=torch.ones(2, dtype=torch.int32, device="meta"))


@pytest.mark.slow
def test_numpy_arguments_run_outside_the_graph():
    top = torch.compile(lambda keys, k: batched_topk_keys(keys, k) + 1, backend="aot_eager")
    assert top(torch.tensor([[1.0, 4]]), np.int64(1)).item() == 5


@pytest.mark.slow
def test_a_compiled_call_takes_and_refuses_what_a_plain_one_does():
    padded = partial(batched_topk_keys, k=2, padding=OutputPadding(-(10**30)))
    compiled = torch.compile(lambda keys: padded(keys), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(torch.ones(1, 1)), padded(torch.ones(1, 1)))
    with pytest.raises(TypeError, match="sorted must be True or False"):
        torch.compile(lambda keys: padded(keys, sorted=1), backend="aot_eager")(torch.ones(1, 1))


def test_a_prepared_launch_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot trace a prepared launch"):
        make_fx(lambda keys: batched_topk.prepare(keys, 1)())(torch.ones(1, 4))


def test_a_launch_cannot_be_prepared_for_shapes_alone():
    for keys in (torch.ones(1, 4, device="meta"), FakeTensorMode().from_tensor(torch.ones(1, 4))):
        with pytest.raises(ValueError, match="dense"):
            batched_topk.prepare(keys, 1)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "fairlap":
            self.calls.append((function, tree_map_only(torch.Tensor, torch.clone, args), kwargs))
        return function(*args, **kwargs)


@every_device
@every_call
@pytest.mark.slow
def test_opcheck(name, device):
    op, arguments = calls(device)[name]
    with Recorder() as recorder:
        op(**arguments)
    (call,) = recorder.calls
    assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}


@every_device
@pytest.mark.slow
def test_opcheck_with_gradients(device):
    keys, lengths = scores(device).requires_grad_(), torch.tensor([2, 9, 16], device=device)
    ops = torch.ops.fairlap
    for call in (
        (
            ops.batched_topk.default,
            (keys, 4, None, lengths, None, True, False, None, False, 0.0, -1, True, None),
        ),
        (ops.topk.default, (keys, 4, True, True)),
    ):
        assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_the_drop_in_exports_with_any_width():
    class Module(torch.nn.Module):
        def forward(self, keys):
            return topk(keys, 3).values

    sizes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("width", min=4)}
    module = torch.export.export(Module(), (scores("cpu"),), dynamic_shapes=(sizes,)).module()
    assert module(scores("cpu", 2, 9000)).tolist() == [[8999, 8998, 8997]] * 2
