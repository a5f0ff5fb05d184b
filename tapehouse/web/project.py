"""The folder that the workbench was started in. It reads and writes no file outside it, but the warehouse."""

from __future__ import annotations

from pathlib import Path

from tapehouse.core.errors import InputError


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.state = self.folder / ".tapehouse"

    def inside(self, path: str | Path, subfolder: str = "") -> Path:
        """`path` from the subfolder, with links followed, provided that it stays there."""
        root = self.folder / subfolder
        if "\0" in str(path) or not (resolved := (root / path).resolve()).is_relative_to(root):
            place = f"the project's {subfolder} folder" if subfolder else "the project folder"
            raise InputError(f"{str(path)!r} is outside {place}, and the workbench stays inside it.")
        return resolved

    def name_of(self, path: Path) -> str:
        """As a command run in the project folder would name it."""
        return path.relative_to(self.folder).as_posix() if path.is_relative_to(self.folder) else str(path)

    def write(self, path: Path, text: str) -> Path:
        path = self.inside(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path
