import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import (
    PROGRAMS,
    REPOSITORY,
    SYSTEM_PYTHON,
    Child,
    Recording,
    as_user,
    keyed,
    program,
    require,
    run,
)


@pytest.fixture(scope="session")
def public():
    """A folder that the tests' other users can reach, with the programs in it."""
    with tempfile.TemporaryDirectory(prefix="gpufs-tests-") as folder:
        os.chmod(folder, 0o1777)
        shutil.copytree(PROGRAMS, Path(folder, "programs"), copy_function=shutil.copyfile)
        subprocess.run(["chmod", "-R", "a+rX", Path(folder, "programs")], check=True)
        yield Path(folder)


@pytest.fixture(scope="session")
def privileged(public):
    require(os.geteuid() == 0, "root, to load BPF and to mount")
    require(os.path.exists("/etc/OpenCL/vendors/pocl.icd"), "PoCL")
    require(
        not os.path.exists("/gpuproc/version"), "no mount on /gpuproc, for the tools to run alone"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GPUFS_ROOT", raising=False)
        patch.setenv("OCL_ICD_VENDORS", "pocl.icd")
        patch.setenv("XDG_CACHE_HOME", str(public / "cache"))
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        yield


@pytest.fixture
def mount(privileged, public):
    """Mounts a tree when called. Its daemon must have met no internal error by the end."""
    folders = []

    def mount_one(**options):
        folders.append(Path(tempfile.mkdtemp(prefix="tree-", dir=public)))
        run("gpufs", "mount", folders[-1], **options)
        return folders[-1]

    yield mount_one
    for folder in folders:
        if (folder / "daemon").exists():
            errors = keyed(folder / "daemon")["internal_errors"]
            run("gpufs", "unmount", "--lazy", folder)
            assert errors == "0"


@pytest.fixture
def tree(mount):
    return mount()


@pytest.fixture
def start(privileged):
    children = []

    def start_one(*argv, **options):
        children.append(Child(*argv, **options))
        return children[-1]

    yield start_one
    for child in children:
        child.kill()


@pytest.fixture
def puppet(start, public):
    """Starts a Python that does as it is told, with `d` as its OpenCL device."""

    def start_puppet(*argv, uid=None, device="Device()", env=None, prefix=()):
        options, env = {}, dict(env or {})
        if uid:
            options, env["XDG_CACHE_HOME"] = as_user(uid), str(public / f"cache-{uid}")
        child = start(
            *prefix, SYSTEM_PYTHON, public / "programs/puppet.py", *argv, env=env, **options
        )
        child.do("from rawcl import *" if device else "pass")
        if device:
            # A lookup has a daemon probe it at once, so that no test depends on winning a race.
            for folder in public.glob("tree-*"):
                (folder / str(child.pid)).exists()
            child.do(f"d = {device}")
        return child

    return start_puppet


@pytest.fixture
def busy(puppet):
    """A program that launches `alpha` until it is killed."""

    def start_busy(*argv, **options):
        child = puppet(*argv, **options)
        child.do("d.launch(); d.finish()")
        child.send("while True: d.launch(steps=20000); d.finish()")
        return child

    return start_busy


@pytest.fixture
def record(tree, tmp_path):
    return lambda child, options="": Recording(
        tree / f"{child.pid}/samples", tmp_path / "samples", options
    )


@pytest.fixture(scope="session")
def checkout(public):
    """The working tree as a repository of its own, as a user would clone it."""
    folder = public / "checkout"
    git = [
        program("git"),
        "-c",
        "safe.directory=*",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.org",
    ]
    listing = [*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    for step in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *step], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def wheel(checkout, public):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", public / "wheels"]
    subprocess.run([*build, checkout], check=True)
    (found,) = (public / "wheels").iterdir()
    return found


@pytest.fixture(scope="session")
def install(public):
    def install_into(name, python, requirement):
        subprocess.run([python, "-m", "venv", public / name], check=True, umask=0o022)
        pip = [public / name / "bin/pip", "install", "-q", requirement]
        subprocess.run(pip, check=True, cwd=public, umask=0o022)
        return public / name / "bin"

    return install_into


@pytest.fixture(scope="session")
def shared_bin(install, wheel):
    """The commands, installed from the wheel where any user can run them."""
    return install("system-venv", SYSTEM_PYTHON, wheel)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def view(browser):
    """Opens an SVG. No script in it may fail, open a dialog or fetch anything."""
    page = browser.new_page(viewport={"width": 1400, "height": 1100})
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda request: request.is_navigation_request() or trouble.append(request.url)
    )

    def open_svg(path):
        page.goto(path.as_uri())
        return page

    yield open_svg
    page.close()
    assert not trouble
