"""The project as a user gets it."""

import subprocess
import zipfile

import pytest
from harness import CONDA, SYSTEM_PYTHON, amount, folded, require, run


def check_main_job(folder, child, public):
    tree = public / f"tree-{child.pid}"
    run("gpufs", "mount", tree, folder=folder, cwd="/")
    try:
        assert str(child.pid) in run("gps", "--root", tree, folder=folder, cwd="/").stdout
        run(
            "gprofile",
            "--root",
            tree,
            "-p",
            child.pid,
            "-d",
            1,
            "-o",
            f"{tree}.gpuprof",
            folder=folder,
            cwd="/",
        )
    finally:
        run("gpufs", "unmount", tree, folder=folder, cwd="/")
    assert "function zoom" in run("gflame", f"{tree}.gpuprof", folder=folder, cwd="/").stdout
    stacks = folded("-p", child.pid, "-d", 1, folder=folder, cwd="/")
    assert (
        amount(stacks, ";_start;", "py::Device.launch", "alpha_[G]", "_[g]") > 0.9 * stacks.total()
    )
    script = "import rawcl, time\nfor _ in range(10**7): time.monotonic()"
    command = "--", SYSTEM_PYTHON, "-c", script
    cpu = folded("-w", "cpu", *command, folder=folder, cwd=public / "programs")
    assert amount(cpu, ";_start;", "py::<module>", "clock_gettime;") > 0  # in the vDSO
    assert amount(cpu, "[stack lost]") == 0


def test_the_wheel_suits_any_python_and_installs_only_our_names(wheel):
    assert "-py3-none-" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"gpufs"}
    assert "gpufs/compiled/capture.bpf.o" in names
    assert any(name.endswith("/LICENSE") for name in names)
    assert any(name.endswith("/man5/gpuproc.5") for name in names)


@pytest.mark.parametrize(("version", "origin"), [("3.10", "wheel"), ("3.14", "git")])
def test_an_install_runs_the_main_job_outside_the_checkout(
    install, wheel, checkout, busy, public, version, origin
):
    python = CONDA / f"python-{version}/bin/python"
    require(python.exists(), f"conda-forge's Python {version}; see scripts/install-conda-packages")
    folder = install(origin, python, wheel if origin == "wheel" else f"git+file://{checkout}")
    check_main_job(folder, busy(), public)


def width(page, name):
    return max(
        box.bounding_box()["width"]
        for box in page.locator("#frames g", has_text=name).locator("rect").all()
    )


def test_make_demo_in_a_fresh_clone_draws_a_graph_that_zooms_and_searches(
    privileged, checkout, view, tmp_path
):
    subprocess.run(["git", "clone", "-q", checkout, tmp_path / "clone"], check=True)
    shown = subprocess.check_output(["make", "demo"], cwd=tmp_path / "clone", text=True)
    assert "blur_and_orbit.py" in shown.partition("$ gps")[2]
    folder = shown.partition("gpufs mount ")[2].split()[0]
    assert subprocess.run(["ls", folder], capture_output=True).returncode
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path / "clone") == b""

    page = view(tmp_path / "clone/demo.svg")
    whole, preview = width(page, "all ("), width(page, "py::Renderer.preview")
    assert 2 * preview < width(page, "py::Renderer.refine") < whole
    page.keyboard.press("/")
    page.keyboard.type("Renderer.preview")
    matched = float(page.locator("#matched").text_content().split()[1].rstrip("%"))
    assert matched == pytest.approx(100 * preview / whole, abs=0.5)
    page.locator("#frames g", has_text="py::Renderer.preview").first.click()
    assert width(page, "py::Renderer.preview") == pytest.approx(whole, abs=2)
    assert page.locator("#frames g", has_text="py::Renderer.refine").count() == 0
