"""The real service loop and real checkpoint files, through one life after another."""

import shutil
from collections import deque
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from random import Random
from unittest.mock import patch

from eddywatch.consumers.engine.rollout import DesiredModels
from eddywatch.consumers.kafka.interface import ClusterLost, Fenced
from eddywatch.consumers.kafka.read_ahead import ReadAhead
from eddywatch.consumers.kafka.reader import Reader
from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.service.checkpointing.checkpointer import Checkpointer
from eddywatch.consumers.service.context import Context, ModelSource
from eddywatch.consumers.service.loop import Service
from eddywatch.consumers.service.pipeline import Pipeline
from eddywatch.consumers.service.processor import PartitionProcessor
from eddywatch.consumers.storage import checkpoints
from eddywatch.consumers.storage import folder as disk_files
from eddywatch.consumers.storage.folder import _remove
from tests.consumers.service.simulation.cluster import Cluster, Connection, Source, Worker

CLUSTER_STEPS = (
    "connecting",
    "reading the journal",
    "taking over",
    "polling",
    "before a commit",
    "after a commit",
)
DISK_STEPS = ("syncing a partial file", "syncing the folder", "removing a file")
THREAD_PACES = [0.2], [0.1, 0.3, 1], [0.5, 1]
"""The chance that a thread finishes a task at a step: checkpoints, the window pass, and looks."""

MOST_STEPS = 50_000


class Killed(BaseException):
    pass


class World:
    """`fault(step)` says what happens at each step: kill, stop, outage, takeover or nothing."""

    def __init__(self, story, seed, folder, fault=lambda step: None, damage_rate=0.0):
        self.story, self.folder, self.fault = story, folder, fault
        self.random, self.damage_rate = Random(seed), damage_rate
        self.cluster = Cluster(story.script, self.random)
        self.longest_pause_us = story.settings.window // self.random.choice([2, 4, 8])
        if story.is_backlog:
            self.cluster.wait(self.cluster.script[-1].at_us - self.cluster.now_us)
        self.steps, self.was_damaged, self.had_no_model = [], False, False

    def run(self, downtimes=(0, 0, 1, 7)):
        """Until the whole script is scored, and the last commit has its checkpoint. Between two
        lives it is down for one of these numbers of windows."""
        self.live()
        while not (self.is_settled() and self.last_checkpoint()):
            self.cluster.wait(self.random.choice(downtimes) * self.story.settings.window)
            if self.random.random() < self.damage_rate:
                self._damage()
            self.live()
        return self

    def live(self):
        """One process, to its end."""
        if self.was_damaged and not self.story.offered(self.cluster.now_us).model:
            self.had_no_model |= any(entry.desired[0] for entry in self.cluster.entries())
        process = Process(self)
        disk = patch.multiple(disk_files, _sync=process.sync, _remove=process.remove)
        with disk, suppress(Killed, Fenced):
            process.run()

    def is_settled(self):
        cluster = self.cluster
        if cluster.script or not (last := cluster.last_entry()):
            return False
        return not last.waiting and last.offsets == cluster.ends

    def last_checkpoint(self):
        return self.storage().load(self.cluster.last_entry().name)

    def storage(self):
        return checkpoints.Checkpoints(self.folder, self.story.load_model)

    def new_pipeline(self, background=None):
        settings, engine = self.story.settings, self.story.new_engine(background=background)
        return Pipeline(settings, settings.window, engine)

    def _damage(self):
        self.was_damaged = True
        files = sorted(self.folder.glob("*.checkpoint"))
        if not files or self.random.random() < 0.25:
            shutil.rmtree(self.folder, ignore_errors=True)
        else:
            data = files[-1].read_bytes()
            files[-1].write_bytes(data[: self.random.randrange(len(data) + 1)])


class Process:
    """One life of the service. It is also its stop signal."""

    def __init__(self, world):
        self._world, self._cluster = world, world.cluster
        self._is_dead = self._is_stopping = False
        self._threads = [_Thread(world.random.choice(paces)) for paces in THREAD_PACES]
        self._health = Health(world.story.settings.stall_timeout, self.now_us)

    def run(self):
        world, cluster, story = self._world, self._cluster, self._world.story
        metrics = Metrics((), (), self._health)
        read_ahead = world.random.choice([self.reading_ahead, None])
        processor = PartitionProcessor(story.settings, metrics, self.now_us, read_ahead)
        writer, background, looks = self._threads
        context = Context(
            story.settings,
            processor,
            Checkpointer(world.storage(), writer, metrics, self.now_us),
            partial(world.new_pipeline, background),
            metrics,
            self.now_us,
            stop=self,
            configuration=lambda: story.files(cluster.now_us),
            models=_Offers(story, cluster),
            refits=story.new_refits(story.settings, metrics, self.now_us),
            spawn=looks.submit,
        )
        Service(context, lambda: Connection(cluster, self)).run()

    def now_us(self):
        return self._cluster.now_us

    def reading_ahead(self):
        read = Reader(Source(self._cluster, self), self._world.story.settings)
        return nullcontext(ReadAhead(Worker(read, self._world.random)))

    def reach(self, step):
        if self._is_dead:  # so that no `finally` tidies up after a kill
            raise Killed
        self._world.steps.append(step)
        assert len(self._world.steps) < MOST_STEPS, "the service is getting nowhere"
        match self._world.fault(step):
            case "kill":
                self._is_dead = True
                raise Killed
            case "stop":
                self._is_stopping = True
            case "outage" if step in CLUSTER_STEPS:
                raise ClusterLost("The cluster is away.")
            case "takeover":  # this process stands still meanwhile, and then goes on unaware
                self._world.live()
        for thread in self._threads:
            while not thread.is_working and self._world.random.random() < thread.pace:
                if not thread.work():
                    break

    def sync(self, path):
        self.reach("syncing the folder" if path == self._world.folder else "syncing a partial file")

    def remove(self, path):
        self.reach("removing a file")
        _remove(path)

    def pause(self):
        self._cluster.wait(self._world.random.randrange(self._world.longest_pause_us))
        self._is_stopping |= self._health.ready and self._world.is_settled()

    def set(self):
        self._is_stopping = True

    def is_set(self):
        return self._is_stopping

    def wait(self, timeout):
        self.pause()
        return self._is_stopping


class _Offers(ModelSource):
    def __init__(self, story, cluster):
        self._story, self._cluster = story, cluster

    def desired(self, in_force):
        offered = self._story.offered(self._cluster.now_us)
        return DesiredModels(offered.model or in_force.model, offered.shadow)


class _Thread:
    """An executor whose tasks are done in order some steps later, by when the state has moved on,
    or when they are waited for."""

    def __init__(self, pace):
        self.pace, self.is_working, self._tasks = pace, False, deque()

    def submit(self, call, *args, **options):
        self._tasks.append((later := _Later(self), partial(call, *args, **options)))
        return later

    def work(self):
        if not self._tasks:
            return False
        later, call = self._tasks.popleft()
        was_working, self.is_working = self.is_working, True
        try:
            later.set_result(call())
        except (ClusterLost, Fenced) as error:
            later.set_exception(error)
        finally:
            self.is_working = was_working
        return True


class _Later(Future):
    def __init__(self, thread):
        super().__init__()
        self._thread = thread

    def result(self, timeout=None):
        while not self.done():
            if not self._thread.work():  # its thread was killed in the middle of it
                raise Killed
        return super().result()
