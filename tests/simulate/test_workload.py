import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.errors import InputError
from gpuscaler.simulate.workload import DAY, MAX_TRACE_BYTES, Job, read_trace, within

HEADER = "start,duration,gpus,cpus,memory_gib\n"
NAMED = HEADER.replace("\n", ",name\n")
PLAIN = HEADER + "60,600,0.5,2,1.5\n0,30,2,4,8\n"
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
    assert read_trace(data) == JOBS


def test_alibabas_pods_run_from_their_scheduling_and_those_that_never_ran_or_want_no_gpu_are_left_out():
    rows = "1000,512,1,460,10,100,30\n1000,512,1,1000,10,100,\n1000,512,0,0,10,100,10\n"

    assert read_trace((ALIBABA + rows).encode()) == [Job(10, 70, 0.46, 1000, 512)]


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
    ],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(text.encode())


def test_a_trace_that_unpacks_past_the_limit_is_refused():
    with pytest.raises(InputError, match="larger than the limit"):
        read_trace(gzip.compress(b"\n" * (MAX_TRACE_BYTES + 1), 1))


CELLS = st.sampled_from(["0", "1", "0.5", "8", "1e9", "", '"', "nan", "1,5"]) | st.text(max_size=3)
ROWS = st.lists(st.lists(CELLS, min_size=5, max_size=7).map(",".join), max_size=3).map("\n".join)


@given(st.binary() | st.tuples(st.sampled_from([HEADER, ALIBABA]), ROWS).map(lambda parts: "".join(parts).encode()))
def test_any_input_gives_jobs_or_an_error_of_one_line(data):
    try:
        jobs, lines = read_trace(data), 1
    except InputError as error:
        jobs, lines = [], len(str(error).splitlines())

    assert lines == 1
    assert all(job.start >= 0 and job.duration > 0 and job.gpus > 0 for job in jobs)


def test_a_span_of_days_keeps_the_part_of_each_job_that_is_in_it():
    jobs = [Job(0, 10, 1, 1, 1), Job(5, 9 * DAY, 1, 1, 1), Job(3 * DAY, 10, 1, 1, 1)]

    assert within(jobs, 1, 2) == [Job(DAY, 2 * DAY, 1, 1, 1)]
