"""The tests try a few seeded inputs on each parser. scripts/fuzz has them go on for a time, from a new seed."""

import itertools
import os
import random
import time
import traceback
from contextlib import suppress

import pytest

from deteval import InputError


@pytest.fixture
def fuzz(request):
    """`fuzz(attempt, rounds)` calls `attempt(rng)`, which may raise InputError and nothing else, warnings included.

    At least `accepted_share` of the attempts have to succeed, or a parser that refused everything would pass.
    """
    seconds, first = float(os.environ.get("DETEVAL_FUZZ_SECONDS", 0)), int(os.environ.get("DETEVAL_FUZZ_SEED", 0))

    def run(attempt, rounds, accepted_share=0.08):
        deadline, findings, accepted = time.monotonic() + seconds, {}, 0
        for tried in itertools.count():
            if tried >= rounds and time.monotonic() >= deadline:
                break
            try:
                with suppress(InputError):
                    attempt(random.Random(first + tried))
                    accepted += 1
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                place = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                report = f"DETEVAL_FUZZ_SEED={first + tried}\n{''.join(traceback.format_exception(error, limit=-3))}"
                findings.setdefault((type(error), place.filename, place.lineno), report[:2500])
        print(f"\n{request.node.name}: {tried:,} inputs, {accepted:,} accepted")
        if findings:
            pytest.fail("\n".join(findings.values()), pytrace=False)
        assert accepted >= accepted_share * tried, "Too many inputs were refused, so little was tried."

    return run
