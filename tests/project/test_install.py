"""The wheel and `cmake --install`, used from outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, ROOT
from harness.command import Merged, quantsan
from harness.modules import GEMM_RULES
from harness.tables import OPTIONS, rows

PIP = [sys.executable, "-m", "pip", "--quiet"]
GLIBC = {"libc", "libm", "libdl", "libpthread"}


def output(*arguments, **options):
    return subprocess.check_output(arguments, text=True, **options)


def assert_it_works(prefix, folder):
    def installed(*arguments, **options):
        return quantsan(*arguments, command=prefix / "bin/quantsan", cwd=folder, **options)

    assert installed("selftest").returncode == 0
    loaded = installed("run", "grep", "-m1", "libquantsan", "/proc/self/maps").stdout
    assert f" {prefix}/lib" in loaded
    (folder / "test.rules").write_text(GEMM_RULES)
    flags = "--json", "--rules", "test.rules", "--log", "logs"
    server = sys.executable, "-m", "harness.server", "host"
    report = Merged(installed("run", *flags, *server, input="nan\n"))
    assert (report.returncode, [f["kind"] for f in report.findings]) == (1, ["nan"])


def test_a_wheel_built_from_a_git_url_installs_works_and_uninstalls(tmp_path):
    """One build serves both: `pip install URL` builds this same wheel, and then installs it."""
    repository, venv = tmp_path / "repository", tmp_path / "venv"
    git = [
        "git",
        f"--git-dir={repository}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@invalid",
    ]
    output("git", "init", "--quiet", "--bare", repository)
    output(*git, "--work-tree=.", "add", "--all", cwd=ROOT)
    output(*git, "--work-tree=.", "commit", "--quiet", "--message=The working tree", cwd=ROOT)
    quickly = ["-Ccmake.define.QUANTSAN_ARCHITECTURES=80", "-Ccmake.build-type=Debug"]
    env = os.environ | {"NVCC_APPEND_FLAGS": "--Ofast-compile=max"}
    output(*PIP, "wheel", *quickly, f"git+file://{repository}", cwd=tmp_path, env=env)
    (wheel,) = tmp_path.glob("quantsan-*-py3-none-linux_*.whl")

    output(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [*PIP, "--python", venv / "bin/python"]
    output(*pip, "install", "--no-index", wheel)
    assert_it_works(venv, tmp_path)
    output(*pip, "uninstall", "--yes", "quantsan")
    assert [path for path in venv.rglob("*quantsan*") if path.is_file()] == []


@pytest.fixture
def prefix(tmp_path):
    """It is moved once installed, as a mount would."""
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    return (tmp_path / "installed").rename(tmp_path / "moved")


@pytest.mark.parametrize("name", ["moved", "with a space"])
def test_an_installed_tree_works_wherever_it_is_put(prefix, tmp_path, name):
    assert_it_works(prefix.rename(tmp_path / name), tmp_path)


def test_a_command_without_its_shim_says_so(tmp_path):
    process = quantsan("run", "true", command=shutil.copy(BUILD / "quantsan", tmp_path))
    assert process.returncode == 2
    assert f"libquantsan.so is neither in {tmp_path}" in process.stderr


PROGRAM = "#include <quantsan.h>\nint main(void) { quantsan_arm(); return 0; }\n"
PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(quantsan 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user quantsan::quantsan)
add_custom_target(paths COMMAND ls $<TARGET_FILE:quantsan::command> $<TARGET_FILE:quantsan::shim>)
"""


def test_a_cmake_project_finds_it_and_runs_without_the_shim(prefix, tmp_path):
    (tmp_path / "user.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    output("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"{prefix}/bin" in output("cmake", "--build", tmp_path / "build", "-t", "user", "paths")
    assert "quantsan" not in output("ldd", tmp_path / "build/user")
    output(tmp_path / "build/user")


def test_pkg_config_finds_it(prefix, tmp_path):
    (file,) = prefix.rglob("quantsan.pc")
    (tmp_path / "user.c").write_text(PROGRAM)
    flags = output("pkg-config", "--cflags", "--libs", file).split()
    output("cc", "user.c", *flags, cwd=tmp_path)
    output(tmp_path / "a.out")
    assert os.path.isfile(output("pkg-config", "--variable=shim", file).strip())


def test_the_man_page_has_each_command_and_variable(prefix):
    arguments = ["man", "--warnings", "--manpath", prefix / "share/man", "quantsan"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert process.stderr == ""
    wanted = [f"quantsan {row[0]} [" for row in rows("cli/commands.def")]
    assert [x for x in wanted + [row[1] for row in OPTIONS] if x not in process.stdout] == []


@pytest.mark.parametrize("name", ["quantsan", "libquantsan.so"])
def test_it_needs_only_glibc(name):
    needed = [
        x.split()[1] for x in output("objdump", "-p", BUILD / name).splitlines() if "NEEDED" in x
    ]
    assert {x.split(".")[0] for x in needed if not x.startswith("ld-linux")} <= GLIBC
