"""A record of what a client sends to its server, and of what comes back."""

import bson
from pymongo import monitoring

from aggpipe.values.encoding import DECODING


class Wire(monitoring.CommandListener):
    """Pass it in a client's `event_listeners`."""

    def __init__(self):
        self.commands, self.replies = [], []

    def clear(self):
        self.commands.clear()
        self.replies.clear()

    def started(self, event):
        self.commands.append(event.command)

    def succeeded(self, event):
        if event.command_name in ("aggregate", "find", "getMore") and "cursor" in event.reply:
            cursor = event.reply["cursor"]
            self.replies.append(cursor.get("firstBatch", cursor.get("nextBatch")))

    def failed(self, event):
        pass

    def sent(self, name, collection=None):
        """The commands of one name, for one collection or for any."""
        named = (command for command in list(self.commands) if next(iter(command)) == name)
        return [c for c in named if collection is None or c[name] == collection.name]

    def pipeline(self):
        """That of the only `aggregate` command."""
        (command,) = self.sent("aggregate")
        return command["pipeline"]

    def received(self):
        """The documents that queries have returned."""
        documents = []
        for item in (item for reply in self.replies for item in reply):
            documents += bson.decode_all(item, DECODING) if isinstance(item, bytes) else [item]
        return documents
