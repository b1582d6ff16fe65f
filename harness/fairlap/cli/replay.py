"""`fairlap replay`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fairlap.cli import options
from fairlap.run.request import Setup


def replay_command(
    trace: Annotated[Path, Argument(metavar="TRACE", help="JSON Lines, or a .json array.")],
    tokenizer: Annotated[
        str | None, Option(metavar="NAME", help="For requests as text, or as chat logs.")
    ] = None,
    n: Annotated[str, Option("--n", metavar="N,...", help="The longest pattern.")] = "2,3,5,32",
    k: Annotated[str, Option("--k", metavar="K,...", help="Drafts requested per row.")] = "2,5,10",
    threshold: Annotated[
        str | None, Option(metavar="TOKENS,...", help="The budget of a step. Default: 128,none.")
    ] = None,
    match: Annotated[
        str | None, Option(metavar="first|last", help="Replay prompt_lookup, with no budget.")
    ] = None,
    batch: Annotated[int, Option(metavar="ROWS", min=1, help="Requests at a time.")] = 32,
    impl: Annotated[
        str | None, Option(metavar="NAME", help="Default: gpu_fused, or with no GPU, cpu_tuned.")
    ] = None,
    device: options.Device = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("reports/replay"),
    eos: Annotated[
        list[str] | None,
        Option(metavar="ID,...", help="Drop these as left padding, and end completions at them."),
    ] = None,
    drop_padding: Annotated[
        bool, Option("--drop-padding", help="Cut tokens that only repeat from completions' ends.")
    ] = False,
    drop_prompt: Annotated[
        bool, Option("--drop-prompt", help="Cut the prompt from completions that begin with it.")
    ] = False,
    drop_completion: Annotated[
        bool, Option("--drop-completion", help="Cut the completion from prompts that hold it.")
    ] = False,
    as_is: Annotated[
        bool, Option("--as-is", help="Replay even what looks like padding or a copy.")
    ] = False,
    corpus: Annotated[
        str | None,
        Option(metavar="TOKENS", help="Search earlier completions too. Implies --match last."),
    ] = None,
    match_factor: Annotated[
        str | None,
        Option(metavar="F,...", help="Draft F × the match length. Implies --match last."),
    ] = None,
) -> None:
    """Replay recorded requests, to see what n-gram drafting would gain."""
    Setup(device=device).enter()
    from fairlap.benchmarks.ngram.padding import Cuts
    from fairlap.cli import terminal
    from fairlap.errors import WrongResult
    from fairlap.ngram.backends import DEFAULTS
    from fairlap.replay.report import replay_section
    from fairlap.replay.sweep import settings_of, sweep, token_id
    from fairlap.report.ownership import refuse_foreign
    from fairlap.report.render import write_pages

    if corpus is not None or match_factor is not None:
        match = match or "last"
    threshold = threshold or ("none" if match else "128,none")
    sizes, drafts, thresholds = (options.split_names([text]) for text in (n, k, threshold))
    factors = ["none"] if match_factor is None else options.split_names([match_factor])
    settings = settings_of(sizes, drafts, thresholds, match, corpus, factors)
    ends = tuple(map(token_id, options.split_names(eos)))
    cuts = Cuts(ends, drop_padding, drop_prompt, drop_completion)
    refuse_foreign(out)
    if device is not None:
        impl = impl or DEFAULTS["cuda"]
    try:
        with terminal.progress() as progress:
            swept = sweep(trace, tokenizer, settings, batch, impl, progress, cuts=cuts, as_is=as_is)
    except WrongResult as error:
        options.print_error(error, error)
        raise typer.Exit(options.FINDING) from None
    terminal.print_section(section := replay_section(swept))
    for page in write_pages("fairlap replay", [section], out):
        print(f"Report: {page}")
