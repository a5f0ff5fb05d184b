"""A result that has an HTML report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path


class Reported(ABC):
    @abstractmethod
    def _page(self) -> str: ...

    def report(self, path: str | Path = "report.html") -> Path:
        from tapehouse.analytics.page import write_page

        return write_page(Path(path), self._page())

    def _repr_html_(self) -> str:
        from tapehouse.analytics.page import for_notebook

        return for_notebook(self._page())
