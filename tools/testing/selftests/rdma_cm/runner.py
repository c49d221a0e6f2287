#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
# lab: host timeout=60 cost=1
"""The lab's runner gives each failure to the right test, and loses none."""

import runpy
from pathlib import Path
from types import SimpleNamespace

from lib.cmtest.lab import Ktap, equal

runner = SimpleNamespace(**runpy.run_path(Path(__file__).resolve().parents[3] / "lab/selftests"))
PASSES, FAILS = "ok 1 a\nok 2 b\n1..2\n", "ok 1 a\nnot ok 2 b\n1..2\n"
REPORT = "BUG: KASAN: slab-use-after-free\n"


def ended(output, status=0):
    return f"{output}lab: the test ended with status {status}\n"


def failed(output, status, tests):
    return [bool(runner.judge(*share)[1]) for share in runner.divide(output, status, tests)]


def test(name, **options):
    return runner.Test(Path(name), runner.DEFAULTS | options)


def cases_are_counted():
    equal(runner.judge(PASSES, 0), (2, []))
    equal(runner.judge(FAILS, 1), (1, ["not ok 2 b"]))


def a_skip_is_a_failure():
    equal(runner.judge("ok 1 a # skip no device\n1..1\n", 0), (0, ["ok 1 a # skip no device"]))


def a_test_that_breaks_off_fails():
    for output, status in ("", 0), ("1..0\n", 0), ("ok 1 a\n", 0), ("1..2\nok 1 a\n", 0), (PASSES, 1):
        equal(len(runner.judge(output, status)[1]), 1)


def a_failure_in_a_batch_is_its_tests_alone():
    equal(failed(ended(PASSES) + ended(FAILS, 1) + ended(PASSES), 0, 3), [False, True, False])
    equal(failed(ended(PASSES) + ended(PASSES, 1), 0, 2), [False, True])


def a_kernel_report_fails_the_whole_batch():
    output = ended(PASSES) * 2 + REPORT
    equal(failed(output, 1, 2), [True, True])
    equal(runner.divide(output, 1, 2)[-1], (PASSES + REPORT, 1))


def tests_that_never_ran_fail():
    equal(failed(ended(PASSES), 0, 3), [False, True, True])
    equal(runner.divide(ended(PASSES) + REPORT, 1, 3), [(PASSES, 1), (REPORT, 1), ("", 1)])


def only_tests_that_want_the_same_guest_share_one():
    tests = [test("a", batch="x"), test("b", batch="x", timeout="5"), test("c", batch="x", cpus="4"), test("d")]
    equal({batch.name: batch.timeout for batch in runner.batches(tests)}, {"a+b": 305, "c": 300, "d": 300})


def the_costliest_guest_starts_first():
    tests = [test("a", timeout="900"), test("b", cost="15"), test("c", batch="x"), test("d", batch="x")]
    equal([batch.name for batch in runner.batches(tests)], ["c+d", "b", "a"])


ktap = Ktap()
ktap.run(
    [
        cases_are_counted,
        a_skip_is_a_failure,
        a_test_that_breaks_off_fails,
        a_failure_in_a_batch_is_its_tests_alone,
        a_kernel_report_fails_the_whole_batch,
        tests_that_never_ran_fail,
        only_tests_that_want_the_same_guest_share_one,
        the_costliest_guest_starts_first,
    ]
)
ktap.finish()
