"""A cluster in memory. Records arrive on a script, and every call is a chance for a fault."""

from bisect import bisect_left
from collections import defaultdict, deque
from operator import attrgetter
from typing import NamedTuple

from eddywatch.consumers.kafka.batch import Batch, Record
from eddywatch.consumers.kafka.interface import Fenced, Topic, topic_of
from eddywatch.consumers.service.journal import read_entries
from eddywatch.consumers.service.recovery.outbox import unsent_in

JOURNAL = "eddywatch.journal"


class Arrival(NamedTuple):
    at_us: int
    partition: str
    value: bytes | None


class Cluster:
    """A topic or partition comes into being with its first record, except for transactions:0."""

    def __init__(self, script, random):
        self.random, self.epoch = random, 0
        self.script = deque(sorted(script, key=attrgetter("at_us")))
        self.now_us = self.script[0].at_us
        self.records, self.ends = defaultdict(list), {"transactions:0": 0}
        self.output, self.topic_ids = defaultdict(list), {}
        self.group_offsets, self.max_message_bytes = {}, {}

    def wait(self, duration_us):
        self.now_us += duration_us
        while self.script and self.script[0].at_us <= self.now_us:
            at_us, partition, value = self.script.popleft()
            topic, number = partition.split(":")
            self.ends = {f"{topic}:{n}": 0 for n in range(int(number) + 1)} | self.ends
            self.records[partition].append(Record(self.ends[partition], at_us // 1000, value))
            self.ends[partition] += self.random.choice([1, 1, 1, 2, 9])  # markers, aborted records

    def between(self, partition, start, end):
        records, offset = self.records[partition], attrgetter("offset")
        return records[
            bisect_left(records, start, key=offset) : bisect_left(records, end, key=offset)
        ]

    def entries(self, start=0):
        return [entry for _, entry in read_entries(enumerate(self.output[JOURNAL][start:]))]

    def last_entry(self):
        """None while some of its output is unsent."""
        for count in range(1, len(journal := self.output[JOURNAL]) + 1):
            if entries := self.entries(-count):
                return None if unsent_in(journal[-1]) else entries[0]
        return None


class Source:
    def __init__(self, cluster, process):
        self._cluster, self._process, self._positions = cluster, process, {}

    def seek(self, offsets):
        self._positions = dict(offsets)

    def poll(self, paused):
        """Some partitions, in any order, each by any amount."""
        self._process.reach("polling")
        self._process.pause()
        cluster, random, polled = self._cluster, self._cluster.random, {}
        for name in random.sample(sorted(self._positions), len(self._positions)):
            if name not in paused and random.random() < 0.7:
                start = self._positions[name]
                end = min(start + int(2 ** random.uniform(0, 12)), cluster.ends[name])
                polled[name], self._positions[name] = cluster.between(name, start, end), end
        return [Batch.of(name, records) for name, records in polled.items() if records]

    def positions(self):
        return dict(self._positions)


class Worker:
    """Runs any number of polls ahead of the answers that are taken, or is slow with the next."""

    def __init__(self, read, random):
        self._read, self._random, self._requests, self._answers = read, random, deque(), deque()

    def ask(self, added, paused):
        self._requests.append((added, paused))

    def answer(self, wait):
        for _ in range(min(self._random.choice([0, 1, 1, 1, 1, 4]) * wait, len(self._requests))):
            self._answers.append(self._read(*self._requests.popleft()))
        return self._answers.popleft() if self._answers else None


class Connection(Source):
    """A `Client`."""

    withheld_topic = "alerts.withheld"

    def __init__(self, cluster, process):
        super().__init__(cluster, process)
        process.reach("connecting")
        self._epoch, self.max_message_bytes = None, cluster.max_message_bytes

    def take_over(self):
        self._process.reach("taking over")
        self._epoch = self._cluster.epoch = self._cluster.epoch + 1

    def topic(self, name):
        partitions = sum(topic_of(each) == name for each in self._cluster.ends)
        return Topic(self._cluster.topic_ids.get(name, "first"), partitions) if partitions else None

    def offsets_at(self, partitions, when):
        return {name: self._cluster.ends[name] * (when == "latest") for name in partitions}

    def ends(self, partitions):
        return self.offsets_at(partitions, "latest")

    def journal(self, start):
        self._process.reach("reading the journal")
        return list(enumerate(self._cluster.output[JOURNAL]))[start:]

    def has_group_offsets(self, topic):
        return topic in map(topic_of, self._cluster.group_offsets)

    def commit(self, messages, offsets):
        self._process.reach("before a commit")
        if self._epoch != self._cluster.epoch:
            raise Fenced
        first = len(self._cluster.output[JOURNAL])
        for topic, _, value in messages:
            self._cluster.output[topic].append(value)
        self._cluster.group_offsets |= offsets
        self._process.reach("after a commit")
        return first if messages else -1

    def close(self):
        pass
