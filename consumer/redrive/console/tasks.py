"""Runs slow console actions on background threads, where they wait for the user's confirmation."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from redrive.adapters.kafka.author import acting_for
from redrive.core.model.errors import RedriveError
from redrive.ops.changes.outcome import Outcome

# A task that only waits still holds a thread, and perhaps a spool file or a connection.
_MAX_WAITING = 32
_MAX_FINISHED = 50
_CONFIRM_TIMEOUT = 600.0
_DOUBLE_SUBMIT_WITHIN = 3.0

Work = Callable[["Task"], object]


class State(StrEnum):
    """The phases of a task. It is active while it is reading, asking or working."""

    READING = "reading"
    ASKING = "asking"
    WORKING = "working"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"


class _Stopped(BaseException):
    """Aborts a task's work. Like `KeyboardInterrupt`, it is not caught by `except Exception`."""


class Task:
    """One background action, with the state that its page shows. `command` is its command-line equivalent."""

    def __init__(self, action: str, command: str, work: Work, person: str) -> None:
        self.id = secrets.token_hex(6)
        """It is also the command id of the task's ledger entries, which outlast the console's process."""
        self.action = action
        self.command = command
        self.work = work
        self.person = person
        self.state = State.READING
        self.progress = "", 0, 0
        self.outcome: Outcome | None = None
        self.result: Any = None
        self.error = ""
        """Why the task failed, or why it stopped although nobody pressed its button."""
        self.confirmed = False
        self.stopping = False
        self.started_at = time.monotonic()
        self._answered = threading.Event()

    @property
    def active(self) -> bool:
        """Whether the task has yet to finish."""
        return self.state in (State.READING, State.ASKING, State.WORKING)

    @property
    def sent_all(self) -> bool:
        """Whether the task has made all its changes. It may still be waiting for the service's results."""
        return self.outcome is not None and 0 < self.outcome.selected <= self.outcome.done

    def answer(self, *, proceed: bool) -> None:
        """Confirm or stop the task. A confirmation is ignored unless the preview is ready."""
        if not proceed:
            self.stopping = True
        elif self.state is State.ASKING:
            self.confirmed = True
            self.state, self.progress = State.WORKING, ("Starting", 0, 0)
        else:
            return
        self._answered.set()

    def report(self, what: str, done: int, total: int) -> None:
        """Record progress, and abort the work if the task was stopped. This is the `progress` callback."""
        self.progress = what, done, total
        if self.stopping:
            raise _Stopped

    def confirm(self, outcome: Outcome) -> bool:
        """Publish the preview and wait for the user's answer. This is the `confirm` callback.

        It aborts the work if the user cancels or does not answer in time.
        """
        self.outcome = outcome
        if outcome.selected:
            self.state = State.ASKING
            if not self._answered.wait(_CONFIRM_TIMEOUT):
                self.error = "The preview was not answered for ten minutes, so it is out of date."
            if self.stopping or not self.confirmed:
                raise _Stopped
        return True

    def run(self) -> None:
        """Run the work on the calling thread, and record its result or its error."""
        try:
            with acting_for(self.person, self.id):
                self.result = self.work(self)
            self.state = State.DONE
        except _Stopped:
            self.state = State.STOPPED
        except Exception as error:
            if not isinstance(error, RedriveError):
                logging.getLogger("redrive").exception("A task of the console failed")
            self.error, self.state = str(error), State.FAILED


class Tasks:
    """Holds the active tasks and the most recent finished ones."""

    def __init__(self) -> None:
        self.by_id: dict[str, Task] = {}

    @property
    def active(self) -> list[Task]:
        """The tasks that have yet to finish, oldest first."""
        return [task for task in list(self.by_id.values()) if task.active]

    def start(self, action: str, command: str, work: Work, person: str) -> Task:
        """Start `work` on a new thread, unless the request repeats the one that was just made."""
        if twin := self._just_started(action, command, person):
            return twin
        self._make_room()
        task = Task(action, command, work, person)
        self.by_id[task.id] = task
        threading.Thread(target=task.run, name="redrive-task", daemon=True).start()
        return task

    def stop(self) -> None:
        """Tell every task to stop, without waiting for it."""
        for task in self.by_id.values():
            task.answer(proceed=False)

    def _just_started(self, action: str, command: str, person: str) -> Task | None:
        """Return the task that the first click of a double click has started."""
        last = next((task for task in reversed(self.by_id.values()) if task.person == person), None)
        if not last or not command or (last.action, last.command) != (action, command):
            return None
        untouched = last.active and not (last.confirmed or last.stopping)
        return last if untouched and time.monotonic() < last.started_at + _DOUBLE_SUBMIT_WITHIN else None

    def _make_room(self) -> None:
        """Forget old finished tasks, and stop the oldest of those that only wait. Neither loses anything."""
        for old in [task for task in self.by_id.values() if not task.active][:-_MAX_FINISHED]:
            del self.by_id[old.id]
        waiting = [task for task in self.active if task.state is State.ASKING or task.sent_all]
        for old in waiting[:-_MAX_WAITING]:
            old.error = (
                f"The console ended this action, because more than {_MAX_WAITING} newer actions are waiting."
            )
            old.answer(proceed=False)
