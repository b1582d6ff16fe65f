"""Whether two runs were made alike, so that --resume or merge may combine their cases."""

import msgspec

from fairlap.results.records import Header


def differences(first: Header, second: Header, *, as_shards: bool = False) -> list[str]:
    """Shards may come from different machines with one model of GPU. A resumed run may not."""
    a, b = (_identity(header, as_shards) for header in (first, second))
    return [part for part in a if a[part] != b[part]]


def _identity(header: Header, as_shard: bool) -> dict[str, object]:
    made, settings = header.provenance, header.settings
    identity: dict[str, object] = {
        "the code": (made.code_sha256, made.kernel_sha256),
        "the plug-ins": settings.plugins,
        "CCCL": made.cccl,
        "the compilers": made.compilers,
        "the versions of Python or its packages": made.software,
        "the experiments": msgspec.json.encode(header.experiments),
        "--set": settings.overrides,
        "--only": settings.only,
        "--quick": settings.sampling,
        "--seed": settings.seed,
        "--note": settings.note,
        "the data files": settings.data,
    }
    if as_shard:
        return identity | {"the hardware": made.gpu.name if made.gpu else made.cpu.model}
    return identity | {
        "--shard": settings.shard,
        "the GPU": made.gpu and (made.gpu.card, made.gpu.driver),
        "the CPU": (made.cpu.model, made.cpu.cores, made.cpu.threads),
    }
