import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from messagepassing.kernels import kernel

@kernel
def first(values):
    return 3 * np.exp(values[0])

print(first(np.zeros(3)), len(first.stats.cache_hits), "numba.np.arraymath" in sys.modules)
"""


def test_a_second_process_loads_a_kernel_without_importing_the_compiler(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    outputs = [subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) for _ in range(2)]
    assert [output.split() for output in outputs] == [["3.0", "0", "True"], ["3.0", "1", "False"]]
