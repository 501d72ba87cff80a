"""Files under a prefix in an S3-compatible object store, passing through a temporary folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import pyarrow as pa
from pyarrow import fs

from eddywatch.consumers.storage.folder import remove_abandoned

ATTEMPTS = 4
CHUNK_BYTES = 80 * 2**20
"""Eight of Arrow's parts, which it uploads side by side."""

_STAGING = "eddywatch-staging-"


class Bucket:
    """A `FileStore` at an `s3://` URL."""

    advice = "Check the bucket, the AWS_* variables and the room in TMPDIR"

    def __init__(self, url: str) -> None:
        self._root = url.removeprefix("s3://")
        # Not `from_uri`, which takes no timeouts and ignores the variables for the region.
        self._store = fs.S3FileSystem(
            endpoint_override=_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
            region=_variable("AWS_REGION", "AWS_DEFAULT_REGION"),
            tls_ca_file_path=_variable("AWS_CA_BUNDLE"),
            connect_timeout=5,
            request_timeout=20,
            retry_strategy=fs.AwsStandardS3RetryStrategy(ATTEMPTS),
        )

    def prepare(self) -> None:
        with self.writing("probe") as path:
            path.write_text("eddywatch")
        self.remove("probe")

    def names(self) -> list[str]:
        """Not by `allow_not_found`, which takes a lost bucket or any 404 for an empty prefix."""
        try:
            return [each.base_name for each in self._list(self._root)]
        except FileNotFoundError:
            return []

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        with self._staging() as staging:
            self._download(self._store.get_file_info(f"{self._root}/{name}"), staging / name)
            yield staging / name

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with self._staging() as staging:
            yield staging / name
            for path in filter(Path.is_file, staging.rglob("*")):
                self._upload(path, f"{self._root}/{path.relative_to(staging).as_posix()}")

    def remove(self, name: str) -> None:
        key = f"{self._root}/{name}"
        is_folder = self._store.get_file_info(key).type == fs.FileType.Directory
        with suppress(FileNotFoundError):
            (self._store.delete_dir if is_folder else self._store.delete_file)(key)

    def tidy(self) -> None:
        with suppress(PermissionError):  # another user's
            remove_abandoned(Path(gettempdir()).glob(f"{_STAGING}{os.getuid()}-*"))

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        self.tidy()  # only one worker prunes, but every machine has its own leftovers
        with TemporaryDirectory(prefix=f"{_STAGING}{os.getuid()}-") as folder:
            yield Path(folder)

    def _list(self, key: str) -> list[fs.FileInfo]:
        return self._store.get_file_info(fs.FileSelector(key))

    def _download(self, found: fs.FileInfo, path: Path) -> None:
        if found.type == fs.FileType.Directory:
            path.mkdir()
            for each in self._list(found.path):
                self._download(each, path / each.base_name)
        else:
            with self._store.open_input_file(found.path) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target, CHUNK_BYTES)

    def _upload(self, path: Path, key: str) -> None:
        """Arrow cannot abort an upload: closing completes it, unless a part has failed. So the
        source is mapped, which leaves nothing else to fail half way."""
        with (
            pa.memory_map(str(path)) as source,
            self._store.open_output_stream(key, compression=None) as target,
        ):
            while chunk := source.read_buffer(CHUNK_BYTES):
                target.write(chunk)
                target.flush()  # or a slow link would queue the whole file in memory


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
