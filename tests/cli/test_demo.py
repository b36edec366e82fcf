import re
import sys

from mmdapps.cli import main


def test_the_demo_shows_a_fit_that_corruption_does_not_move(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ot", None)  # POT is optional
    assert main(["demo", "--plot", str(tmp_path / "demo.png")]) == 0
    printed = capsys.readouterr().out
    ours = [float(tau) for tau in re.findall(r"MMD +(0\.\d+)", printed)]
    likelihood = [float(tau) for tau in re.findall(r"likelihood +(0\.\d+)", printed)]
    for real in 0, 2:
        assert abs(ours[real + 1] - ours[real]) < abs(likelihood[real + 1] - likelihood[real]) / 4
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
