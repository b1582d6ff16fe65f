"""An experiment's times in every run, for templates/charts.js to draw, and as a table."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from fairlap.analysis.change import Timing
from fairlap.analysis.series import Key
from fairlap.analysis.tracks import Track
from fairlap.report.blocks import Charts, Table
from fairlap.report.history.names import RunName
from fairlap.report.numbers import percent, with_interval


def case_charts(tracks: Sequence[Track], names: Sequence[RunName], pinned: int) -> Charts:
    """A chart has a line for each input and SM clock of its case, since those do not compare."""
    lines: dict[Key, list[Track]] = defaultdict(list)
    for track in tracks:
        lines[track.key].append(track)
    charts = [
        {
            **key._asdict(),
            "lines": [list(map(_point, one.timings, one.timings.values())) for one in own],
            "steps": [run for one in own for run in one.steps],
        }
        for key, own in lines.items()
    ]
    runs = [{"date": name.date, "version": name.version, "name": str(name)} for name in names]
    return Charts(msgspec.json.encode({"runs": runs, "pinned": pinned, "charts": charts}).decode())


def latest_times(tracks: Sequence[Track], names: Sequence[RunName], pinned: int) -> Table:
    rows = []
    for track in tracks:
        last = max(track.timings)
        first, latest = track.timings[track.anchor(pinned)], track.timings[last]
        times = _text(first), _text(latest), percent(latest.us / first.us)
        rows.append([*track.key[1:], names[last].date, *times])
    header = [
        "case",
        "implementation",
        "timer",
        "last measured",
        "pinned µs",
        "latest µs",
        "change",
    ]
    caption = "The pinned and the latest times, with their 95% intervals"
    return Table(caption, header, rows, labels=4, folded=True)


def _point(run: int, timing: Timing) -> tuple[int, float, float]:
    return run, float(f"{timing.us:.4g}"), round(timing.spread, 3)


def _text(timing: Timing) -> str:
    return with_interval(timing.us, timing.us / timing.spread, timing.us * timing.spread)
