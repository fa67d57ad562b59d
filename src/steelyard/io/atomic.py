"""Writes that happen in full or not at all, and that spare the inputs."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from steelyard.errors import SteelyardError

FilePath = str | os.PathLike[str]
_waiting: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("waiting", default=None)


def same_file(one: FilePath, other: FilePath) -> bool:
    """Whether two paths lead to one existing file, through links too."""
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def check_destination(
    path: FilePath, *, inputs: Iterable[FilePath] = (), overwrite: bool = False, offer_overwrite: bool = True
) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs` unless `overwrite` allows it."""
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):
        raise SteelyardError(t"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if os.path.exists(target) and not target.is_file():
        raise SteelyardError(t"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if os.path.exists(place)):
        raise SteelyardError(t"Cannot write {path}: it or its folder is read-only. Choose another place.")
    if not overwrite and any(same_file(path, source) for source in inputs):
        offer = t", or use `overwrite` to replace it" if offer_overwrite else t""
        raise SteelyardError(t"{path} is an input. Choose another name{offer}.")


@contextmanager
def atomic_write(
    path: FilePath, *, inputs: Iterable[FilePath] = (), overwrite: bool = False
) -> Iterator[Path]:
    """Give a scratch path to write to, which becomes `path` only if the block runs to its end."""
    check_destination(path, inputs=inputs, overwrite=overwrite)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".steelyard-{os.urandom(6).hex()}{Path(path).suffix}")
    with together() as waiting, _explained(path):
        waiting.append((scratch, target))
        scratch.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())


@contextmanager
def together() -> Iterator[list[tuple[Path, Path]]]:
    """Hold back every file written in the block until the outermost such block has run to its end."""
    outer, waiting = _waiting.get(), list[tuple[Path, Path]]()
    token = _waiting.set(waiting)
    try:
        yield waiting
        if outer is not None:
            outer += waiting
            waiting.clear()
        for scratch, target in waiting:
            with _explained(target):
                scratch.replace(target)
    finally:
        _waiting.reset(token)
        for scratch, _ in waiting:
            scratch.unlink(missing_ok=True)


@contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SteelyardError(
            t"Cannot write {path}: {error.strerror or error}. "
            t"Check that the disk has room and that no other program has the file open."
        ) from error
