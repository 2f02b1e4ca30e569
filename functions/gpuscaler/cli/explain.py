"""One pod's story, for people."""

from gpuscaler.cli.plan_tables import make_console, print_table
from gpuscaler.decide.explain import by_group
from gpuscaler.decide.plan import decide
from gpuscaler.errors import InputError
from gpuscaler.model.resources import PODS, rounded
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.wire.text import one_line


def print_explanation(subject: str, snapshot: Snapshot, settings: Settings) -> None:
    key = subject if "/" in subject else f"default/{subject}"
    console, plan = make_console(), decide(snapshot, settings)
    pod = next((each for each in snapshot.cluster.pods if each.key == key), None)
    report = next((each for each in plan.pods if each.name == key), None)
    if report is None:
        if pod is None:
            raise InputError(f"there is no unfinished pod {key}; name one as NAMESPACE/POD")
        console.print(
            one_line(f"{key} is {pod.phase}" + (f" on {pod.node}" if pod.node else "") + ", and waits for no node.")
        )
        return
    console.print(one_line(report.why.message, 2000), end="\n\n")
    if pod:
        asks = ", ".join(f"{rounded(name, value)} {name}" for name, value in pod.needs.requests.items() if name != PODS)
        console.print(one_line(f"It asks for {asks or 'nothing'}.", 2000))
        console.print(one_line(f"The scheduler says: {pod.refusal}", 2000) + "\n" if pod.refusal else "")
        whys = by_group(pod, report, plan, snapshot, settings)
        print_table(console, ("GROUP", "REASON", "THE GROUP"), ((name, *why) for name, why in whys.items()))
