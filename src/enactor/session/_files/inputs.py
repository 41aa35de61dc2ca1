"""The workspace of a replay, if it is read-only: the folder itself, watched for what code reads."""

from enactor.journal import ActionRecord, Journal
from enactor.session._differences import Diverged
from enactor.session._files.history import FileHistory, named
from enactor.workspace import Scanner, Tree, differences, is_in_repository


class Inputs:
    """No contents are kept of such a folder, so an input that has changed cannot be put back."""

    def __init__(self, journal: Journal, folder: str, expose: tuple[str, ...]) -> None:
        self._journal, self._scanner = journal, Scanner(folder, expose=expose)
        self._scanner.watch()
        self._run: str | None = None
        self._history = FileHistory(journal, None)

    def stage(self, action: ActionRecord) -> None:
        if action.run != self._run:
            self._run, self._history = action.run, FileHistory(self._journal, action.run)
        self._scanner.scan(reads_all=False)
        self._scanner.take_opened()

    def check(self, action: ActionRecord) -> None:
        """At the end of the action's replay. Raises `Diverged`."""
        self.check_inputs(action)

    def check_inputs(self, action: ActionRecord) -> None:
        now = self._scanner.scan(reads_all=False)
        opened = self._scanner.take_opened()
        then = self._scanner.without_hidden(self._history.tree(before_action=action.number))
        changed = [
            path
            for path, entry in differences(_files_of(then), _files_of(now)).items()
            # Whether the code had read a file that is gone, nothing can tell.
            if opened is None or path in opened or not (entry or is_in_repository(path))
        ]
        if changed:
            raise Diverged(
                f"An input of action {action.number} changed: {named(changed)}.", "files"
            )

    def close(self) -> None:
        self._scanner.close()


def _files_of(tree: Tree) -> Tree:
    return {path: entry for path, entry in tree.items() if entry.kind != "folder"}
