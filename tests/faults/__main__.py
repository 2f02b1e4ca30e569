import logging
import sys
import warnings
from collections import Counter

from gpuscaler.log import logger
from tests.faults.batch import run_of
from tests.faults.run import Broken

logger.setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", module="moto")
first, count = map(int, sys.argv[1:])
faults, reasons, reconciles, failed = Counter(), Counter(), 0, 0
for seed in range(first, first + count):
    run = run_of(seed)
    try:
        run.go()
    except Broken as error:
        failed += 1
        print(error, flush=True)
        for entry in run.sim.timeline.entries if count == 1 else ():
            print(f"{entry.at:%H:%M:%S} {entry.actor:9} {entry.text[:250]}")
    faults, reconciles = faults + run.faults, reconciles + len(run.sim.plans)
    reasons.update({str(each.why.reason) for plan in run.sim.plans for each in plan.actions})
print(
    f"{count} seeds, {failed} failed, {reconciles} reconciles\nfaults: {dict(faults)}\nseeds by reason: {dict(reasons)}"
)
sys.exit(bool(failed))
