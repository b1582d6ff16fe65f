"""Writes a policy as C++, in the form of CUB's tuning_batched_topk.cuh."""

from collections import defaultdict

from jinja2 import Environment, PackageLoader, StrictUndefined
from msgspec.structs import asdict

from fairlap.benchmarks.topk.policy import Policy, Tuning


def as_header(policy: Policy, origin: str) -> str:
    """A function for each backend and kind of request, with a branch for each bucket."""
    functions: dict[tuple[str, str], list[Tuning]] = defaultdict(list)
    for tuning in policy.tunings:
        bucket, backend = tuning.bucket, tuning.policy.backend
        words = policy.architecture.replace("_", ""), *["deterministic"] * bucket.deterministic
        words += f"b{8 * bucket.key_bytes}", "pairs" if bucket.pairs else "keys", backend
        functions[f"make_{'_'.join(words)}_policy", backend].append(tuning)
    templates = Environment(
        loader=PackageLoader("fairlap.tune", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    template = templates.get_template("policy.cuh.jinja")
    return template.render(functions=functions, origin=origin, fields=asdict)
