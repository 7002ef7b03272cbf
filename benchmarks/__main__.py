import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

NAMES = ("overhead", "concurrency", "llm_user", "scaling", "startup", "first_failure", "fuzz_overhead")
NAMES += ("first_finding", "earlier_search", "crowd")

print(f"Python {platform.python_version()}, LangGraph {version('langgraph')}, {os.cpu_count()} cores")
for name in sys.argv[1:] or NAMES:
    module = import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__}")
    for line in module.measure():
        print(f"  {line}", flush=True)
