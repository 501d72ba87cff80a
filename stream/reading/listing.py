"""Expands the files, folders and glob patterns that name a history into a list of files."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from eddywatch.stream.errors import EddywatchError

Paths: TypeAlias = Path | str | Sequence[Path | str]

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class UnusablePath(EddywatchError):
    """An error whose message already names the file or folder that cannot be used."""


def as_paths(paths: Paths) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    if not paths:
        raise EddywatchError("A history needs at least one file, and none was given.")
    return list(map(Path, paths))


def name_of(paths: Paths) -> str:
    """The history's name in a message, such as "march.csv and 2 more"."""
    first, *others = as_paths(paths)
    return f"{first} and {len(others):,} more" if others else str(first)


def files_of(paths: Paths) -> list[Path]:
    """The files that a `History` of these paths would read.

    Folders are searched to any depth. Hidden files and markers such as Spark's `_SUCCESS` are left
    out. A path that exists is never taken for a pattern.

    Args:
        paths: A file, a folder, a glob pattern, or a sequence of them.

    Returns:
        Each file once: in the order of `paths`, and by name within a folder or a pattern.

    Raises:
        EddywatchError: If a folder or a pattern has no files, or a folder is a Delta table.

    Example:
        >>> from pathlib import Path
        >>> from eddywatch.stream.reading import files_of
        >>> Path("export").mkdir()
        >>> for name in "b.csv", "a.csv", "_SUCCESS":
        ...     Path("export", name).touch()
        >>> [file.name for file in files_of(["export", "export/*.csv"])]
        ['a.csv', 'b.csv']
    """
    files: dict[str, Path] = {}
    for path in as_paths(paths):
        for file in _files(path):
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def would_list(path: Path, file: Path) -> bool:
    """Whether `files_of(path)` would have this file, once it is made."""
    parts = Path(os.path.realpath(file)).parts
    fixed, pattern = path, list[str]()
    while _is_pattern(fixed):
        fixed, pattern = fixed.parent, [fixed.name, *pattern]
    root = Path(os.path.realpath(fixed)).parts
    inside = parts[len(root) :]
    if not fixed.is_dir() or parts[: len(root)] != root or _is_hidden(file.name):
        return False
    return _starts_with(inside, pattern)


def partition_of(file: Path) -> dict[str, str]:
    """The columns that Hive and Spark keep in folders' names, as in `day=2026-03-01`."""
    pairs = (folder.partition("=") for folder in file.parent.parts if "=" in folder)
    return {name: "" if text == _NULL_PARTITION else unquote(text) for name, _, text in pairs}


def _files(path: Path) -> list[Path]:
    if _is_pattern(path):
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        files = [file for each in matches if not _is_hidden(each.name) for file in _under(each)]
    else:
        files = list(_under(path))
    if not files:
        cause = "no file matches it" if _is_pattern(path) else "the folder has no files"
        raise UnusablePath(f"Cannot use {path}: {cause}")
    return files


def _under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (path / "_delta_log").exists():
        raise UnusablePath(
            f"Cannot use {path}: it is a Delta table, which keeps rows that were since changed or"
            " deleted; export it as Parquet"
        )
    else:
        for each in sorted(path.iterdir()):
            if not _is_hidden(each.name):
                yield from _under(each)


def _is_pattern(path: Path) -> bool:
    return any(sign in str(path) for sign in "*?[") and not path.exists()


def _is_hidden(name: str) -> bool:
    """True for dot files and for Spark's `_SUCCESS` and `_temporary`, but not for `_march.csv`."""
    return name.startswith(".") or (name.startswith("_") and not {".", "="} & set(name))


def _starts_with(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches the path, or a folder from which it would be reached."""
    if not pattern:
        return not any(map(_is_hidden, names))
    if pattern[0] == "**":
        return any(_starts_with(names[skip:], pattern[1:]) for skip in range(len(names) + 1))
    return (
        bool(names) and fnmatchcase(names[0], pattern[0]) and _starts_with(names[1:], pattern[1:])
    )
