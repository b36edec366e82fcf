"""The examples and the code in the manual run without a warning."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples(script, capsys):
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    assert printed and not re.search("Converged +no", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_manual(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(CODE.findall(page.read_text("utf-8"))), {})
    assert capsys.readouterr().out
