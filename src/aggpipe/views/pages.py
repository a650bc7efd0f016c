"""For each group, a B-tree of the arguments that min, max, push or a reduce function were given.

Entries lie in the order of their documents. Each link to a page carries the accumulators' states
over all that is below it, so a change recomputes one path, however large the group. The trees of
many groups are worked on together, a level at a time, to save round trips and calls.
"""

from __future__ import annotations

import math
import secrets
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Final, NamedTuple, TypeAlias

from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context
from aggpipe.store.indexing.keys import encoder
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import BINARY, Key
from aggpipe.values.types import MISSING, Document, Value
from aggpipe.views.definition import Definition
from aggpipe.views.folds import Fold, State, state_in, summary_of
from aggpipe.views.state import PAGE, Outdated, Write, unpacked

MAX_ITEMS = 128
_MAX_PAGE_BYTES: Final = 256 << 10
# What an entry sorts by, the position of its document, and its number within that.
_PLACE: Final[Sequence[str]] = ("s", "p", "n")

Read: TypeAlias = Callable[[list[bytes]], dict[bytes, bytes]]


def uncounted() -> Outdated:
    return Outdated("a document gave other values when it was taken back than when it was counted")


class Page:
    """A leaf's items are entries, as BSON. Any other page's are links."""

    def __init__(self, items: list[Any], is_leaf: bool = True) -> None:
        self.items, self.is_leaf = items, is_leaf

    @classmethod
    def of(cls, stored: Document) -> Page:
        return cls(stored["entries"]) if "entries" in stored else cls(stored["links"], False)

    def stored(self) -> Document:
        return {"entries" if self.is_leaf else "links": self.items}

    @lazy
    def documents(self) -> list[Document]:
        """Its items, each of which has the fields of a place."""
        return unpacked(b"".join(self.items)) if self.is_leaf else self.items


class _Edit(NamedTuple):
    place: Key
    entry: bytes
    times: int


@dataclass
class _Visit:
    """A page that is about to change."""

    key: Value  # of its group
    page: Page
    edits: list[_Edit]
    id: bytes | None = None  # a root has none: it is stored with its group
    children: dict[int, _Visit] = field(default_factory=dict)  # by the slot of their link
    links: list[Document] = field(default_factory=list)  # to the pages that it has become


class Forest:
    """Reads each page once, and collects the writes that its edits call for."""

    def __init__(self, definition: Definition, read: Read, ctx: Context) -> None:
        self._definition, self._read = definition, read
        self._folds = [Fold(name, aggregate, ctx) for name, aggregate in definition.kept.items()]
        order, fields = definition.scope.order, definition.sort_fields
        self._sort_keys = [encoder(order, -1 if field.descending else 1) for field in fields]
        self._pages: dict[bytes, Page] = {}
        self.writes: list[Write] = []

    def _place(self, item: Document) -> Key:
        place = BINARY.key(item["p"]), item["n"]
        if not self._sort_keys:
            return place
        keys = (key_of(item["s"].get(str(n), MISSING)) for n, key_of in enumerate(self._sort_keys))
        return *keys, *place

    def _load(self, links: Iterable[Document]) -> None:
        if wanted := [link["page"] for link in links if link["page"] not in self._pages]:
            if len(found := self._read(wanted)) < len(wanted):
                raise Outdated("a part of its state is missing")
            self._pages |= {id: Page.of(*unpacked(data)) for id, data in found.items()}

    def edited(self, trees: Iterable[tuple[Value, Page, Mapping[bytes, int]]]) -> list[Page]:
        """Each tree's new root, from its group's key, its root, and entries to add or remove."""
        roots = [_Visit(key, root, self._edits(entries)) for key, root, entries in trees]
        levels = [roots]
        while children := self._descend(levels[-1]):
            levels.append(children)
        for level in reversed(levels):
            for visit in level:
                visit.page = self._changed(visit)
            if level is not roots:
                self._save(level)
        while crowded := [root for root in roots if len(self._pieces(root.page)) > 1]:
            self._save(crowded)
            for root in crowded:
                root.page = Page(root.links, is_leaf=False)
        return [root.page for root in roots]

    def _edits(self, entries: Mapping[bytes, int]) -> list[_Edit]:
        changed = [entry for entry, times in entries.items() if times]
        places = map(self._place, unpacked(b"".join(changed)))
        return [_Edit(place, entry, entries[entry]) for place, entry in zip(places, changed)]

    def _descend(self, level: list[_Visit]) -> list[_Visit]:
        routes: list[tuple[_Visit, int, list[_Edit]]] = []
        for visit in level:
            if visit.edits and not visit.page.is_leaf:
                links, by_slot = visit.page.items, defaultdict(list)
                for edit in visit.edits:
                    slot = bisect_right(links, edit.place, 1, key=self._place) - 1
                    by_slot[slot].append(edit)
                routes += [(visit, slot, edits) for slot, edits in by_slot.items()]
        self._load(visit.page.items[slot] for visit, slot, _ in routes)
        for visit, slot, edits in routes:
            id = visit.page.items[slot]["page"]
            visit.children[slot] = _Visit(visit.key, self._pages[id], edits, id)
        return [visit.children[slot] for visit, slot, _ in routes]

    def _changed(self, visit: _Visit) -> Page:
        page, children = visit.page, visit.children
        if not visit.edits:
            return page
        if not page.is_leaf:
            runs = (children[n].links if n in children else [i] for n, i in enumerate(page.items))
            links = list(chain.from_iterable(runs))
            return Page(links, is_leaf=not links)
        return Page(list(self._merged(page, visit.edits)))

    def _merged(self, leaf: Page, edits: list[_Edit]) -> Iterator[bytes]:
        end = 0
        for place, same in groupby(sorted(edits, key=itemgetter(0, 2)), itemgetter(0)):
            start = bisect_left(leaf.documents, place, end, key=self._place)
            yield from leaf.items[end:start]
            end = bisect_right(leaf.documents, place, start, key=self._place)
            there = leaf.items[start:end]  # more than one only if two shards hold the same `_id`
            for entry, times in map(itemgetter(1, 2), same):
                if len(there) < -times:
                    raise uncounted()
                for _ in range(-times):
                    there.remove(entry if entry in there else there[0])
                there += [entry] * times
            yield from there
        yield from leaf.items[end:]

    def _pieces(self, page: Page) -> list[Page]:
        """It as pages that are not too large, which are none if it is empty."""
        items = page.items
        sizes = list(map(len, items)) if page.is_leaf else [0] * len(items)
        if len(items) <= MAX_ITEMS and sum(sizes) <= _MAX_PAGE_BYTES:
            return [page] if items else []
        most = math.ceil(len(items) / math.ceil(len(items) / MAX_ITEMS))
        documents, starts, nbytes = page.documents, [0], sizes[0]
        for n in range(1, len(items)):
            is_full = n - starts[-1] >= most or nbytes + sizes[n] > _MAX_PAGE_BYTES
            if is_full and self._place(documents[n - 1]) != self._place(documents[n]):
                starts.append(n)
                nbytes = 0
            nbytes += sizes[n]
        pieces = []
        for start, end in zip(starts, [*starts[1:], len(items)]):
            pieces.append(piece := Page(items[start:end], page.is_leaf))
            piece.documents = documents[start:end]
        return pieces

    def _save(self, visits: list[_Visit]) -> None:
        """Stores their pages, split as need be, and gives each visit its links."""
        pieces = [(visit, piece) for visit in visits for piece in self._pieces(visit.page)]
        keys, pages = [visit.key for visit, _ in pieces], [piece for _, piece in pieces]
        summaries = zip(*(self._summaries(n, keys, pages) for n in range(len(self._folds))))
        for visit in visits:
            visit.links = []
        for (visit, page), summary in zip(pieces, summaries):
            reused = None if visit.links else visit.id
            self._pages[id := reused or PAGE + secrets.token_bytes(16)] = page
            place = {name: page.documents[0][name] for name in _PLACE if name in page.documents[0]}
            visit.links.append({**place, "page": id, "summaries": list(summary)})
            data = to_bson(page.stored())
            self.writes.append(Write("state", "replace" if reused else "insert", id, data))
        self.writes += [Write("state", "delete", v.id) for v in visits if v.id and not v.links]

    def _summaries(self, number: int, keys: list[Value], pages: list[Page]) -> list[bytes | None]:
        summaries: list[bytes | None] = [None] * len(pages)
        if (fold := self._folds[number]).has_summaries:
            rows = [
                row
                for row, page in enumerate(pages)
                if page.is_leaf or all(i["summaries"][number] is not None for i in page.items)
            ]
            keys = [keys[row] for row in rows]
            states = self._states(number, keys, [pages[row] for row in rows])
            for row, state in zip(rows, fold.condense(keys, states)):
                summaries[row] = summary_of(state)
        return summaries

    def _states(self, number: int, keys: list[Value], pages: Sequence[Page]) -> list[State]:
        """One accumulator's states under each page, end to end. It reads what has no summary."""
        leaves = [(key, page) for key, page in zip(keys, pages) if page.is_leaf]
        name = str(number)
        runs = [[entry.get(name, MISSING) for entry in page.documents] for _, page in leaves]
        absorbed = iter(self._folds[number].absorb([key for key, _ in leaves], runs))
        unknown = [
            (key, link)
            for key, page in zip(keys, pages)
            for link in (() if page.is_leaf else page.items)
            if link["summaries"][number] is None
        ]
        self._load(link for _, link in unknown)
        below: Iterator[State] = iter(())
        if unknown:
            children = [self._pages[link["page"]] for _, link in unknown]
            below = iter(self._states(number, [key for key, _ in unknown], children))

        def joined(links: list[Document]) -> State:
            summaries = [link["summaries"][number] for link in links]
            if None not in summaries:
                return state_in(b"".join(summaries))
            return [*chain(*(next(below) if s is None else state_in(s) for s in summaries))]

        return [next(absorbed) if page.is_leaf else joined(page.items) for page in pages]

    def results(self, keys: list[Value], roots: Sequence[Page]) -> dict[str, list[Value]]:
        """Each accumulator's result for each tree."""
        return {
            name: fold.finish(keys, self._states(number, keys, roots))
            for number, (name, fold) in enumerate(zip(self._definition.kept, self._folds))
        }
