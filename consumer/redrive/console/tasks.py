"""Long work that a page has started: it runs on a thread, and waits there for the person's consent."""

import logging
import secrets
import threading
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from redrive.core.model.errors import RedriveError
from redrive.ops.outcome import Outcome

_MAX_ACTIVE = 8
_MAX_FINISHED = 50
_CONFIRM_TIMEOUT = 600.0


class State(StrEnum):
    READING = "reading"
    ASKING = "asking"
    WORKING = "working"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"


class _Stopped(BaseException):
    """Ends the work as Ctrl-C would."""


class Task:
    def __init__(self, action: str, command: str) -> None:
        self.id = secrets.token_hex(8)
        self.action = action
        self.command = command
        self.state = State.READING
        self.progress = "", 0, 0
        self.outcome: Outcome | None = None
        self.result: Any = None
        self.error = ""
        self._answered = threading.Event()
        self._stopping = False

    @property
    def active(self) -> bool:
        return self.state in (State.READING, State.ASKING, State.WORKING)

    def answer(self, *, proceed: bool) -> None:
        """Consent counts only once the preview is there to be seen."""
        if not proceed:
            self._stopping = True
        elif self.state is State.ASKING:
            self.state, self.progress = State.WORKING, ("Starting", 0, 0)
        else:
            return
        self._answered.set()

    def report(self, what: str, done: int, total: int) -> None:
        self.progress = what, done, total
        if self._stopping:
            raise _Stopped

    def confirm(self, outcome: Outcome) -> bool:
        self.outcome = outcome
        if outcome.selected:
            self.state = State.ASKING
            if not self._answered.wait(_CONFIRM_TIMEOUT) or self._stopping:
                raise _Stopped
        return True

    def run(self, work: Callable[["Task"], object]) -> None:
        try:
            self.result = work(self)
            self.state = State.DONE
        except _Stopped:
            self.state = State.STOPPED
        except Exception as error:
            if not isinstance(error, RedriveError):
                logging.getLogger("redrive").exception("A task of the console failed")
            self.error, self.state = str(error), State.FAILED


class Tasks:
    def __init__(self) -> None:
        self.by_id: dict[str, Task] = {}

    def start(self, action: str, command: str, work: Callable[[Task], object]) -> Task:
        if sum(task.active for task in self.by_id.values()) >= _MAX_ACTIVE:
            raise RedriveError("Too many actions are under way. Finish or stop some on the first page.")
        for old in [task for task in self.by_id.values() if not task.active][:-_MAX_FINISHED]:
            del self.by_id[old.id]
        task = Task(action, command)
        self.by_id[task.id] = task
        threading.Thread(target=task.run, args=[work], name="redrive-task", daemon=True).start()
        return task

    def stop(self) -> None:
        for task in self.by_id.values():
            task.answer(proceed=False)
