"""A study's newest events, in a plain file until they are moved into SQLite's table.

A commit to the table waits for the disk several times. A line in this file waits for nothing, and still outlasts
the process that wrote it. SQLite's own write-ahead log would do the same, but needs shared memory, which the
machines on a network file system don't have. The file is only used under the table's locks.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

FILE = "study.tail"


class Tail:
    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE
        self._known: tuple[int, int, list[str]] = (0, 0, [])  # the table's length, the bytes read, and their events

    def create(self) -> None:
        """It always exists, because a network file system remembers for a while that a file does not."""
        self._file.touch()

    def read(self, stored: int) -> list[str]:
        """The events that follow a table of `stored` ones. Lines that are torn, or in the table already, are not."""
        _, size, bodies = self._known if self._known[0] == stored else (stored, 0, [])
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError), open(self._file, "rb", 0) as stream:
            stream.seek(size)
            for line in stream.read().splitlines(keepends=True):
                batch = json.loads(line)
                if batch["after"] != stored + len(bodies) or not line.endswith(b"\n"):
                    break
                size, bodies = size + len(line), bodies + [json.dumps(event) for event in batch["events"]]
        self._known = stored, size, bodies
        return bodies

    def append(self, new: list[str]) -> bool:
        """After what `read` has just given. False if the file can't be written."""
        stored, size, bodies = self._known
        line = f'{{"after": {stored + len(bodies)}, "events": [{", ".join(new)}]}}\n'.encode()
        try:
            with open(self._file, "rb+", 0) as stream:
                if stream.seek(0, os.SEEK_END) != size:
                    stream.truncate(stream.seek(size))
                if stream.write(line) < len(line):
                    return False
        except OSError:
            return False
        self._known = stored, size + len(line), bodies + new
        return True

    def clear(self) -> None:
        with suppress(FileNotFoundError), open(self._file, "rb+") as stream:
            stream.truncate(0)
