"""The contacts that Python's audit events show. They are cheap, and miss what goes over a connection that is open."""

import os
from pathlib import Path
from types import FrameType
from typing import Any

from simhuman._util.user_code import is_agent_code, is_own_code
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Touch, file_touch, network_touch
from simhuman.intercept.guard.stacks import module_of

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_FILE_VERBS = {
    "os.remove": "removes",
    "os.rmdir": "removes",
    "shutil.rmtree": "removes",
    "os.mkdir": "makes the folder",
    "os.truncate": "writes",
    "sqlite3.connect": "opens the database",
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), "changes"),
}
_MOVES = ("os.rename", "shutil.move", "os.link", "os.symlink")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.startfile", "webbrowser.open")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_OTHERS = {
    **dict.fromkeys(("os.fork", "os.forkpty", "os.spawn"), "starts a process"),
    **dict.fromkeys(("os.kill", "os.killpg"), "signals a process"),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), "calls a C library"),
}
_RUN_THEIR_ARGUMENT = frozenset({"code", "codeop", "runpy", "timeit", "doctest", "pdb"})
EVENTS = frozenset({"open", "exec", "compile", *_FILE_VERBS, *_MOVES, *_PROGRAMS, *_LOOKUPS, *_SENDS, *_OTHERS})


def touch_of(event: str, args: tuple[Any, ...], frame: FrameType, allowed: Allowed) -> Touch | None:
    if event == "open":
        path, _, flags = args
        is_harmless = isinstance(path, int) or (path == os.devnull and not is_own_code(module_of(frame)))
        return file_touch("writes", path, allowed) if flags & _WRITING and not is_harmless else None
    if event in ("exec", "compile"):
        module = module_of(frame)
        runs_text = is_agent_code(module) or module in _RUN_THEIR_ARGUMENT
        return Touch("runs text as code") if runs_text and event not in allowed.names else None
    if event in _FILE_VERBS:
        changes_nothing = args[0] == ":memory:" or (event == "os.mkdir" and os.path.isdir(args[0]))
        is_judged = module_of(frame) == "shutil" and event in ("os.remove", "os.rmdir")  # as the whole tree or move
        return None if changes_nothing or is_judged else file_touch(_FILE_VERBS[event], args[0], allowed)
    if event in _MOVES:
        return file_touch("moves or links", args[0], allowed) or file_touch("writes", args[1], allowed)
    if event in _PROGRAMS:
        program = "sh" if event == "os.system" else os.fsdecode(args[0])  # a command line may start anything
        return (
            None
            if allowed.has_name(Path(program).name) or allowed.has_path(program)
            else Touch(f"starts {program}", program)
        )
    if event in _LOOKUPS:
        return network_touch("connects to", (args[0], args[1] if len(args) > 1 else None), allowed)
    if event in _SENDS:
        return network_touch("connects to", args[1], allowed) if args[1] else None
    return Touch(_OTHERS[event])
