"""Without an extra its tests are skipped, and --require-extras turns those skips into failures."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MODULES = {
    "test_call.py": """import sys, mmdapps
def test_sinkhorn():
    sys.modules["ot"] = None
    mmdapps.distances.sinkhorn([0, 1], [1, 3])
""",
    "test_module.py": 'import pytest\npytest.importorskip("absent_extra")\n',
}


@pytest.mark.parametrize(
    ("options", "expected"), [([], "2 skipped"), (["--require-extras"], "1 failed, 1 error")]
)
def test_skips_for_a_missing_extra_fail_on_request(tmp_path, options, expected):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    for name, source in MODULES.items():
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert expected in process.stdout.splitlines()[-1]
