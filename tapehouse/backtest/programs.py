"""Finds a strategy's code, and gives SQL and Python strategies one face."""

from __future__ import annotations

import hashlib
import inspect
import linecache
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING, Any, TypeAlias, get_type_hints

from pydantic import TypeAdapter, ValidationError

from tapehouse.backtest.book.settings import BOOK_CALLBACKS
from tapehouse.backtest.config import from_text
from tapehouse.core.errors import DataError, InputError, LookAheadError, StrategyError, did_you_mean
from tapehouse.core.market import Bars
from tapehouse.core.times import format_time
from tapehouse.trading.signals import Signals
from tapehouse.trading.strategy import Strategy
from tapehouse.trading.views import Clock

if TYPE_CHECKING:
    from tapehouse.backtest.sql.strategy import SqlStrategy

_PACKAGE = Path(__file__).parent.parent
_STANDARD_LIBRARY = Path(inspect.__file__).parent
BUILT_IN = _PACKAGE / "strategies"
CALLBACKS = ("on_bar", "scan", "on_minute", "on_trade", "on_fill", "on_order", *BOOK_CALLBACKS)
_SQL_TEXT = re.compile(r"\s*(--|/\*|(select|with|from)\s)", re.IGNORECASE)


@dataclass(eq=False)
class Program:
    """A strategy's code. `reference` loads it again, and is None for code that lives only in this process."""

    name: str
    reference: str | None
    file_name: str
    text: str
    code: SqlStrategy | type[Strategy] | Strategy | _ClassInFile
    path: Path | None = None
    """Of a user's own file."""

    @property
    def sql(self) -> SqlStrategy | None:
        return None if isinstance(self.code, type | Strategy | _ClassInFile) else self.code

    @cached_property
    def python(self) -> type[Strategy] | None:
        if isinstance(self.code, _ClassInFile):
            return self.code.load()
        return (
            type(self.code) if isinstance(self.code, Strategy) else self.code if isinstance(self.code, type) else None
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def is_called(self) -> bool:
        """Whether Python is called during the run, and so holds the GIL."""
        return self.python is not None and any(map(self.python.overrides, CALLBACKS))

    @cached_property
    def parameters(self) -> Mapping[str, Any]:
        """Each parameter's default."""
        if self.python is None:
            return self.sql.parameters if self.sql else {}
        return {name: getattr(self.code, name, default) for name, default in self.python.parameters().items()}

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        with suppress(NameError):  # an annotation that names something local to a function
            return get_type_hints(self.python, include_extras=True) if self.python else {}
        return {}

    def typed_params(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """All the parameters, with those that are given converted to their declared types."""
        params = dict(self.parameters)
        for name, value in given.items():
            if name not in params:
                raise InputError(f"{self.name} has no parameter {name!r}. {did_you_mean(name, params)}")
            try:
                params[name] = _convert(from_text(value), self._annotations.get(name), params[name])
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise InputError(f"{self.name}'s {name} cannot be {value!r}: {problem.lower()}.") from None
        return params


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _convert(value: Any, kind: Any, default: Any) -> Any:
    """Without an annotation the default sets the type, and a whole number may give way to a fraction."""
    if kind is None and type(default) is int:
        number = _adapter(float).validate_python(value)
        return int(number) if number.is_integer() else number
    if kind is None and not isinstance(default, bool | float | str):
        return value
    return _adapter(kind or type(default)).validate_python(value)


@dataclass(frozen=True)
class _ClassInFile:
    """Pickled as its text, since another process cannot import it."""

    path: Path
    text: str
    class_name: str

    def load(self) -> type[Strategy]:
        return _pick_class(_execute(self.path, self.text), self.class_name, self.path)


@cache
def _execute(path: Path, text: str) -> types.ModuleType:
    """From the text, not the file, so that what ran is what the run stores."""
    module = types.ModuleType(f"tapehouse_strategy_{hashlib.sha256(f'{path}{text}'.encode()).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if "\0" in text:  # Python's own error names no file
        raise StrategyError(f"{path} holds a NUL character. Save it as plain UTF-8 text.")
    linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with blaming_strategy(None):
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    return module


def _pick_class(module: types.ModuleType, name: str, path: Path) -> type[Strategy]:
    classes = {
        found: value
        for found, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Strategy) and value is not Strategy
    }
    own = [found for found, value in classes.items() if value.__module__ == module.__name__ and found[0] != "_"]
    if name and name not in classes:
        raise InputError(f"{path.name} has no strategy class {name!r}. {did_you_mean(name, classes)}")
    if not name and not own:
        raise InputError(f"{path.name} has no strategy. Define a subclass of tapehouse.Strategy in it.")
    if not name and len(own) > 1:
        raise InputError(f"{path.name} has several strategies: {', '.join(own)}. Name one, as {path.name}:{own[0]}.")
    return classes[name or own[0]]


def built_in_names() -> list[str]:
    """A Python strategy goes by its file's stem. So does a SQL one, unless it has a Python twin."""
    files = [path for path in sorted(BUILT_IN.iterdir()) if path.suffix in (".py", ".sql") and path.name[0] != "_"]
    return [path.name if path.suffix == ".sql" and path.with_suffix(".py") in files else path.stem for path in files]


Source: TypeAlias = "str | Path | type[Strategy] | Strategy | Signals | Program"


def load_program(source: Source, stored: Mapping[str, str] | None = None) -> Program:
    """`stored` holds texts by file name, to use in place of the files themselves."""
    if isinstance(source, Program):
        return source
    if isinstance(source, Signals):
        return Program("signals", None, "signals", "", _GivenSignals(source))
    if isinstance(source, Strategy) or (isinstance(source, type) and issubclass(source, Strategy)):
        python = source if isinstance(source, type) else type(source)
        text = ""
        with suppress(OSError, TypeError):  # a class typed at a prompt has no source
            text = _source_of(python)
        return Program(python.__name__, None, f"{python.__name__}.py", text, source)
    if not isinstance(source, str | Path):
        raise InputError(f"A strategy is a name, a file, SQL text, a Strategy or Signals, not {type(source).__name__}.")
    if isinstance(source, str) and _SQL_TEXT.match(source):
        return _sql_program(Path("query.sql").resolve(), source, source)

    file, class_name = str(source), ""
    if match := re.fullmatch(r"(.+\.py):(\w+)", file):
        file, class_name = match.groups()
    path = Path(file).expanduser()
    stored = stored if stored and path.is_absolute() else {}
    key = str(path) if str(path) in stored else path.name
    if key not in stored and not path.is_file():
        return _built_in(file)
    path = path.resolve()
    if path.suffix.lower() == ".toml":
        raise InputError(f"{file} is a config, not a strategy. Give it with --config or, in Python, to run_config.")
    if path.suffix.lower() not in (".py", ".sql"):
        raise InputError(f"{file} is not a strategy: its name must end in .py or .sql.")
    try:
        text = stored[key] if key in stored else path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if path.suffix.lower() == ".sql":
        return replace(_sql_program(path, text, str(path)), path=path)
    code = _ClassInFile(path, text, class_name)
    return Program(code.load().__name__, f"{path}:{class_name}".rstrip(":"), path.name, text, code, path)


def sources_of(programs: Iterable[Program]) -> dict[str, str]:
    """Each text by its file's name or, where two files have one name, the later by its path."""
    sources: dict[str, str] = {}
    for number, program in enumerate(programs, 1):
        if sources.setdefault(program.file_name, program.text) != program.text:
            sources[str(program.path or f"{number} {program.file_name}")] = program.text
    return sources


_source_of: Callable[[type], str] = cache(inspect.getsource)


def _built_in(name: str) -> Program:
    for path in (BUILT_IN / f"{name}.py", BUILT_IN / f"{name}.sql", BUILT_IN / name):
        if path.parent == BUILT_IN and path.is_file() and not name.startswith("_"):
            text = path.read_text(encoding="utf-8")
            if path.suffix == ".sql":
                return _sql_program(path, text, name)
            python = _pick_class(import_module(f"tapehouse.strategies.{path.stem}"), "", path)
            return Program(path.stem, name, path.name, text, python)
    if name.lower().endswith((".py", ".sql")):
        raise InputError(f"The strategy file {name} does not exist.")
    files = [file for file in (f"{name}.py", f"{name}.sql") if Path(file).is_file()]
    hint = f"Did you mean {files[0]!r}?" if files else did_you_mean(name, built_in_names())
    raise InputError(f"There is no built-in strategy {name!r}. {hint}")


def _sql_program(path: Path, text: str, reference: str) -> Program:
    from tapehouse.backtest.sql.strategy import SqlStrategy

    return Program(path.stem, reference, path.name, text, SqlStrategy(text, path.name, path.parent))


class _GivenSignals(Strategy):
    """A table that was made elsewhere, so that no cut of history can test it."""

    def __init__(self, table: Signals) -> None:
        self._table = table

    def signals(self, bars: Bars) -> Signals:
        return self._table[self._table.bar < len(bars)]

    def on_start(self) -> None:
        self.note("The signals were made outside the run, so they were not checked for look-ahead.")


def _may_be_strategy(file: str) -> bool:
    path = Path(file)
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    return path.parent == BUILT_IN or not (path.is_relative_to(_PACKAGE) or is_standard or file[0] == "<")


@contextmanager
def blaming_strategy(clock: Clock | None) -> Iterator[None]:
    """Turn an exception from a strategy's code into an error that gives its own line and the simulated time."""
    try:
        yield
    except (LookAheadError, DataError):
        raise
    except SyntaxError as error:
        raise StrategyError(f"{error.filename}, line {error.lineno}: {error.msg}.") from error
    except Exception as error:
        frames = extract_tb(error.__traceback__)
        # The first file that we called is the strategy's; later ones may be a library's.
        theirs = [frame for frame in frames if _may_be_strategy(frame.filename)]
        if not theirs:
            raise
        frame = [frame for frame in theirs if frame.filename == theirs[0].filename][-1]
        when = f" at {format_time(clock.now_ms)}, simulated time" if clock else ""
        kind = "" if isinstance(error, InputError | StrategyError) else f"{type(error).__name__}: "
        raise StrategyError(
            f"The strategy failed{when}.\n{frame.filename}, line {frame.lineno}, in {frame.name}:\n"
            f"    {frame.line}\n{kind}{error}"
        ) from error
