"""The line between a decoder and its parent. Messages are pickled over a socket, and pixels lie in shared memory.

After each answer the decoder waits for a byte, which says that the parent has copied the pixels out.
"""

import math
import mmap
import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np

from featcache.slides.reader import Pixels

_SOCKET_BYTES = 4 * 2**20

Copy = Callable[[Pixels], Any]  # takes pixels out of the shared memory, to an array or to a GPU


class _End:
    def __init__(self, connection: socket.socket, shared: IO[bytes]) -> None:
        self._socket = connection
        self._incoming = connection.makefile("rb")
        self.shared = shared
        self._memory = np.empty(0, np.uint8)

    def room(self, shape: Sequence[int]) -> Pixels:
        """View the start of the shared memory, which grows as needed. Such a view is sent as its shape alone."""
        size = math.prod(shape)
        descriptor = self.shared.fileno()
        if size > len(self._memory):
            if size > os.fstat(descriptor).st_size:
                os.ftruncate(descriptor, size)
            self._memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        return self._memory[:size].reshape(shape)


class ParentEnd(_End):
    def __init__(self) -> None:
        ours, self.theirs = socket.socketpair()
        self.theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        super().__init__(ours, _memory_file())

    def ask(self, request: Any, copy: Copy) -> Iterator[Any]:
        """Yield the answers, with copies in place of shared pixels. Raises EOFError if the decoder has ended."""
        self._send(pickle.dumps(request))
        while (answer := self._receive(lambda shape: copy(self.room(shape)))) is not None:
            self._send(b".")
            yield answer

    def _send(self, content: bytes) -> None:
        with suppress(OSError):  # a dead decoder shows itself when its answer is read
            self._socket.sendall(content)

    def _receive(self, load: Callable[[Sequence[int]], Any]) -> Any:
        try:
            return _Unpickler(self._incoming, load).load()
        except (ConnectionError, pickle.UnpicklingError):
            raise EOFError from None

    def close(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._incoming.close()
        self._socket.close()
        self.shared.close()


class DecoderEnd(_End):
    def next_request(self) -> Any:
        """Return None once the parent has gone."""
        return pickle.load(self._incoming) if self._incoming.peek(1) else None

    def answer(self, answers: Iterable[Any]) -> None:
        with self._socket.makefile("wb") as outgoing:
            for answer in answers:
                _Pickler(outgoing, self._memory).dump(answer)
                outgoing.flush()
                self._incoming.read(1)
            pickle.dump(None, outgoing)


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], memory: Pixels) -> None:
        super().__init__(file, protocol=5)
        self._memory = memory

    def persistent_id(self, obj: Any) -> Sequence[int] | None:
        return obj.shape if isinstance(obj, np.ndarray) and obj.base is self._memory else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], load: Callable[[Sequence[int]], Any]) -> None:
        super().__init__(file)
        self._load = load

    def persistent_load(self, pid: Any) -> Any:
        return self._load(pid)


def _memory_file() -> IO[bytes]:
    # Not in /dev/shm, of which a container often has only 64 MB.
    return os.fdopen(os.memfd_create("featcache"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()
