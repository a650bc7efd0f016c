"""Fail points on a real server, which strike only one client."""

import uuid
from contextlib import contextmanager

from pymongo import MongoClient, monitoring

HANG_UP = {"closeConnection": True}
STEP_DOWN = {"errorCode": 11602}
_CLEAN_UP = ("endSessions", "killCursors", "abortTransaction")  # whose errors the driver ignores


class Saboteur(monitoring.CommandListener):
    """A client, and a way to have the server fail the commands of it that a function picks."""

    def __init__(self, uri, **options):
        self._name, self.bystander = f"sabotaged-{uuid.uuid4().hex[:12]}", MongoClient(uri)
        self.client = MongoClient(uri, appName=self._name, event_listeners=[self], **options)
        self.choose = lambda command: None  # gives the data of the fail point, or None
        self.commands, self.failures = [], 0

    def started(self, event):
        if event.command_name not in _CLEAN_UP:
            self.commands.append(event.command)
            if fault := self.choose(event.command):
                self.failures += 1
                data = {"failCommands": [event.command_name], "appName": self._name, **fault}
                self._configure(mode={"times": 1}, data=data)

    def _configure(self, **settings):
        self.bystander.admin.command("configureFailPoint", "failCommand", **settings)

    def succeeded(self, event):
        pass

    def failed(self, event):
        pass

    @property
    def names(self):
        """Those of the commands that the client has sent."""
        return [next(iter(command)) for command in self.commands]

    @contextmanager
    def choosing(self, choose):
        self.choose = choose
        try:
            yield
        finally:
            self.choose = lambda command: None

    def failing(self, name, fault, skip=0):
        """Within this, one command of a name fails, after some others of that name."""
        self.commands.clear()
        return self.choosing(
            lambda c: self.names[-1] == name and self.names.count(name) == skip + 1 and fault
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._configure(mode="off")
        self.client.close()
        self.bystander.close()
