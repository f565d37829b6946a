import importlib
import os
import platform
import re
from pathlib import Path

import click

from benchmarks import ROOT
from deteval._system.files import write_text

PAGE = ROOT / "docs" / "benchmarks.md"
SUITES = re.findall(r"<!-- suite (\w+) -->", PAGE.read_text())


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--rounds", default=7, show_default=True, help="Runs of each contender; the median counts.")
@click.option("--write", is_flag=True, help="Put the figures in docs/benchmarks.md.")
def main(suites: tuple[str, ...], rounds: int, write: bool) -> None:
    """Run some suites, or all. Keep the machine idle meanwhile."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()}"
    for suite in suites or SUITES:
        figures = importlib.import_module(f"benchmarks.{suite}").run(rounds)
        figures += (
            f"\n\n`scripts/benchmark {suite} --rounds {rounds}` on {machine}, Python {platform.python_version()}."
        )
        click.echo(figures)
        if write:
            before, rest = PAGE.read_text().split(f"<!-- suite {suite} -->")
            write_text(PAGE, f"{before}<!-- suite {suite} -->\n{figures}\n{rest[rest.index('<!-- end -->') :]}")


main(prog_name="scripts/benchmark")
