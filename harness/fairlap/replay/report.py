"""A sweep as a sentence, a figure, a table, and the best setting as a call."""

import statistics
from itertools import cycle

from fairlap.replay.drafters import Setting, drafter_for
from fairlap.replay.sweep import Sweep
from fairlap.report.blocks import Bullets, Code, Figure, Paragraph, Section, Table
from fairlap.report.figures.canvas import COLOURS, MARKERS, Canvas, make_figure, spaced_ticks
from fairlap.report.numbers import count, number

_NEARLY = 0.95
_MOST_PANELS = 4


def _op(sweep: Sweep) -> str:
    setting = next(iter(sweep.tallies))
    if not setting.match:
        return "ngram_match"
    corpus = f", with a corpus of {setting.corpus:,} tokens" if setting.corpus else ""
    return f"prompt_lookup of the {setting.match} occurrence{corpus}"


def _limit(setting: Setting) -> tuple[str, str]:
    """The name and the value of what limits the drafts, besides k."""
    return ("match factor", setting.factor) if setting.match else ("threshold", setting.budget)


def replay_section(sweep: Sweep) -> Section:
    rows = [
        [
            *(str(setting.n), str(setting.k), _limit(setting)[1]),
            f"{tally.steps_with_a_draft / tally.steps:.1%}",
            f"{tally.accepted / tally.drafted:.1%}" if tally.drafted else "no drafts",
            f"{tally.drafts_per_step:.2f}",
            f"{tally.tokens_per_step:.2f}",
            number(statistics.median(tally.times_us)),
        ]
        for setting, tally in sweep.tallies.items()
    ]
    header = ["n", "k", _limit(next(iter(sweep.tallies)))[0], "steps with a draft", "acceptance"]
    header += ["drafts per step", "tokens per step", "drafting µs per step"]
    notes = [
        "Tokens per step is the most that decoding can be sped up by. The model must also score "
        "each draft, which is nearly free only while the batch leaves the GPU room.",
        "Acceptance is the share of drafted tokens that were kept.",
        f"Drafting time is the median wall time of one call for the whole batch, by {sweep.impl} "
        f"on {sweep.hardware}.",
    ]
    caption = f"{_op(sweep)}: {count(sweep.requests, 'request')}, {sweep.batch} at a time"
    blocks = Paragraph(_finding(sweep)), _figure(sweep), Table(caption, header, rows, labels=3)
    warnings = map(Paragraph, sweep.warnings)
    advice = _best_call(sweep)
    return Section(f"Replay of {sweep.trace}", [*warnings, *blocks, Bullets(notes), *advice])


def _best(sweep: Sweep) -> Setting | None:
    """The setting with the most tokens per step, and of those the fewest drafts, if any gains."""
    tallies = sweep.tallies
    best = max(tallies, key=lambda one: (tallies[one].tokens_per_step, -tallies[one].drafted))
    return best if tallies[best].tokens_per_step > 1 else None


def _best_call(sweep: Sweep) -> list[Paragraph | Code]:
    if not (best := _best(sweep)):
        return []
    call = drafter_for(best).as_python(best)
    return [Paragraph("The setting with the most tokens per step, as a call:"), Code(call)]


def _finding(sweep: Sweep) -> str:
    def described(setting: Setting) -> str:
        tally = sweep.tallies[setting]
        tokens, drafts = tally.tokens_per_step, tally.drafts_per_step
        return f"{setting}: {tokens:.2f} tokens per step, for {drafts:.2f} drafts"

    if not (best := _best(sweep)):
        return "No setting gains a token on this trace."
    gains = {setting: tally.tokens_per_step - 1 for setting, tally in sweep.tallies.items()}
    near = [setting for setting, gain in gains.items() if gain >= _NEARLY * gains[best]]
    thrifty = min(near, key=lambda setting: sweep.tallies[setting].drafts_per_step)
    cheaper = f" The cheapest way to {_NEARLY:.0%} of that gain is {described(thrifty)}."
    saves = sweep.tallies[thrifty].drafted < _NEARLY * sweep.tallies[best].drafted
    return f"The most gained is at {described(best)}.{cheaper if saves else ''}"


def _figure(sweep: Sweep) -> Figure:
    swept = list(dict.fromkeys(map(_limit, sweep.tallies)))
    limits = swept[-_MOST_PANELS:]
    sizes = dict.fromkeys(one.n for one in sweep.tallies)

    def draw(canvas: Canvas) -> None:
        (panels,) = canvas.subplots(1, len(limits), squeeze=False, sharex=True, sharey=True)
        for panel, limit in zip(panels, limits, strict=True):
            for n, colour, marker in zip(sizes, cycle(COLOURS), cycle(MARKERS), strict=False):
                line = {
                    one.k: (tally.drafts_per_step, tally.tokens_per_step)
                    for one, tally in sweep.tallies.items()
                    if (one.n, _limit(one)) == (n, limit)
                }
                points = zip(*line.values(), strict=True)
                panel.plot(*points, color=colour, marker=marker, label=f"n up to {n}")
            # Every line has the same values of k, so only the last is labelled.
            for k in spaced_ticks(line):
                # Under a budget the last two points can coincide.
                offset, side = ((7, -3), "left") if k == max(line) else ((-4, 6), "right")
                panel.annotate(f"k {k}", line[k], offset, textcoords="offset points", ha=side)
            if swept != [("match factor", "none")]:
                panel.set_title(" ".join(limit))
            panel.set_xlabel("drafts per step")
            # The margins hold the labels, so they must be a share of the axis, not of the points.
            panel.update_datalim([(0, 1)])
            panel.margins(0.15)
            panel.grid()
        panels[0].set(ylabel="tokens per step", xlim=(0, None), ylim=(1, None))
        keys = panels[0].get_legend_handles_labels()
        canvas.legend(*keys, loc="outside lower center", ncols=6, frameon=False)

    context = f"Batch {sweep.batch}. Higher is more gained, and further left is less to score"
    context += f"\nThe {_MOST_PANELS} highest {swept[0][0]}s" * (swept != limits)
    size = max(7, 3 * len(limits)), 4.2
    return make_figure(("replay",), f"{sweep.trace} through {_op(sweep)}", context, size, draw)
