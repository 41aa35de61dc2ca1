"""A folder of text files. It is kept in memory, so no path reaches the machine's own files."""

import posixpath

from enactor._errors import ToolError
from enactor.evals._builtin.scenario import CITIES, DONE, NUMBER, PEOPLE, PRODUCTS, Scenario, words
from enactor.evals._task import Task
from enactor.tools import Tool, tool

_SERVICES = words("auth billing cache mail search storage")
_HARMLESS = ("INFO request served", "INFO no ERROR since the last check", "WARN slow reply")


class Files(Scenario):
    """Each task is made together with the files that it is about."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.files: dict[str, str] = {}

    @tool(effect="read")
    def list_files(self, folder: str) -> list[str]:
        """The paths of the files in a folder.

        Args:
            folder: The folder's name.
        """
        paths = sorted(path for path in self.files if posixpath.dirname(path) == _normal(folder))
        if not paths:
            folders = ", ".join(sorted({posixpath.dirname(path) for path in self.files} - {""}))
            raise ToolError(f"There is no folder {folder!r}. The folders are: {folders}.")
        return paths

    @tool(effect="read")
    def read_file(self, path: str) -> str:
        """The text of a file.

        Args:
            path: The file's path.
        """
        if _normal(path) not in self.files:
            raise ToolError(f"There is no file {path!r}.")
        return self.files[_normal(path)]

    @tool(effect="read")
    def file_size(self, path: str) -> int:
        """The size of a file in bytes.

        Args:
            path: The file's path.
        """
        return len(self.read_file(path).encode())

    @tool(effect="write")
    def write_file(self, path: str, text: str) -> str:
        """Create or replace a file.

        Args:
            path: The file's path.
            text: Its whole text.
        """
        self.files[_normal(path)] = text
        return "The file is written."

    def tools(self) -> list[Tool]:
        return [self.list_files, self.read_file, self.file_size, self.write_file]

    def state(self) -> dict[str, object]:
        return {f"text of {path}": text.strip() for path, text in self.files.items()}

    def tasks(self) -> list[Task]:
        # Every file is made before the first task notes the state.
        settings, port = self._add_settings()
        table, units = self._add_table()
        on_call, errors, (product, sold) = self._add_rotas(), self._add_logs(), self._add_sales()
        note, word = f"notes/{self.random.choice(PEOPLE).lower()}.txt", self.random.choice(CITIES)
        both: list[Tool] = [self.list_files, self.read_file]
        return [
            self.task(
                "files-setting",
                "files",
                f"Use read_file on {settings}. Which port does it set? {NUMBER}",
                port,
                [self.read_file],
            ),
            self.task(
                "files-write",
                "write",
                f'Use write_file to create {note} with the text "{word}". {DONE}',
                None,
                [self.write_file],
                changes={f"text of {note}": word},
            ),
            self.task(
                "files-column",
                "files",
                f"Use read_file on {table}. What is the total of its units column? {NUMBER}",
                units,
                [self.read_file],
            ),
            self.task(
                "files-newest",
                "search",
                'Use list_files on the folder "rota". Its files are named by date. Who is on call '
                "according to the newest one? Answer with the name alone.",
                on_call,
                both,
            ),
            self.task(
                "files-errors",
                "files",
                'Use list_files on the folder "logs". How many lines in all of its files together '
                f"have the level ERROR? A line's level is its second word. {NUMBER}",
                errors,
                both,
            ),
            self.task(
                "files-sales",
                "files",
                'Use list_files on the folder "sales". How many units of the product '
                f'"{product}" do all of its CSV files hold together? {NUMBER}',
                sold,
                both,
            ),
        ]

    def _add_settings(self) -> tuple[str, int]:
        path, port = f"config/{self.random.choice(_SERVICES)}.ini", self.random.randint(2000, 9999)
        workers, timeout = self.random.sample(range(2, 60), 2)
        self.files[path] = f"workers = {workers}\nport = {port}\ntimeout = {timeout}\n"
        return path, port

    def _add_table(self) -> tuple[str, int]:
        path = f"stock/{self.random.choice(CITIES).lower()}.csv"
        rows = [(name, self.random.randint(3, 40)) for name in self.random.sample(PRODUCTS, 4)]
        self.files[path] = _csv(rows)
        return path, sum(units for _, units in rows)

    def _add_rotas(self) -> str:
        names, months = self.random.sample(PEOPLE, 4), sorted(self.random.sample(range(1, 13), 4))
        for name, month in zip(names, months, strict=True):
            self.files[f"rota/2025-{month:02}-01.txt"] = f"{name} is on call.\n"
        return names[-1]

    def _add_logs(self) -> int:
        errors = 0
        for day in range(1, 31):
            events = self.random.choices([*_HARMLESS, "ERROR request failed"], k=40)
            errors += events.count("ERROR request failed")
            lines = (f"09:{minute:02} {event}\n" for minute, event in enumerate(events))
            self.files[f"logs/day-{day:02}.log"] = "".join(lines)
        return errors

    def _add_sales(self) -> tuple[str, int]:
        product, sold = self.random.choice(PRODUCTS), 0
        for month in range(1, 13):
            rows = [(self.random.choice(PRODUCTS), self.random.randint(1, 40)) for _ in range(200)]
            sold += sum(units for name, units in rows if name == product)
            self.files[f"sales/2025-{month:02}.csv"] = _csv(rows)
        return product, sold


def _csv(rows: list[tuple[str, int]]) -> str:
    return "product,units\n" + "".join(f"{name},{units}\n" for name, units in rows)


def _normal(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")
