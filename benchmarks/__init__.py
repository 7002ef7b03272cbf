"""Speed, as ratios within one run. Run them all with `python -m benchmarks`, or name some."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the tests' agents and the mock server
