"""The flame graph, in a real browser."""

from collections import Counter

import pytest

from gpufs.profile.model import BOUNDARY, WEIGHTS, Profile
from gpufs.profile.svg import svg_lines
from gpufs.records import Frame

MAIN, STEP = Frame("native", "main"), Frame("python", "step", "/src/train.py", 7)
STACKS = {
    (
        MAIN,
        STEP,
        Frame("native", "at::mm"),
        BOUNDARY,
        Frame("kernel", "gemm"),
        Frame("instruction", "fma"),
    ): 600_000,
    (MAIN, STEP, STEP, Frame("linux", "do_syscall")): 299_990,
    (MAIN, Frame("native", "idle")): 100_000,
    (MAIN, Frame("native", "rare"), Frame("native", "speck")): 10,
}


@pytest.fixture
def graph(tmp_path):
    profile = Profile(estimated_device_ns=250_000, lost=Counter({"events": 3}))
    profile.weights["device"].update(STACKS)
    (tmp_path / "graph.svg").write_text("".join(svg_lines(profile, WEIGHTS["device"], False)))
    return tmp_path / "graph.svg"


def frame(page, name):
    return page.locator("#frames g", has_text=f"{name} (").first


def width(page, name):
    return frame(page, name).locator("rect").bounding_box()["width"]


def test_zoom_widens_a_frame_and_can_be_undone(view, graph):
    page = view(graph)
    whole = width(page, "all")
    assert width(page, "gemm") == pytest.approx(0.6 * whole, abs=1)
    for undo in (page.locator("#reset").click, lambda: page.keyboard.press("Escape")):
        frame(page, "at::mm").click()
        assert width(page, "gemm") == pytest.approx(whole, abs=1) == width(page, "main")
        assert frame(page, "idle").count() == 0
        undo()
        assert width(page, "idle") == pytest.approx(0.1 * whole, abs=1)


def test_search_shows_the_cumulative_share(view, graph):
    page = view(graph)
    for pattern, result, highlighted in (
        ("step", "Matched: 90.00% (899.99 us)", 2),  # recursion counts once
        ("^(gemm|idle)$", "Matched: 70.00% (700.00 us)", 2),
        ("speck", "Matched: 0.00% (10 ns)", 0),  # too narrow to draw
        ("(", "Not a valid regex", 0),
    ):
        page.locator("#search").fill(pattern)
        assert page.locator("#matched").text_content() == result
        assert page.locator("#frames .match").count() == highlighted


def test_hovering_gives_details(view, graph):
    page = view(graph)
    frame(page, "py::step:train.py").hover()
    assert (
        page.locator("#details").text_content()
        == "py::step:train.py (899.99 us, 90.00%) /src/train.py"
    )


def test_colours_legend_and_caveats_show_without_scripts(browser, graph):
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto(graph.as_uri())
    hues = {
        "py::step:train.py": 322,
        "main": 364,
        "at::mm": 53,
        "do_syscall": 30,
        "gemm": 184,
        "fma": 115,
    }
    for name, hue in hues.items():
        fill = frame(page, name).locator("rect").get_attribute("fill")
        assert int(fill[4:].split(",")[0]) == pytest.approx(hue, abs=5)
    assert page.locator("#legend rect").count() == 7
    lost, estimated = page.locator(".note").all_text_contents()
    assert lost == "lost 3 events"
    assert estimated.startswith("25.0% of device time is estimated")
    page.close()
