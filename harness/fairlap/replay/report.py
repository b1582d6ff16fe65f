"""A sweep as a sentence, a figure and a table."""

from itertools import cycle

from fairlap.replay.drafters import Setting
from fairlap.replay.engine import Tally
from fairlap.replay.sweep import Sweep
from fairlap.report.blocks import Bullets, Figure, Paragraph, Section, Table
from fairlap.report.figures.canvas import COLOURS, MARKERS, Canvas, make_figure
from fairlap.report.numbers import count, number

_NEARLY = 0.95
_MOST_PANELS = 4


def _tokens_per_step(tally: Tally) -> float:
    return tally.tokens / tally.steps


def _drafts_per_step(tally: Tally) -> float:
    return tally.drafted / tally.steps


def _us_per_call(tally: Tally) -> float:
    return tally.time_us / tally.calls


def _op(sweep: Sweep) -> str:
    match = next(iter(sweep.tallies)).match
    return f"prompt_lookup of the {match} occurrence" if match else "ngram_match"


def replay_section(sweep: Sweep) -> Section:
    rows = [
        [
            *(str(setting.n), str(setting.k), setting.budget),
            f"{tally.steps_with_a_draft / tally.steps:.1%}",
            f"{tally.accepted / tally.drafted:.1%}" if tally.drafted else "no drafts",
            f"{_drafts_per_step(tally):.2f}",
            f"{_tokens_per_step(tally):.2f}",
            number(_us_per_call(tally)),
        ]
        for setting, tally in sweep.tallies.items()
    ]
    header = ["n", "k", "threshold", "steps with a draft", "acceptance"]
    header += ["drafts per step", "tokens per step", "drafting µs per step"]
    notes = [
        "Tokens per step is the most that decoding can be sped up by. The model must also score "
        "each draft, which is nearly free only while the batch leaves the GPU room.",
        "Acceptance is the share of drafted tokens that were kept.",
        f"Drafting time is the mean wall time of one call for the whole batch, by {sweep.impl} "
        f"on {sweep.hardware}.",
    ]
    caption = f"{_op(sweep)}: {count(sweep.requests, 'request')}, {sweep.batch} at a time"
    blocks = Paragraph(_finding(sweep)), _figure(sweep), Table(caption, header, rows, labels=3)
    warnings = map(Paragraph, sweep.warnings)
    return Section(f"Replay of {sweep.trace}", [*warnings, *blocks, Bullets(notes)])


def _finding(sweep: Sweep) -> str:
    def described(setting: Setting) -> str:
        tally = sweep.tallies[setting]
        tokens, drafts = _tokens_per_step(tally), _drafts_per_step(tally)
        return f"{setting}: {tokens:.2f} tokens per step, for {drafts:.2f} drafts"

    gains = {setting: _tokens_per_step(tally) - 1 for setting, tally in sweep.tallies.items()}
    best = max(gains, key=gains.__getitem__)
    if not gains[best]:
        return "No setting gains a token on this trace."
    near = [setting for setting, gain in gains.items() if gain >= _NEARLY * gains[best]]
    thrifty = min(near, key=lambda setting: _drafts_per_step(sweep.tallies[setting]))
    cheaper = f" The cheapest way to {_NEARLY:.0%} of that gain is {described(thrifty)}."
    saves = sweep.tallies[thrifty].drafted < _NEARLY * sweep.tallies[best].drafted
    return f"The most gained is at {described(best)}.{cheaper if saves else ''}"


def _figure(sweep: Sweep) -> Figure:
    thresholds = list(dict.fromkeys(one.budget for one in sweep.tallies))[-_MOST_PANELS:]
    sizes = dict.fromkeys(one.n for one in sweep.tallies)
    measures = {"tokens per step": _tokens_per_step, "drafting time per step (µs)": _us_per_call}

    def draw(canvas: Canvas) -> None:
        grid = canvas.subplots(2, len(thresholds), squeeze=False, sharex=True, sharey="row")
        for panels, (name, measure) in zip(grid, measures.items(), strict=True):
            for panel, threshold in zip(panels, thresholds, strict=True):
                for n, colour, marker in zip(sizes, cycle(COLOURS), cycle(MARKERS), strict=False):
                    line = {
                        one.k: measure(tally)
                        for one, tally in sweep.tallies.items()
                        if (one.n, one.budget) == (n, threshold)
                    }
                    panel.plot(
                        list(line),
                        list(line.values()),
                        color=colour,
                        marker=marker,
                        label=f"n up to {n}",
                    )
                panel.set_xticks(list(line))
                panel.grid(axis="y")
            panels[0].set_ylabel(name)
        for (top, bottom), threshold in zip(grid.T, thresholds, strict=True):
            top.set_title(f"threshold {threshold}")
            bottom.set_xlabel("k (drafts asked for)")
        grid[0, 0].set_ylim(bottom=1)
        grid[1, 0].set_ylim(0, 1.1 * max(map(_us_per_call, sweep.tallies.values())))
        keys = grid[0, 0].get_legend_handles_labels()
        canvas.legend(*keys, loc="outside lower center", ncols=6, frameon=False)

    context = f"{sweep.impl} on {sweep.hardware}, wall timer, batch {sweep.batch}"
    size = max(7, 3 * len(thresholds)), 6
    return make_figure(("replay",), f"{sweep.trace} through {_op(sweep)}", context, size, draw)
