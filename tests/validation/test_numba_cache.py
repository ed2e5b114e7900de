import os
import shutil
import subprocess
import sys

from tests.support import ROOT

CALLER = """
from idbayes.validation.numba_cache import compile_cached
from idbayes.probe.callee import inner

@compile_cached()
def outer():
    return inner()
"""


def test_change_to_a_callee_invalidates_the_cache(tmp_path):
    shutil.copytree(ROOT / "idbayes", tmp_path / "idbayes", ignore=lambda *_: ["__pycache__"])
    package = tmp_path / "idbayes" / "probe"
    package.mkdir()
    (package / "caller.py").write_text(CALLER)
    script = "from idbayes.probe.caller import outer; print(outer(), len(outer.stats.cache_hits))"

    def run_script(value):
        source = f"import numba\n@numba.njit\ndef inner():\n    return {value}\n"
        (package / "callee.py").write_text(source)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, text=True, cwd=tmp_path, env=environment)

    assert [run_script(value).split() for value in (1, 1, 2)] == [
        ["1", "0"],
        ["1", "1"],
        ["2", "0"],
    ]
