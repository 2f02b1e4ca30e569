"""Run seeds through faults: python -m tests.faults FIRST_SEED COUNT"""

import gc
import logging
import sys
import time
from collections import Counter

from gpuscaler.log import logger
from tests.faults.run import Run
from tests.faults.world import Broken

logger.setLevel(logging.CRITICAL)
gc.set_threshold(50_000)
first, count = map(int, sys.argv[1:])
counts, reasons, reconciles, failed = Counter(), Counter(), 0, 0
for seed in range(first, first + count):
    run = Run(seed)
    try:
        run.go()
    except Broken as error:
        failed += 1
        for entry in run.sim.timeline.entries if count == 1 else ():
            print(f"{entry.at:%H:%M:%S} {entry.actor:9} {entry.text[:250]}")
        print(f"{run.world.now():%H:%M:%S} {error}", flush=True)
    counts, reconciles = counts + run.world.counts, reconciles + len(run.sim.plans)
    reasons.update({str(each.why.reason) for plan in run.sim.plans for each in (*plan.actions, *plan.findings)})
print(f"{count} seeds, {failed} failed, {reconciles} reconciles, {time.process_time() / count:.2f} CPU seconds a seed")
print(f"faults and calls: {dict(sorted(counts.items()))}\nseeds by reason: {dict(sorted(reasons.items()))}")
sys.exit(bool(failed))
