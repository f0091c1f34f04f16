"""The checkpoint protocol on pools in memory, in steps that a test may take in any order.

A checkpoint is an exact copy of each shard as it was when its walk began, so loading one is the same as a rollback.
`Shard` is what Redis does atomically. `World` has Kafka, the workers, the faults and the properties. Walkers and
loaders are generators that pause after each call. `without` names the guards that are taken out.
"""

from collections import defaultdict, namedtuple
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from zlib import crc32

from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.pool.state import Cancellation, Changes
from tests.support.pools import T0, dispatch, outcome, recall, update, withdrawal

LOGS = ("journal", "outcomes", "recalls")
ITEM_IDS = "abcdefgh"
PAGE_SIZE = 2

Head = namedtuple("Head", "cursors horizon arrival latest_until latest_expiry")
Seal = namedtuple("Seal", "id shard shards head checksum pages")
BEGINNING = Head(dict.fromkeys(LOGS, 0), 0, 0, 0, 0)


def shard_of(item_id, shards):
    return ord(item_id) % shards  # ids are letters: of two shards, 0 has b and d, and 1 has a and c


def checksum(pages):
    return crc32(repr(pages).encode())


@dataclass
class Walk:
    id: int
    head: Head
    number: int = 0
    place: tuple = ("tables", ())  # then "before", then "done"; and the last key that was passed
    before: dict = field(default_factory=dict)  # None stands for absent


class Shard(MemoryPool):
    def __init__(self, rules, without):
        super().__init__(rules)
        self.without = without
        self.cursors = None  # an empty shard has none
        self.outbox = []
        self.walk = None
        self.loading = None  # (token, page number)
        self.stamps = {}  # when each entry of a memory was last used, which decides what is forgotten first

    def memories(self):
        evicted = {name: self._evicted_by_memory[name] for name in ranking.REMEMBERED_IN.values()}
        return evicted | {"unmatched": self.unmatched, "groups": self.groups, "kept": self.kept}

    def entries(self):
        tables = {"items": self.items, "marks": self.marks} | self.memories()
        values = {(table, name): value for table in tables for name, value in tables[table].items()}
        return {key: (value, self.stamps.get(key, 0)) for key, value in values.items()}

    def head(self):
        return Head(dict(self.cursors), self._known.horizon, self._arrival, self._latest_until, self._latest_expiry)

    def contents(self):
        """All that a copy must share with it. This does not go through `entries`, so that it can check them."""
        orders = [list(order) for order in (*self._orders.values(), self._open)]
        memories = [list(memory.items()) for memory in self.memories().values()]
        return self.head(), dict(self.items), dict(self.marks), dict(self.evicted), orders, memories, +self.backlogs

    def write(self, change, *arguments):
        old = self.entries()
        changes = change(*arguments)
        self.outbox += [*changes.drops, *changes.cancellations]
        self._stamp(old)
        if not self.walk or "before-images" in self.without:
            return
        new = self.entries()
        for key in old.keys() | new.keys():
            if key[0] == "marks" and key not in new and "before-images of purged marks" in self.without:
                continue
            if key in old and key in new and old[key][0] == new[key][0] and "before-images of uses" in self.without:
                continue
            if old.get(key) != new.get(key):
                self.walk.before.setdefault(key, old.get(key))

    def _stamp(self, old):
        """Redis stores these. Here, an entry that has moved to the end of its memory gets a new one."""
        fresh = count(max(self.stamps.values(), default=0) + 1)
        for table, memory in self.memories().items():
            previous = 0
            for key in ((table, name) for name in memory):
                if key not in old or self.stamps[key] <= previous:
                    self.stamps[key] = next(fresh)
                previous = self.stamps[key]

    def next_page(self, walk_id, number):
        """None if it is not where the walker thinks."""
        walk = self.walk
        if not walk or walk.id != walk_id or (walk.number != number and "walk's page number" not in self.without):
            return None
        phase, last = walk.place
        source = {"tables": self.entries(), "before": walk.before, "done": {}}[phase]
        keys = sorted(key for key in source if key > last)[:PAGE_SIZE]
        walk.place = (phase, keys[-1]) if keys else ("before" if phase == "tables" else "done", ())
        walk.number += 1
        return [(key, source[key]) for key in keys if source[key] and (phase == "before" or key not in walk.before)]

    def put(self, entries):
        """An entry comes twice if it was written after the scan had passed it. Nothing is judged or evicted here."""
        for (table, name), (value, stamp) in entries:
            if table == "items":
                self._remove(name)
                self.items[name] = value
                self._orders[value.order].add((ranking.key(value), name))
            elif table == "marks":
                self._set_marks(Changes(marks={name: value}))
            else:
                memory = self.memories()[table]
                memory[name], self.stamps[table, name] = value, stamp
                for _, other in sorted((self.stamps[table, other], other) for other in memory):
                    memory.move_to_end(other)
                if table.startswith("evicted"):
                    self.evicted[name] = value

    def open_at(self, head):
        self.cursors = dict(head.cursors)
        self._known.horizon = 0 if "horizon" in self.without else head.horizon
        self._arrival, self._latest_until, self._latest_expiry = head[2:]


class World:
    def __init__(self, rules, shards=1, without=()):
        self.rules, self.shards, self.without = rules, shards, frozenset(without)
        self.now = T0
        self.ids = count(1)
        self.logs = {name: [] for name in LOGS}
        self.drops, self.seals = [], []  # what is published; the seals are kept apart from the journal's dispatches
        self.walked = []  # the seal that each finished walk would get
        self.topic, self.in_flight, self.lost = {}, {}, set()  # pages, by (id, shard, number)
        self.redis = defaultdict(self._empty)  # by (shard, shards): another layout has other keys
        self.saved = defaultdict(list)
        self.walkers, self.loaders = defaultdict(list), defaultdict(list)
        self.originals = {}  # each shard as it was when a walk began
        self.violations = set()
        self.loads = []  # of each finished load, how many shards its checkpoint had; 0 for history
        for index in range(shards):
            self.shard(index).open_at(BEGINNING)

    def _empty(self):
        return Shard(self.rules, self.without)

    def shard(self, index=0):
        return self.redis[index, self.shards]

    # Producers and reviewers

    def _append(self, log, record):
        record.offset = len(self.logs[log])
        self.logs[log].append(record)

    def recall(self, item_id, risk=1, at=None, **labels):
        """With an earlier `at`, it is late, or a producer's retry."""
        record = recall(item_id, risk, at or self.now, **labels)
        record.written_at = self.now
        self._append("recalls", record)

    def update(self, item_id, **labels):
        self._append("recalls", update(item_id, self.now, **labels))

    def withdraw(self, item_id, action="withdraw"):
        self._append("recalls", withdrawal(item_id, self.now, action=action, written_at=self.now))

    def review(self, item_id):
        self._append("outcomes", outcome(item_id, self.now))

    def wait(self, ms):
        self.now += ms

    # Workers. They leave a shard alone while it has no cursors.

    def read(self, index=0, logs=LOGS, limit=1000):
        shard = self.shard(index)
        for log in logs if shard.cursors else ():
            batch = self.logs[log][shard.cursors[log] :][:limit]
            shard.cursors[log] += len(batch)
            apply = {"journal": shard.settle, "outcomes": shard.record, "recalls": shard.admit}[log]
            shard.write(apply, [record for record in batch if shard_of(record.item_id, self.shards) == index], self.now)

    def dispatch(self, index=0):
        """It only commits: `read` settles, so that anything can come between the two."""
        shard, journal = self.shard(index), self.logs["journal"]
        is_current = shard.cursors and shard.cursors["journal"] == len(journal)
        for item in shard.top(1, self.now) if is_current else ():
            if any(sent.item_id == item.item_id and min(item.recalled_at, self.now) < sent.until for sent in journal):
                self.violations.add("sent twice")
            self._append("journal", dispatch(item, self.now, self.rules.dedup_ttl_ms))

    def sweep(self, index=0):
        shard = self.shard(index)
        if shard.cursors:
            shard.write(shard.time_out, self.now)
            shard.write(shard.sweep, self.now)

    def publish(self, index=0, limit=1000):
        outbox = self.shard(index).outbox
        for entry in outbox[:limit]:
            (self.seals if isinstance(entry, Seal) else self.drops).append(entry)
        del outbox[:limit]

    # Taking a checkpoint

    def begin(self):
        """Each shard's walk begins at its own first step. Earlier walkers live on, like owners that were frozen."""
        walk_id = next(self.ids)
        for index in range(self.shards):
            self.walkers[index].append(self._walker(walk_id, index, self.shards))

    def walk(self, index=0, steps=1):
        _advance(self.walkers[index], steps)

    def _walker(self, walk_id, index, shards):
        shard = self.redis[index, shards]
        if not shard.cursors:
            return
        shard.walk = Walk(walk_id, shard.head())
        self.originals[walk_id, index] = shard.contents()
        head, place, pages = shard.walk.head, shard.walk.place, []
        while place[0] != "done":
            yield
            shard = self.redis[index, shards]
            if shard.walk and shard.walk.id == walk_id and "place in the shard" in self.without:
                shard.walk.number, shard.walk.place = len(pages), place
            if (page := shard.next_page(walk_id, len(pages))) is None:
                return
            self.in_flight[walk_id, index, len(pages)] = page
            pages.append(page)
            place = shard.walk.place

        seal = Seal(walk_id, index, shards, head, checksum(pages), len(pages))
        self.walked.append(seal)
        yield
        keys = {(walk_id, index, number) for number in range(len(pages)) if "confirmation" not in self.without}
        while keys & self.in_flight.keys():
            yield
        shard = self.redis[index, shards]
        has_walk = shard.walk and (shard.walk.id, shard.walk.place[0]) == (walk_id, "done")
        if not keys & self.lost and (has_walk or "seal needs the walk" in self.without):
            shard.outbox.insert(0 if "seal behind drops" in self.without else len(shard.outbox), seal)
            shard.walk = None

    def confirm_pages(self):
        self.topic |= self.in_flight
        self.in_flight.clear()

    # Loading one

    def restore(self, index=0):
        """Even over a shard in use: the loader may have found it empty long ago."""
        self.loaders[index].append(self._loader(next(self.ids), index, self.shards))

    def load(self, index=0, steps=1):
        _advance(self.loaders[index], steps)

    def _loader(self, token, index, shards):
        seals, pages = self._latest_checkpoint(index, shards)
        head = self._combined([seal.head for seal in seals]) if seals else BEGINNING
        shard = self.redis[index, shards] = self._empty()
        shard.loading = (token, 0)
        if "loading flag" in self.without:
            shard.open_at(head)
        for number, page in enumerate([*pages, []]):  # the last call has no page, and is checked like the others
            yield
            shard = self.redis[index, shards]
            its_token, its_number = shard.loading or (None, None)
            if its_token is None or (its_token != token and "load's token" not in self.without):
                return
            if its_number != number and "load's page number" not in self.without:
                return
            shard.put(page)
            shard.loading = (its_token, number + 1)
        shard.loading = None
        shard.open_at(head)
        self.loads.append(seals[0].shards if seals else 0)
        if seals and seals[0].shards == shards and shard.contents() != self.originals[seals[0].id, index]:
            self.violations.add("not a copy")

    def _latest_checkpoint(self, index, shards):
        """Gives the seals and the pages that this shard needs."""
        published = self.walked if "only sealed" in self.without else self.seals
        for latest in reversed(published):
            by_shard = {seal.shard: seal for seal in published if seal.id == latest.id}
            if len(by_shard) < latest.shards and "every shard's seal" not in self.without:
                continue
            is_resharding = latest.shards != shards
            seals = [seal for seal in by_shard.values() if is_resharding or seal.shard == index]
            found = [[self.topic.get((seal.id, seal.shard, n), []) for n in range(seal.pages)] for seal in seals]
            if [*map(checksum, found)] != [seal.checksum for seal in seals] and "checksum" not in self.without:
                continue
            pages = [page for of_shard in found for page in of_shard]
            if is_resharding:  # groups are forgotten: each old shard has its own entry under the same name
                mine = {item_id for item_id in ITEM_IDS if shard_of(item_id, shards) == index}
                pages = [[(key, entry) for key, entry in page if key[1] in mine] for page in pages]
            elif "own cursors" in self.without:
                seals = [seal._replace(head=seal.head._replace(cursors=latest.head.cursors)) for seal in seals]
            return seals, pages
        return [], []

    def _combined(self, heads):
        lowest = max if "lowest cursors" in self.without else min
        latest = min if "latest horizon" in self.without else max
        cursors = {log: lowest(head.cursors[log] for head in heads) for log in LOGS}
        _, horizons, *counters = zip(*heads, strict=True)
        return Head(cursors, latest(horizons), *map(max, counters))

    # Faults. To kill a walker or a loader, take it off its list.

    def save(self, index=0):
        self.saved[index, self.shards].append(self._copy(self.shard(index)))

    def roll_back(self, index=0, to=-1):
        if saved := self.saved[index, self.shards]:
            self.redis[index, self.shards] = self._copy(saved[to % len(saved)])

    def _copy(self, shard):
        never_altered = [self.rules, *(value for value, _ in shard.entries().values())]
        return deepcopy(shard, {id(value): value for value in never_altered})

    def flush(self, index=0):
        self.redis[index, self.shards] = self._empty()

    def reshard(self, shards):
        self.shards = shards

    def lose_reply(self, index=0):
        """The shard gives a page that never reaches the walker, which asks again."""
        if walk := self.shard(index).walk:
            self.shard(index).next_page(walk.id, walk.number)

    def lose_pages(self):
        self.lost |= self.in_flight.keys()
        self.in_flight.clear()

    def damage_page(self, which=0, expired=False):
        if keys := [key for key, page in self.topic.items() if page]:
            key = keys[which % len(keys)]
            page = self.topic.pop(key)
            if not expired:
                self.topic[key] = page[1:]

    # The end

    def heal(self):
        """Brings every shard up to date, and gives its items."""
        self.loaders.clear()
        for index in range(self.shards):
            if not self.shard(index).cursors:
                self.restore(index)
                self.load(index, 1000)
            self.read(index)
            self.publish(index)
        return {name: item for index in range(self.shards) for name, item in self.shard(index).items.items()}

    def verdict(self):
        """Heals, sends all that may be sent, and gives the kinds of violation in the whole run."""
        held = self.heal()
        records = [record for record in self.logs["recalls"] if record.action != "update"]
        last_word = {record.item_id: record for record in records}
        if any(last_word[item_id].withdraw for item_id in held):
            self.violations.add("withdrawn but held")
        # For each recall, not each id: an old drop must not excuse the loss of a later recall.
        accounts = [
            (one.item_id, one.recalled_at) for one in (*held.values(), *self.drops) if not isinstance(one, Cancellation)
        ]
        accounts += [(sent.item_id, sent.until - 1) for sent in self.logs["journal"]]
        for record in records:
            if not record.withdraw and not any(record.item_id == i and record.recalled_at <= t for i, t in accounts):
                self.violations.add("vanished")
        for index in (shard_of(item_id, self.shards) for item_id in held):
            self.read(index, ["journal"])
            self.dispatch(index)
        return self.violations


def _advance(processes, steps):
    for process in list(processes):
        for _ in range(steps):
            if next(process, "ended") == "ended":
                processes.remove(process)
                break
