import os
import subprocess
import sys

PROGRAM = """
import sys
import gpuscaler.handlers.reconcile
from gpuscaler.model.settings import parse_settings
from tests.builders import World, group, pod

parse_settings(b'{"cluster": "prod"}')
assert World(group("t4")).submit(pod("asr")).plan().launches
print(*sys.modules)
"""


def test_a_launch_with_default_settings_imports_no_feature_that_is_off():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    ran = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True)

    assert not [name for name in ran.stdout.split() if name.endswith(("drift.canary", "consolidation.search"))]
