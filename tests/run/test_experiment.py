import pytest

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.errors import FairlapError
from fairlap.run.experiment import known_experiments, load_experiments

GOOD = 'family = "ngram"\n[axes]\nbatch = [1, 2]\nseq_len = [64, 128]\nhit = "none"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "study.toml").write_bytes(text.encode())
        return load_experiments([str(tmp_path / "study.toml")], FAMILIES)[0]

    return load


@pytest.mark.parametrize("text", [GOOD, "\ufeff" + GOOD, GOOD.replace("\n", "\r\n\r\n")])
def test_lists_make_a_product(load, text):
    experiment = load(text)
    assert experiment.swept == ("batch", "seq_len")
    assert [case.name for case in experiment.cases] == [
        f"batch={batch} seq_len={seq_len}" for batch in (1, 2) for seq_len in (64, 128)
    ]


def test_cases_add_to_the_axes(load):
    experiment = load(GOOD + "[[cases]]\nbatch = 5\n[[cases]]\nbatch = 6\nseq_len = 99\n")
    shapes = [(case.axes.batch, case.axes.seq_len) for case in experiment.cases]
    assert shapes == [(5, 64), (5, 128), (6, 99)]


def test_ablations_run_only_where_named(load):
    assert "gpu_two_phase_plain" not in load(GOOD).implementations
    named = load('implementations = "gpu_two_phase_plain"\n' + GOOD)
    assert named.implementations == ("gpu_two_phase_plain",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('titel = "x"\n' + GOOD, "unknown key 'titel'. Did you mean 'title'"),
        (GOOD.replace("ngram", "ngrm"), "unknown family 'ngrm'.*ngram"),
        (GOOD.replace('family = "ngram"', ""), 'Begin the file with family = "ngram"'),
        (GOOD + 'title = "Late"', "title is not an axis. Move it above"),
        (GOOD + "[cases]\nbatch = 3", "double brackets"),
        (GOOD + "treshold = 3", "unknown axis 'treshold'. Did you mean 'threshold'"),
        (GOOD.replace('"none"', '["none", "low"]'), "axis hit: unknown value 'low'.*low_input"),
        (GOOD + 'source = "web"', "axis source: unknown value 'web'.*trace"),
        (GOOD + "drafts = 0", "axis drafts: bad value 0.*>= 1"),
        (GOOD + "drafts = 1.5", "axis drafts: bad value 1.5.*int"),
        (GOOD + "drafts = true", "axis drafts: bad value True"),
        (GOOD + "drafts = []", "axis drafts is an empty list"),
        (GOOD + "drafts = [2, 2]", "appears twice"),
        (GOOD + f"drafts = {list(range(1, 3000))}", "11,996 cases, over the limit"),
        (GOOD.replace("batch = [1, 2]", ""), "axis batch has no value"),
        (GOOD.replace('hit = "none"', ""), "need a hit"),
        (GOOD + 'source = "trace"', "hit applies to planted rows"),
        (GOOD.replace("none", "low_pre"), "Raise generated to at least 25"),
        ('implementations = ["gpu_fusd"]\n' + GOOD, "unknown implementation 'gpu_fusd'"),
        (GOOD + "drafts 3", "not valid TOML.*line 6"),
        pytest.param(GOOD + "#" * 2**20, "limit of 1 MiB", id="huge"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_file(load, text, message):
    with pytest.raises(FairlapError, match=rf"study\.toml: .*{message}"):
        load(text)


def test_the_shipped_experiments():
    shipped = load_experiments(
        [name for name in known_experiments({}) if name[:3] != "cub"], FAMILIES
    )
    assert {one.name: len(one.cases) for one in shipped} == {
        "call_cost": 22,
        "ngram_ablation": 6,
        "ngram_batch": 5,
        "ngram_corpus": 20,
        "ngram_extreme": 2,
        "ngram_hit_type": 5,
        "ngram_latency": 1,
        "ngram_lookup_one_n": 7,
        "ngram_lookup_first": 14,
        "ngram_prompt_lookup": 14,
        "ngram_ragged": 4,
        "ngram_seq_len": 5,
        "ngram_suffix": 12,
        "ngram_text": 14,
        "ngram_threshold": 5,
        "ngram_threshold_x_batch": 15,
        "ngram_worst": 10,
        "topk_batch": 5,
        "topk_cliffs": 36,
        "topk_plain": 5,
        "topk_decode": 16,
        "topk_engines": 18,
        "topk_k": 4,
        "topk_long_rows": 4,
        "topk_one_row": 3,
        "topk_options": 15,
        "topk_padding": 20,
        "topk_page_size": 3,
        "topk_pattern": 7,
        "topk_routing": 14,
        "topk_scores": 2,
        "topk_segment_size": 6,
        "topk_serving": 11,
        "topk_transform_inputs": 9,
        "topk_transforms": 12,
        "topk_tuning": 12,
        "topk_worst": 5,
    }
    by_default = [one.name for one in load_experiments([], FAMILIES)]
    assert by_default == [one.name for one in shipped if not one.on_request]
    assert len(by_default) == 17


def test_two_files_of_one_name_are_refused(tmp_path):
    (tmp_path / "ngram_batch.toml").write_text(GOOD)
    with pytest.raises(FairlapError, match="one name"):
        load_experiments(["ngram_batch", str(tmp_path / "ngram_batch.toml")], FAMILIES)


@pytest.mark.parametrize(
    ("overhead", "message"),
    [
        ('axis = "k", over = "cpu"', "unknown swept axis 'k'"),
        ('axis = "rows", over = "cup"', "'cpu'"),
    ],
)
def test_an_overhead_names_a_swept_axis_and_an_implementation(tmp_path, overhead, message):
    text = f'family = "topk"\noverhead = {{ {overhead} }}\n[axes]\nrows = [1, 2]\nwidth = 9\nk = 1'
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(FairlapError, match=f"overhead: .*{message}"):
        load_experiments([str(tmp_path / "e.toml")], FAMILIES)


@pytest.mark.parametrize(
    "text",
    [
        'FAMILY = "NGram"\n[Axes]\nBatch = 2\nSEQ_LEN = 131072\nHit = " None "',
        *(
            f'family = "ngram"\n[axes]\nbatch = [2.0]\nseq_len = {size}\nhit = ["none"]'
            for size in ('"128K"', '"128k"', '"128 Ki"', '"0.125M"', '"131072"', "131_072")
        ),
    ],
)
def test_another_spelling_gives_the_same_cases(load, text):
    clean = load('family = "ngram"\n[axes]\nbatch = 2\nseq_len = 131072\nhit = "none"')
    assert load(text) == clean


def test_names_in_another_case_are_found(load):
    assert load('implementations = "CPU_Serial"\n' + GOOD).implementations == ("cpu_serial",)
    assert load_experiments(["NGRAM_Batch"], FAMILIES)[0].name == "ngram_batch"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "Batch = 3", "batch is given twice"),
        (GOOD + 'drafts = "1,024"', "ambiguous"),
        (GOOD + "drafts = 128.000", "a dot may group digits"),
        (GOOD + 'drafts = "1KB"', "is bytes"),
        (GOOD + 'drafts = "0.1K"', "bad value"),
        (GOOD + "drafts = 1K", "line 6.*needs quotes"),
        (GOOD + "drafts = " + "[" * 9999, "not valid TOML"),
        (GOOD + "[[cases]]\n" * 10_001, "over the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_unclear_spelling_is_named(load, text, message):
    with pytest.raises(FairlapError, match=message):
        load(text)


def test_an_override_reaches_each_family_that_has_the_axis():
    overrides = ["Batch=1, 1K", "k=[8]", "sorted=True"]
    text, padding = load_experiments(["ngram_text", "topk_padding"], FAMILIES, overrides)
    assert {case.axes.batch for case in text.cases} == {1, 1024} and len(text.cases) == 12
    assert {(case.axes.k, case.axes.sorted) for case in padding.cases} == {(8, True)}
    assert load_experiments(["topk_padding"], FAMILIES, ["k=8"])[0].overhead


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["batch"], "write AXIS=VALUE"),
        (["bach=1"], "Did you mean 'batch'"),
        (["batch=1", "batch=2"], "given twice"),
        (["batch=0"], "with --set: axis batch: bad value"),
        (["seq_len=131,072"], "ambiguous"),
        ([f"threshold={','.join(map(str, range(1, 1500)))}"], "14,990 cases, over the limit"),
    ],
)
def test_a_bad_override_is_named(overrides, message):
    with pytest.raises(FairlapError, match=message):
        load_experiments(["ngram_batch", "ngram_seq_len"], FAMILIES, overrides)
