"""Run the benchmarks: python -m benchmarks [--quick] [NAME ...]."""

import argparse
import importlib
import sys
import time
import traceback

RACES = [
    "short_chats",
    "adapter_chats",
    "workers",
    "slow_disk",
    "peers",
    "langgraph_turns",
    "langgraph_saver",
    "adapters",
    "encryption",
    "postgres",
    "requests",
]
ALONE = ["usage", "features", "search", "importing", "followers", "load", "projections", "shapes"]
NAMES = RACES + ALONE

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
parser.add_argument("--quick", action="store_true", help="small sizes, to see that everything runs")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"there is no benchmark {min(unknown)!r}")
failed = []
for name in arguments.names or NAMES:
    print(f"\n## {name}, from {time.strftime('%H:%M:%S')}", flush=True)
    try:
        importlib.import_module(f"benchmarks.{name}").main(arguments.quick)
    except Exception:  # The others take long, so they still run.
        traceback.print_exc()
        failed.append(name)
if failed:
    sys.exit(f"These benchmarks failed: {', '.join(failed)}")
