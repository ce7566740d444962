"""The line between a decoder and its parent. Messages are pickled over a socket, and pixels lie in shared memory.

Answers take turns at two rooms of that memory, so the decoder fills one while the parent reads the other. The parent
sends a byte when it has done with an answer, which frees that answer's room.
"""

import math
import mmap
import os
import pickle
import socket
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np

from featcache.slides.reader import Pixels

_ROOMS = 2
_SOCKET_BYTES = 4 * 2**20


class _Room:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.memory = np.empty(0, np.uint8)

    def pixels(self, shape: Sequence[int]) -> Pixels:
        """View the start of the file, which grows as needed and never shrinks."""
        size, descriptor = math.prod(shape), self.file.fileno()
        if size > len(self.memory):
            if size > os.fstat(descriptor).st_size:
                os.ftruncate(descriptor, size)
            self.memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        return self.memory[:size].reshape(shape)


def _memory_file() -> IO[bytes]:
    # Not in /dev/shm, of which a container often has only 64 MB.
    return os.fdopen(os.memfd_create("featcache"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class ParentEnd:
    def __init__(self) -> None:
        self._socket, self.theirs = socket.socketpair()
        self.theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._incoming = self._socket.makefile("rb")
        self._rooms = [_Room(_memory_file()) for _ in range(_ROOMS)]
        self.descriptors = [room.file.fileno() for room in self._rooms]

    def ask(self, request: Any) -> Iterator[Any]:
        """Yield the answers. The pixels in one are overwritten once the next is asked for.

        Raises EOFError if the decoder has ended.
        """
        self._send(pickle.dumps(request))
        while (answer := self._receive()) is not None:
            yield answer
            self._send(b".")

    def _send(self, content: bytes) -> None:
        with suppress(OSError):  # a dead decoder shows itself when its answer is read
            self._socket.sendall(content)

    def _receive(self) -> Any:
        try:
            return _Unpickler(self._incoming, self._rooms).load()
        except (ConnectionError, pickle.UnpicklingError):
            raise EOFError from None

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()
        while self._rooms:
            self._rooms.pop().file.close()


class DecoderEnd:
    def __init__(self, connection: socket.socket, descriptors: Sequence[int]) -> None:
        self._incoming, self._outgoing = connection.makefile("rb"), connection.makefile("wb")
        self._rooms = [_Room(os.fdopen(each, "r+b")) for each in descriptors]
        self._sent = self._freed = 0

    def next_request(self) -> Any:
        """Return None once the parent has gone."""
        return pickle.load(self._incoming) if self._incoming.peek(1) else None

    def room(self, shape: Sequence[int]) -> Pixels:
        """Wait for memory in which the next answer's pixels reach the parent uncopied. Fill it from its start."""
        self._wait(unread=_ROOMS - 1)
        return self._rooms[self._sent % _ROOMS].pixels(shape)

    def answer(self, answers: Iterable[Any]) -> None:
        for each in answers:
            self._send(each)
            self._sent += 1
        self._send(None)
        self._wait(unread=0)

    def _send(self, answer: Any) -> None:
        _Pickler(self._outgoing, self._rooms).dump(answer)
        self._outgoing.flush()

    def _wait(self, *, unread: int) -> None:
        while self._sent - self._freed > unread:
            if not self._incoming.read(1):
                raise SystemExit
            self._freed += 1


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], rooms: Sequence[_Room]) -> None:
        super().__init__(file, protocol=5)
        self._rooms = rooms

    def persistent_id(self, obj: Any) -> tuple[int, Sequence[int]] | None:
        for index, room in enumerate(self._rooms):
            if isinstance(obj, np.ndarray) and obj.base is room.memory:
                return index, obj.shape
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], rooms: Sequence[_Room]) -> None:
        super().__init__(file)
        self._rooms = rooms

    def persistent_load(self, pid: Any) -> Pixels:
        index, shape = pid
        return self._rooms[index].pixels(shape)
