"""Run the benchmarks: python -m benchmarks [--quick] [--chart FILE] [NAME ...]."""

import argparse
import importlib
from pathlib import Path

NAMES = [
    *("peers", "short_chats", "slow_disk", "projections", "load", "shapes", "requests", "postgres"),
    *(
        "followers",
        "adapters",
        "adapter_chats",
        "langgraph_saver",
        "langgraph_turns",
        "importing",
        "search",
        "usage",
        "workers",
        "encryption",
    ),
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
parser.add_argument("--quick", action="store_true", help="small sizes, to see that everything runs")
parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the comparison with the peers")
arguments = parser.parse_args()
for name in arguments.names or NAMES:
    if name not in NAMES:
        parser.error(f"there is no benchmark {name!r}")
    options = {"chart": arguments.chart} if name == "peers" else {}
    importlib.import_module(f"benchmarks.{name}").main(arguments.quick, **options)
