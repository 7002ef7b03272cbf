import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

NAMES = ("whole_search", "first_finding", "overhead", "llm_user", "concurrency", "scaling", "earlier_search")
NAMES += ("crowd", "startup", "first_failure")

print(f"Python {platform.python_version()}, LangGraph {version('langgraph')}, {os.cpu_count()} cores")
for name in sys.argv[1:] or NAMES:
    module = import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__}")
    for line in module.measure():
        print(f"  {line}", flush=True)
