"""The contacts that Python's audit events show. They are cheap, and miss what goes over a connection that is open."""

import os
import shlex
from pathlib import Path
from types import FrameType
from typing import Any

from simhuman._util.user_code import is_own_code
from simhuman.intercept.guard import databases
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Touch, file_touch, network_touch
from simhuman.intercept.guard.stacks import module_of

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
CONSOLE = ("/dev/stdout", "/dev/stderr", "/dev/tty")
_FILE_VERBS = {
    "os.remove": "removes",
    "os.rmdir": "removes",
    "shutil.rmtree": "removes",
    "os.mkdir": "makes the folder",
    "os.truncate": "writes",
    **dict.fromkeys(("os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr"), "changes"),
}
_MOVES = ("os.rename", "os.link", "os.symlink", "_winapi.CopyFile2", "_winapi.CreateJunction")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.startfile", "webbrowser.open")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_REGISTRY = ("CreateKey", "DeleteKey", "DeleteValue", "SetValue", "LoadKey", "SaveKey")
_OTHERS = {
    **dict.fromkeys(("os.fork", "os.forkpty", "os.spawn"), Touch("starts a process")),
    **dict.fromkeys(("os.kill", "os.killpg", "_winapi.TerminateProcess"), Touch("signals a process")),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), Touch("calls a C library", "ctypes")),
    **dict.fromkeys((f"winreg.{name}" for name in _REGISTRY), Touch("changes the registry", "winreg")),
    "syslog.syslog": Touch("writes to the system's log", "syslog"),
    "builtins.input": Touch("reads from the console"),
}
EVENTS = frozenset({"open", "sqlite3.connect", *_FILE_VERBS, *_MOVES, *_PROGRAMS, *_LOOKUPS, *_SENDS, *_OTHERS})


def touch_of(event: str, args: tuple[Any, ...], frame: FrameType, allowed: Allowed, sees_calls: bool) -> Touch | None:
    if event == "open":
        path, _, flags = args
        return file_touch("writes", path, allowed) if flags & WRITING and not opens_no_file(path, frame) else None
    if event == "sqlite3.connect":
        path = databases.path_of(args[0])
        is_watched = path is None or (sees_calls and os.path.exists(path))  # then each statement is judged
        return None if is_watched else file_touch("opens the database", path, allowed)
    if event in _FILE_VERBS:
        changes_nothing = event == "os.mkdir" and os.path.isdir(args[0])
        is_judged = module_of(frame) == "shutil" and "rmtree" in frame.f_code.co_name and event != "shutil.rmtree"
        return None if changes_nothing or is_judged else file_touch(_FILE_VERBS[event], args[0], allowed)
    if event in _MOVES:
        return file_touch("moves or links", args[0], allowed) or file_touch("writes", args[1], allowed)
    if event in _PROGRAMS:
        program = _program(event, args)
        is_allowed = allowed.has_name(Path(program).name) or allowed.has_path(program)
        return None if is_allowed else Touch(f"starts {program}", program)
    if event in _LOOKUPS:
        return network_touch("connects to", (args[0], args[1] if len(args) > 1 else None), allowed)
    if event in _SENDS:
        # Windows has no pair of sockets, so Python connects two over loopback, as each event loop needs.
        is_a_pair = module_of(frame) == "socket" and frame.f_code.co_name.endswith("socketpair")
        return network_touch("connects to", args[1], allowed) if args[1] and not is_a_pair else None
    touch = _OTHERS[event]
    return None if touch.allow and allowed.has_name(touch.allow) else touch


def opens_no_file(path: Any, frame: FrameType) -> bool:
    """A folder is opened to make a file with no name in it. The user's own code may write to a path that is unset."""
    if isinstance(path, int) or path in CONSOLE or os.path.isdir(path):
        return True
    return path == os.devnull and not is_own_code(module_of(frame))


def _program(event: str, args: tuple[Any, ...]) -> str:
    if event == "os.system":
        return "sh"  # a command line may start anything
    if args[0] is not None:
        return os.fsdecode(args[0])
    # On Windows the event has only the command line.
    command = args[1]
    words = shlex.split(command, posix=False) if isinstance(command, str) else list(map(os.fsdecode, command))
    return words[0].strip('"') if words else "a program"
