"""Compile the kernels. Everything else about the package is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SHARED = "deteval._kernels._runtime"  # Cython's support code, compiled once for all kernels
CHECKED = os.environ.get("DETEVAL_SANITIZE") == "1"

# A fused multiply-add rounds once where the references round twice, which moves an IoU's last bit.
flags = ["/fp:strict"] if sys.platform == "win32" else ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing"]
# A function that is declared in a .pxd file cannot be marked inline, so GCC has to treat all as if they were.
flags += ["-finline-limit=400"] * (sys.platform == "linux")
sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
if CHECKED:
    flags += ["-O1", "-g", *sanitizers]

sources = {f"deteval._kernels.{path.stem}": path for path in sorted(Path("deteval/_kernels").glob("[a-z]*.py"))}
sources[SHARED] = Path("deteval/_kernels/_runtime.c")

setup(
    ext_modules=cythonize(
        [
            Extension(name, [path.as_posix()], extra_compile_args=flags, extra_link_args=sanitizers)
            for name, path in sources.items()
        ],
        build_dir="build/checked" if CHECKED else "build/kernels",
        shared_utility_qualified_name=SHARED,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "show_performance_hints": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
