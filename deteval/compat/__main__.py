"""Run a program that cannot be edited, with its pycocotools imports resolved to deteval."""

import runpy
import sys
from pathlib import Path

from deteval.compat.aliases import install

USAGE = """Usage: python -m deteval.compat SCRIPT [ARGUMENTS]...
       python -m deteval.compat -m MODULE [ARGUMENTS]...

Run a program with pycocotools, faster_coco_eval and lvis resolved to deteval."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
    elif arguments[:1] == ["-m"] and arguments[1:]:
        install()
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments and Path(arguments[0]).exists():
        install()
        sys.argv = arguments
        if not sys.flags.safe_path:
            sys.path[0] = str(Path(arguments[0]).resolve().parent)  # as `python SCRIPT` has it
        runpy.run_path(str(Path(arguments[0]).absolute()), run_name="__main__")
    else:
        print(f"There is no script {arguments[0]!r}.\n\n{USAGE}" if arguments else USAGE, file=sys.stderr)
        raise SystemExit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
