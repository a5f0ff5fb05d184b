"""What Ctrl-C does in this process."""

from __future__ import annotations

import signal
import threading


class NotedCtrlC:
    """A handler that remembers, because a library in which Ctrl-C falls may turn it into an error of its own."""

    was_pressed = False

    def __call__(self, *_: object) -> None:
        self.was_pressed = True
        raise KeyboardInterrupt


def raises_here() -> bool:
    """False in other threads, and where Ctrl-C is ignored or asks for an orderly end."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and (handler is signal.default_int_handler or isinstance(handler, NotedCtrlC))
