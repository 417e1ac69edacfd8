"""Run cases of one of CPython's test modules, with the flags and the output of a Go test binary."""

import importlib
import os
import re
import sys
import unittest
from collections.abc import Iterator


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from flatten(item)
        else:
            yield item


def say(text: str) -> None:
    os.write(1, f"\n{text}\n".encode(errors="replace"))


def run_case(name: str, case: unittest.TestCase) -> None:
    say(f"=== RUN   {name}")
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)  # a suite also runs the fixtures of class and module
    for _, trace in result.errors + result.failures:
        say(trace)
    verdict = "FAIL" if not result.wasSuccessful() else "SKIP" if result.skipped else "PASS"
    say(f"--- {verdict}: {name} ")


def main(module_name: str, action: str, *arguments: str) -> None:
    module = importlib.import_module(f"test.{module_name}")
    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    cases = {".".join(case.id().split(".")[-2:]): case for case in flatten(suite)}
    pattern = re.compile(arguments[0])
    for name in filter(pattern.search, cases):
        if action == "-test.list":
            print(name)
        else:
            run_case(name, cases[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
