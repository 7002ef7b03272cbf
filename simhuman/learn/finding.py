"""From what the user typed to one agent: a file, a folder, a project file or a full reference."""

import re
from pathlib import Path

from simhuman._util.files import python_files
from simhuman.adapters.listing import builds_an_agent
from simhuman.adapters.locating import Located, locate
from simhuman.errors import UsageError

_PROJECT_FILE = "langgraph.json"
_MOST_LISTED = 20


def find_agent(reference: str, folder: Path, *, may_run: bool = False) -> Located:
    if "://" in reference:
        raise UsageError("A deployed graph cannot be fuzzed, since nothing can be stubbed there. Name its source file.")
    if (folder / reference).is_dir():
        reference = _only_file_in(Path(reference), folder)
    return locate(reference, folder, may_run=may_run)


def _only_file_in(given: Path, folder: Path) -> str:
    """Nothing is imported until one file is certain."""
    top = folder / given
    projects = [*top.glob(_PROJECT_FILE)] or sorted(top.glob(f"[!.]*/{_PROJECT_FILE}"))
    sources = (path for path in python_files(top) if not re.match(r"test_|conftest|.*_test\.py", path.name))
    files = [
        (given / path.relative_to(top)).as_posix()
        for path in projects or (path for path in sources if builds_an_agent(path.read_bytes()))
    ]
    if not files:
        raise UsageError(f"{given} holds no suite and no agent. Name the file that builds your graph.")
    if len(files) > 1:
        more = [f"and {len(files) - _MOST_LISTED} more"] if len(files) > _MOST_LISTED else []
        raise UsageError("\n  ".join([f"{given} holds several agents. Name one:", *files[:_MOST_LISTED], *more]))
    return files[0]
