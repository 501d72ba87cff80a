"""Writes the commands' output files atomically, and never over a file of another kind."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from multiprocessing import reduction
from pathlib import Path
from typing import Any, BinaryIO

from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.io.scratch import ScratchFolder
from eddywatch.stream.reading.listing import files_of, would_list

_PRIVATE = 0o600
_STDOUT = 1
_MAX_LINKS = 40  # as Linux follows


@dataclass(frozen=True)
class OutputKind:
    """A kind of output file, such as scores or a report, and how to recognise one."""

    name: str
    """Its name in a message, as in "it is not a file of scores"."""

    recognises: Callable[[BinaryIO], bool]
    """Whether a file's content is an earlier output of this kind. Only that may be replaced."""

    private: bool = True
    follows_links: bool = True
    """Whether a symbolic link's target is replaced, rather than the link."""


@dataclass(frozen=True)
class Output:
    """The destination of one output. It can be passed to a worker that is being started."""

    path: Path
    """The path as the user gave it, for messages."""

    place: Path | int
    """What is written to: a draft to be renamed to `path`, a pipe, a device or a descriptor."""

    mode: int = _PRIVATE

    def open(self) -> BinaryIO:
        with _naming(self.path):
            place = os.dup(self.place) if isinstance(self.place, int) else self.place
            file = io.FileIO(place, "w", opener=partial(os.open, mode=self.mode))
        return _Writer(file, self.path)

    def write(self, data: bytes) -> None:
        with self.open() as file:
            file.write(data)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.place, int):
            return _inherit, (self.path, reduction.DupFd(self.place))
        return Output, (self.path, self.place, self.mode)


@contextmanager
def writing(
    wanted: Mapping[OutputKind, Path | None], inputs: Iterable[Path], histories: Sequence[Path] = ()
) -> Iterator[dict[OutputKind, Output]]:
    """Checks every output before the work, and puts them in place once it has all succeeded.

    A file is drafted in a hidden folder beside it, and renamed. A pipe, a device or a descriptor
    such as /dev/stdout is written as the work goes. `histories` are inputs that may be folders
    or patterns.
    """
    paths = {kind: path for kind, path in wanted.items() if path}
    _check_distinct(paths.values(), chain(inputs, *map(files_of, histories)))
    _check_outside(paths.values(), histories)
    with ExitStack() as stack:
        outputs, drafts = {}, []
        for kind, path in paths.items():
            with _naming(path):
                if (place := _stream(path, kind)) is None:
                    drafts.append(draft := _Draft(path, kind, stack))
                    place = draft.place
            outputs[kind] = Output(path, place, _PRIVATE if kind.private else 0o666)
        yield outputs
        for draft in drafts:
            draft.finish()
        for draft in drafts:
            draft.rename()


@contextmanager
def making_folder(folder: Path) -> Iterator[None]:
    """Makes a folder and its parents, and afterwards removes those that are still empty."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        with _naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for each in missing:
            with suppress(OSError):
                each.rmdir()


def is_stream(path: Path) -> bool:
    """Whether it names a pipe, a device or an open file descriptor, which are never replaced."""
    return _descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def make_stdout_private() -> None:
    """Makes a new file that stdout is redirected to readable only by its owner, for alerts."""
    _make_private(_STDOUT)


class _Draft:
    """A temporary file that replaces a regular file once it is complete."""

    def __init__(self, path: Path, kind: OutputKind, stack: ExitStack) -> None:
        self._path, self._kind = path, kind
        self._target = Path(os.path.realpath(path)) if kind.follows_links else path
        if path.is_dir() or not self._target.parent.is_dir():
            raise EddywatchError(f"Cannot write {path}: expected a file in a folder that exists.")
        self._checked: tuple[int, int] | None = None
        self._check_replaceable()
        folder = stack.enter_context(ScratchFolder(".eddywatch-", self._target.parent))
        self.place = Path(folder, self._target.name)

    def finish(self) -> None:
        with _naming(self._path):
            with self.place.open("r+b") as file:
                os.fsync(file.fileno())
            self._check_replaceable()  # a file may have come in the hours since

    def rename(self) -> None:
        with _naming(self._path):
            self.place.replace(self._target)

    def _check_replaceable(self) -> None:
        try:
            found = self._target.stat()
        except FileNotFoundError:
            return
        if self._checked == (version := (found.st_ino, found.st_ctime_ns)):
            return
        if not (stat.S_ISREG(found.st_mode) and (not found.st_size or self._is_ours())):
            raise EddywatchError(
                f"{self._path} exists, and is not {self._kind.name} as eddywatch writes it."
                " Name another, or move it away."
            )
        if not found.st_mode & stat.S_IWUSR:
            raise EddywatchError(f"{self._path} is read-only. Name another, or move it away.")
        self._checked = version

    def _is_ours(self) -> bool:
        with self._target.open("rb") as file:
            return self._kind.recognises(file)


class _Writer(io.BufferedWriter):
    """A file writer whose errors name the file. It flushes at once, so outputs can share a pipe."""

    def __init__(self, file: io.FileIO, path: Path) -> None:
        super().__init__(file)
        self._path = path

    def write(self, data: Any) -> int:
        with _naming(self._path):
            written = super().write(data)
            self.flush()
        return written

    def close(self) -> None:
        with _naming(self._path):
            self.raw.close()  # not the buffer, which would try a failed write again


def _check_distinct(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    taken = {_identity(path): f"an input, {path}" for path in inputs}
    taken.pop(None, None)
    if what := taken.get(stdout := _identity(Path(f"/dev/fd/{_STDOUT}"))):
        raise EddywatchError(f"The standard output is {what}. Send it to another file.")
    for path in outputs:
        if not (identity := _identity(path)) or (identity == stdout and is_stream(path)):
            continue
        if what := "the standard output" if identity == stdout else taken.get(identity):
            raise EddywatchError(f"{path} is {what}. Name another file.")
        taken[identity] = f"another output, {path}"


def _check_outside(outputs: Iterable[Path], histories: Sequence[Path]) -> None:
    for path, history in product(outputs, histories):
        if not is_stream(path) and would_list(history, path):
            raise EddywatchError(
                f"{path} would be read as a part of {history} next time. Name another place."
            )


def _identity(path: Path) -> tuple[int, int] | str | None:
    """A value that is equal for all names of one regular file, even one that does not exist yet.

    It is None for a pipe, a device or a folder.
    """
    try:
        found = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def _stream(path: Path, kind: OutputKind) -> Path | int | None:
    """The descriptor, pipe or device that a path names, or None for a regular file.

    A descriptor is used as it is, since opening /dev/stdout again would lose its position in a
    file.
    """
    if (descriptor := _descriptor(path)) is None:
        return path if is_stream(path) else None
    os.write(descriptor, b"")  # fails unless it is open for writing
    if kind.private:
        _make_private(descriptor)
    return descriptor


def _descriptor(path: Path) -> int | None:
    """The file descriptor that a name such as /dev/stdout or /dev/fd/63 leads to."""
    for _ in range(_MAX_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _make_private(descriptor: int) -> None:
    """Restricts an empty file to its owner. One with content, like a shared log, is untouched."""
    with suppress(OSError):  # it may be closed, or another user's
        found = os.fstat(descriptor)
        if sys.platform != "win32" and stat.S_ISREG(found.st_mode) and not found.st_size:
            os.fchmod(descriptor, _PRIVATE)


def _inherit(path: Path, passed: Any) -> Output:
    return Output(path, passed.detach())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # a reader that has seen enough, such as `head`, needs no message
        raise
    except OSError as error:
        raise EddywatchError(f"Cannot write {path}: {error.strerror or error}.") from error
