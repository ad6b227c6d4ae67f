import pytest
from PIL import Image

from tests.support.commands import run_edge


@pytest.mark.slow
def test_demo_ends_with_a_sighting_an_outbreak_a_report_and_an_overlay(tmp_path):
    output = run_edge("demo", "--out", tmp_path / "demo").stdout
    assert "drawn, not real" in output
    assert output.count("Is this blast?") == 1
    assert output.count("Possible leaf blast at demo/east") == 1
    assert "demo/west" not in output
    assert "Go and inspect: east" in output
    assert Image.open(tmp_path / "demo/drawn-12.lesions.jpg").size == (1280, 960)
