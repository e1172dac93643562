"""Time every feature and print the tables: `python -m benchmarks [PART...]`. It fails if a target is missed."""

import argparse
import sys
from importlib import import_module

from benchmarks.pages import write_table
from benchmarks.timing import Measurement

PARTS = ("library", "locate", "sensors", "scaling", "train", "tables", "simulate", "deploy", "live", "papers")


def is_met(one: Measurement) -> bool:
    fast = one.ratio_target is None or one.theirs / one.ours >= one.ratio_target
    return fast and (one.limit is None or one.ours <= one.limit)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def row(one: Measurement) -> str:
    peer = f"{one.peer}: {_number(one.theirs)}" if one.peer else ""
    ratio = f"{_number(one.theirs / one.ours)}x" if one.peer else ""
    target = f"{one.ratio_target:g}x" if one.ratio_target else "" if one.limit is None else f"at most {one.limit:g}"
    verdict = target and f"{target}, {'met' if is_met(one) else '**missed**'}"
    return f"| {one.what} | {one.interface} | {_number(one.ours)} {one.unit} | {peer} | {ratio} | {verdict} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--write", action="store_true", help="also put the tables into the manual")
    given, met = parser.parse_args(), True
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    for part in given.parts or PARTS:
        lines = ["| What | Interface | firstpath | Peer | Ratio | Target |", "|---|---|--:|---|--:|---|"]
        print("", *lines, sep="\n")
        for measurement in import_module(f"benchmarks.{part}").run():
            lines.append(row(measurement))
            print(lines[-1], flush=True)
            met &= is_met(measurement)
        if given.write:
            write_table(f"speed: {part}", lines)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
