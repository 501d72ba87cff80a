"""Apache Kafka's own jars, fetched once by their Maven coordinates and cached for the user."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from jgo.maven import MavenContext
from jgo.parse import Coordinate
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress

KAFKA_VERSION = "4.3.2"

# "!" resolves as Maven does. Without it, log4j's own version pins would pick an old kafka-clients.
_COORDINATES = (
    f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}!",
    "org.apache.logging.log4j:log4j-core:2.25.3!",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.25.3!",
)


def kafka_jars() -> Path:
    """The folder with every jar that a broker needs. It appears whole or not at all."""
    folder = user_cache_path("eddywatch") / f"kafka-{KAFKA_VERSION}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            fetched = _fetch(Path(scratch))
            if not folder.is_dir():  # another process may have been quicker
                fetched.rename(folder)
    return folder


def _fetch(scratch: Path) -> Path:
    maven = MavenContext(repo_cache=scratch / "repository", timeout=30)
    jars = scratch / "jars"
    jars.mkdir()
    with Progress(console=Console(stderr=True)) as progress, ThreadPoolExecutor(4) as pool:
        task = progress.add_task(f"Fetching Apache Kafka {KAFKA_VERSION}, once", total=None)
        wanted = [maven.create_dependency(Coordinate.parse(each)) for each in _COORDINATES]
        named, needed = maven.resolver.resolve(wanted)
        progress.update(task, total=len(named + needed))
        for jar in pool.map(lambda each: each.artifact.resolve(), named + needed):
            (jars / jar.name).write_bytes(jar.read_bytes())
            progress.advance(task)
    return jars
