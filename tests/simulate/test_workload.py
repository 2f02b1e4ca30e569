import gzip
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.errors import InputError
from gpuscaler.simulate.csv_rows import MAX_CSV_BYTES
from gpuscaler.simulate.gpu_models import types_with
from gpuscaler.simulate.trace import read_trace
from gpuscaler.simulate.workload import DAY, Job, Workload, within

HEADER = "start,duration,gpus,cpus,memory_gib\n"
NAMED = HEADER.replace("\n", ",name\n")
PLAIN = HEADER + "60,600,0.5,2,1.5\n0,30,2,4,8\n"
DATED = "start,end,gpus,cpu,memory\n"
NINE, TEN = "2026-03-02T09:00:00Z", "2026-03-02T10:00:00Z"
JOBS = [Job(0, 30, 2, 4000, 8192), Job(60, 600, 0.5, 2000, 1536)]
ALIBABA = "cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        ("sep=;\n" + PLAIN.replace(",", ";").replace(".", ",")).encode(),
        ("Jobs of May,,\n\n" + PLAIN.replace("\n", "\n,,,,\n\n")).encode(),
        b'Name,Memory GiB,CPUs,GPUs,Duration,Start\n"a, b",1.5,2,0.5,600,60\nc,8,4,2,30,0\n',
        PLAIN.replace(",", "\t").replace("1.5", "1.500").encode(),
        (NAMED + '60,600,"0.5" ,2,1.5,"two\nlines, 1"\n0,30,2,4,8,5" disk\n').encode(),
        gzip.compress(PLAIN.encode(), mtime=0),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(data):
    assert read_trace(data).jobs == JOBS


def test_alibabas_pods_run_from_their_scheduling_and_those_that_never_ran_or_want_no_gpu_are_left_out():
    rows = "1000,512,1,460,10,100,30\n1000,512,1,1000,10,100,\n1000,512,0,0,10,100,10\n"

    assert read_trace((ALIBABA + rows).encode()).jobs == [Job(10, 70, 0.46, 1000, 512)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "\n0,soon,1,1,1", "row 3: duration is 'soon'"),
        (HEADER + "0,-5,1,1,1", "row 2: duration is '-5'"),
        (HEADER + "0,1e99,1,1,1", "row 2: duration is '1e99'"),
        (HEADER + "0,5,1,1", "row 2: memory_gib is ''"),
        (HEADER + "0,5,0,5,1,1", "row 2: it has more cells"),
        (HEADER + "0,5,1.5,1,1", "row 2: gpus is 1.5"),
        (HEADER + '0,"3,600",1,1,1', "row 2: duration is '3,600', which can be read two ways"),
        (HEADER.replace(",", ";") + "0;3.600;1;1;1", "read two ways"),
        (HEADER.replace(",", "\t") + "0\t3.600\t1\t1\t4,5", "duration is '3.600', which can be read two ways"),
        (HEADER.replace(",", "\t") + "0\t3.600\t1\t1\t4", "read two ways"),
        (HEADER + '0,3.600,1,1,4\n0,5,"0,5",1,4', "read two ways"),
        (NAMED + '0,5,1,1,4,"a\n0,5,1,1,4,b\n', "row 2: a quote is not closed"),
        (NAMED + '0,5,1,1,4,"a\n0,5,1,1,4,"b"\n', "row 2: a quote is not closed"),
        (NAMED + '0,5,1,1,4,"a\n0,5,1,1,4,b"\n', "row 2: a quote is not closed"),
        (ALIBABA + "1,1,1,1000,5,6,7", "row 2: deletion_time is before"),
        ("name," + HEADER + "a,0,5,1,1,1\nTotal,0,5,1,1,1", "row 3: it looks like a total"),
        ("gpus," + HEADER, "gpus is there twice"),
        ("start,duration,gpus,cpus\n", "lacks memory_gib;"),
        (HEADER, "no job"),
        ("\n", "it is empty"),
        ('{"jobs": []}\n{"jobs": []}', "more than one history"),
        (
            DATED + f"02/03/2026 09:00,{TEN},1,1,1Gi",
            "row 2: start is '02/03/2026 09:00', and should be seconds or a time",
        ),
        (DATED + f"{TEN},{NINE},1,1,1Gi", "row 2: end is .*, which is before its start"),
        (DATED + f"{NINE},600,1,1,1Gi", "end is '600', and should be a time with a zone"),
        (DATED + f"{NINE},2026-03-02 10:00,1,1,1Gi", "should be a time with a zone"),
        (DATED + "0,5,1,1,16", "memory is '16', which Kubernetes reads as under 4Mi"),
        (HEADER + "0,5,1,1,500m", "memory_gib is '500m', which Kubernetes reads as under 4Mi"),
        (DATED + "0,5,1,4Gi,1Gi", "cpu is '4Gi'"),
        (
            DATED.replace("\n", ",name\n") + f'{NINE},{TEN},1,5m,1Gi,"a\n{NINE},{TEN},1,5m,1Gi,b"',
            "a quote is not closed",
        ),
        ('{"jobs": [{"start": 0, "gpus": 1, "cpus": 1, "memory_gib": 1}]}', "job 1: it lacks end"),
        ('{"jobs": [{"start": 0, "gp', "cut short"),
        ("NAME   READY   STATUS\na      0/1     Completed", "add -o json"),
    ],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(text.encode())


def test_a_trace_that_unpacks_past_the_limit_is_refused():
    with pytest.raises(InputError, match="larger than the limit"):
        read_trace(gzip.compress(HEADER.encode() + b"\n" * MAX_CSV_BYTES, 1))


CELLS = st.sampled_from(["0", "1", "0.5", "8", "1e9", "", '"', "nan", "1,5"]) | st.text(max_size=3)
ROWS = st.lists(st.lists(CELLS, min_size=5, max_size=7).map(",".join), max_size=3).map("\n".join)


@given(st.binary() | st.tuples(st.sampled_from([HEADER, ALIBABA]), ROWS).map(lambda parts: "".join(parts).encode()))
def test_any_input_gives_jobs_or_an_error_of_one_line(data):
    try:
        jobs, lines = read_trace(data).jobs, 1
    except InputError as error:
        jobs, lines = [], len(str(error).splitlines())

    assert lines == 1
    assert all(job.start >= 0 and job.duration > 0 and job.gpus > 0 for job in jobs)


def test_a_span_of_days_keeps_the_part_of_each_job_that_is_in_it():
    jobs = [Job(0, 10, 1, 1, 1), Job(5, 9 * DAY, 1, 1, 1), Job(3 * DAY, 10, 1, 1, 1)]

    assert within(Workload(jobs, []), 1, 2) == Workload(
        [Job(DAY, 2 * DAY, 1, 1, 1)], ["Left out: all that runs outside days 1 to 2, with 2 whole jobs."]
    )


@pytest.mark.parametrize(
    "text",
    [
        DATED + f"{NINE},{TEN},1,500m,16Gi",
        DATED + "2026-03-02 10:00:00+01:00,2026-03-02 10:00:00 UTC,1,0.5,17179869184",
        "Start Time;Duration;GPUs;CPUs;Memory (GiB)\n2026-03-02 09:00;1h;1;0,5;16384Mi",
        json.dumps(
            {"jobs": [{"start": NINE, "end": TEN, "gpus": 1, "cpus": 0.5, "memory_gib": 16, "gpu_model": None}]}
        ),
    ],
)
def test_dated_jobs_count_from_the_midnight_before_the_first(text):
    assert read_trace(text.encode()) == Workload(
        [Job(9 * 3600, 3600, 1, 500, 16384)], [], datetime(2026, 3, 2, tzinfo=UTC)
    )


def test_the_rows_and_columns_that_are_not_used_are_named():
    text = "start,end,gpus,cpu,memory,Namespace,gpuType,owner\n"
    text += "0,5,1,1,1Gi,ml,H200,ann\n0,5,0,1,1Gi\n0,,1,1,1Gi\n5,5,1,1,1Gi"

    workload = read_trace(text.encode())

    assert workload.jobs == [Job(0, 5, 1, 1000, 1024, "ml", types_with("h200"))]
    assert workload.notes == [
        "Left out: 1 row with no GPU (row 3).",
        "Left out: 1 row with no end (row 4).",
        "Left out: 1 row with no duration (row 5).",
        "Columns not read: owner.",
    ]


def test_the_spans_that_a_history_does_not_cover_are_named():
    job = {"start": NINE, "end": TEN, "gpus": 1, "cpus": 1, "memory_gib": 1}
    history = {"uncovered": [{"start": NINE, "end": TEN}], "jobs": [job]}

    assert read_trace(json.dumps(history, indent=2).encode()).notes == [f"Not in the history: {NINE} to {TEN}."]


@pytest.mark.parametrize(
    ("model", "families"),
    [
        ("Tesla-T4", {"g4dn"}),
        ("nvidia-l40s", {"g6e"}),
        ("A10", {"g5"}),
        ("a100", {"p4d", "p4de"}),
        ("NVIDIA-A100-SXM4-80GB", {"p4de"}),
        ("NVIDIA H100 80GB HBM3|t4", {"p5", "g4dn"}),
        ("rtx-pro-server-6000", {"g7e"}),
        ("A100-SXM4-40GB-MIG-1g.5gb", set()),
        ("RTX 4090", set()),
    ],
)
def test_a_gpu_model_selects_the_types_that_have_it(model, families):
    assert {name.partition(".")[0] for name in types_with(model)} == families
