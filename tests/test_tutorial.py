"""docs/tutorial.md works when it is followed from top to bottom, in an empty folder.

To try an installed simhuman, give the folder that holds its commands: python tests/test_tutorial.py VENV/bin

How the page is read:

- Each example that it links to is copied into the folder.
- A block after a sentence that ends in "`PATH`:" is that file's text or, for a diff, a change to it.
- Any other Python block is an excerpt of a copied example.
- The commands of a console block are run. They exit with 0, or as `<!-- exit N -->` above the block says. They print
  the lines that are shown, in that order. A line that ends in "..." only has to start that way.
- An sh block installs simhuman, which the caller has done.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(
    r"(?:`(?P<path>[^`\s]+\.\w+)`:\n\n)?(?:<!-- exit (?P<exit>\d+) -->\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)
NOT_INHERITED = ("PYTEST_", "PYTHONPATH", "SIMHUMAN_", "LANGSMITH_", "LANGCHAIN_", "GITHUB_STEP", "SHOP_URL")


def environment(bin_folder):
    for command in ("simhuman", "pytest"):
        assert shutil.which(command, path=bin_folder), f"There is no {command} in {bin_folder}."
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    return inherited | {"PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "120"}


def apply_diff(diff, file):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" -", " +"))
    text = file.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{file.name} does not hold this exactly once:\n{old}"
    file.write_text(text.replace(old, new), encoding="utf-8")


def is_shown_as(printed, shown):
    return printed.startswith(shown.removesuffix("...")) if shown.endswith("...") else printed.rstrip() == shown


def run_command(command, shown, exit_code, folder, env):
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=300)
    session = f"$ {command}\n{done.stdout}{done.stderr}"
    assert done.returncode == exit_code, f"The exit code is {done.returncode}, not {exit_code}:\n{session}"
    printed = iter(done.stdout.splitlines())
    for line in filter(None, shown):
        assert any(is_shown_as(candidate, line) for candidate in printed), f"{line!r} is not printed:\n{session}"


def workflow_commands(folder):
    """What the page's CI job runs once simhuman is installed."""
    [workflow] = folder.glob(".github/workflows/*.yml")
    [job] = yaml.safe_load(workflow.read_text(encoding="utf-8"))["jobs"].values()
    return {step["run"] for step in job["steps"] if "run" in step and not step["run"].startswith("pip install")}


def follow_tutorial(folder, env):
    page = PAGE.read_text(encoding="utf-8")
    examples = [PAGE.parent / link for link in re.findall(r"\]\((examples/\w+\.py)\)", page)]
    for example in examples:
        shutil.copy(example, folder)
    commands = set()
    for block in BLOCK.finditer(page):
        language, path, text = block["language"], block["path"], block["text"]
        if language == "console":
            for session in re.split(r"(?m)^\$ ", text)[1:]:
                command, *shown = session.splitlines()
                run_command(command, shown, int(block["exit"] or 0), folder, env)
                commands.add(command)
        elif path and language == "diff":
            apply_diff(text, folder / path)
        elif path:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        elif language == "python":
            assert any(text in example.read_text(encoding="utf-8") for example in examples), f"In no example:\n{text}"
        else:
            assert language == "sh" and text.startswith("pip install"), f"Nothing checks this block:\n{text}"
    in_ci = workflow_commands(folder)
    assert in_ci and in_ci <= commands, f"The CI job has to run commands that the page has shown, not {in_ci}."


def test_the_tutorial_works_as_written(tmp_path):
    follow_tutorial(tmp_path, environment(sysconfig.get_path("scripts")) | {"PYTHONPATH": str(ROOT)})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"Usage: python {sys.argv[0]} BIN_FOLDER")
    with tempfile.TemporaryDirectory() as empty:
        follow_tutorial(Path(empty), environment(Path(sys.argv[1]).absolute()))
    print("The tutorial works as written.")
