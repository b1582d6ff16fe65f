"""`compare` and `history` refuse a case whose inputs changed, even if only in their order."""

import pytest

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.common.paths import CHECKOUT
from fairlap.measure.verify import Originals
from fairlap.results.folder import read_run
from fairlap.run.experiment import load_experiments


@pytest.mark.slow
def test_each_form_of_call_has_the_inputs_of_the_reference_run():
    runs = (read_run(CHECKOUT / "results" / name) for name in ("h100", "h100-tuned/lead"))
    stored = {case.place: case for run in runs for case in run.cases}
    smallest = {}
    for experiment in load_experiments(list({name for name, _ in stored}), FAMILIES):
        for case in experiment.cases:
            record = stored.get((experiment.name, case.name))
            if record and not record.data:
                given = (name for name, value in record.axes.items() if value is not None)
                form = *given, *map(record.axes.get, ("op", "function", "transform"))
                smallest.setdefault(form, []).append((record, experiment.family, case))
    assert len(smallest) > 15
    for cases in smallest.values():
        record, family, case = min(cases, key=lambda one: one[0].valid_bytes)
        found = Originals(family.generate(case.axes, record.seed, {})).sha256()
        assert found == record.input_sha256, record.place
