"""A trace file to a workload. Its content tells whether it is CSV, kubectl's pods or `gpuscaler history`."""

import re
from dataclasses import replace

from gpuscaler.errors import InputError
from gpuscaler.model.formatting import abbreviate
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.offline.outputs import outputs
from gpuscaler.parsing.fields import Json, get_maps, get_str, get_strs
from gpuscaler.parsing.text import TOO_DEEP, decode, one_line
from gpuscaler.simulate.csv_rows import NoHeaderError, csv_rows
from gpuscaler.simulate.job_rows import OPTIONAL, PLAIN, Row, find_columns, read_rows
from gpuscaler.simulate.pod_dump import read_pods
from gpuscaler.simulate.workload import Workload

MAX_TRACE_BYTES = 256 * 2**20
_DOCUMENT = re.compile(r'(^|[\r\n])([ \t]*(\[\s*)?\{\s*"|[- ]*"?(apiVersion|kind|items|jobs)"?:|NAME(SPACE)?  )')


def read_trace(data: bytes) -> Workload:
    if not (text := decode(data, MAX_TRACE_BYTES)).strip():
        raise InputError("it is empty")
    try:
        return read_rows(csv_rows(text), "row")
    except NoHeaderError:
        if not _DOCUMENT.search(text, 0, 4096):
            raise
    try:
        documents = list(outputs(text))
        if any(isinstance(document, dict) and "jobs" in document for document in documents):
            if len(documents) > 1:
                raise InputError("it holds more than one history, or other text beside it; save one and nothing else")
            return _read_history(documents[0])
        if any(isinstance(document, dict) and document.get("service") == "gpuscaler" for document in documents):
            raise InputError("it is gpuscaler's log; simulate the output of `gpuscaler history FILE -o json`")
        dump = ClusterDump()
        for document in documents:
            dump.add(document)
        return read_pods(dump)
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def _read_history(history: Json) -> Workload:
    rows = []
    for number, job in enumerate(get_maps(history, "jobs"), 1):
        cells = {str(key): "" if value is None else str(value).strip() for key, value in job.items()}
        columns = find_columns(cells, {**PLAIN, **OPTIONAL})
        if absent := ["end" if name == "duration" else name for name in PLAIN if name not in columns]:
            raise InputError(f"job {number}: it lacks {', '.join(absent)}")
        rows.append(Row(f"job {number}", cells, columns))
    workload = read_rows(rows, "job")
    spans = [f"{get_str(span, 'start')} to {get_str(span, 'end')}" for span in get_maps(history, "uncovered")]
    notes = [f"Not in the history: {one_line(abbreviate(spans))}."] if spans else []
    notes += [f"The history says: {one_line(note)}" for note in get_strs(history, "notes")]
    return replace(workload, notes=[*workload.notes, *notes])
