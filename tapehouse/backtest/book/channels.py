"""Message channels as files: what strategies are sent, and what they publish."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import TextIO

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import InputError
from tapehouse.core.times import format_ns, format_time, parse_moment
from tapehouse.trading.events import Message
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.text.inflating import read_chunks


def read_messages(paths: Iterable[str | Path], span: Span) -> list[Message]:
    """In order of time, and then as they are written."""
    messages = [message for path in paths for message in _read_file(Path(path), span)]
    return sorted(messages, key=attrgetter("time_ns"))


def _read_file(path: Path, span: Span) -> Iterator[Message]:
    if not path.is_file():
        raise InputError(f"The message file {path} does not exist.")
    for number, line in enumerate(b"".join(read_chunks(path)).splitlines(), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            body = fields["body"] if isinstance(fields["body"], str) else json.dumps(fields["body"])
            message = Message(_to_ns(fields["time"]), str(fields.get("origin", "")), str(fields["channel"]), body)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(
                f"{path}, line {number}: {cause}. A line is a JSON object with time, origin, channel and body."
            ) from None
        if not span.start_ms * NS_PER_MS <= message.time_ns < span.end_ms * NS_PER_MS:
            raise InputError(
                f"{path}, line {number}: {fields['time']} is outside the run, which is from "
                f"{format_time(span.start_ms)} to {format_time(span.end_ms)}."
            )
        yield message


def _to_ns(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return parse_moment(moment) * NS_PER_MS + moment.microsecond % 1000 * 1000


class Outbox:
    """A file a channel, in the format of the input, so that one run can feed another."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._files = folder, dict[str, TextIO]()
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, message: Message) -> None:
        if message.channel not in self._files:
            self._files[message.channel] = (self._folder / f"{message.channel}.txt").open("w", encoding="utf-8")
        time_ns, origin, channel, body = message
        line = {"time": format_ns(time_ns), "origin": origin, "channel": channel, "body": body}
        print(json.dumps(line), file=self._files[channel])

    def close(self) -> None:
        for file in self._files.values():
            file.close()
