"""Chooses one type for a column, from the spellings of all its cells."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Final, NamedTuple, NoReturn

from bson import Decimal128

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.sources.files.csv import column_types, dates, numbers, plain
from aggpipe.sources.files.csv.cells import Cells
from aggpipe.sources.files.csv.column_types import NULLS, TEXT, UNREADABLE, ColumnType
from aggpipe.sources.files.csv.date_names import may_name_date, names_date
from aggpipe.sources.files.csv.json_cells import are_plain, read_json
from aggpipe.values.types import LONG_MAX, LONG_MIN, brief

_SPELLINGS: Final = {
    **numbers.SPELLINGS,
    **dates.SPELLINGS,
    "boolean": "(?i:true|false)",
    "id": r"""ObjectId\(["']?[0-9a-fA-F]{24}["']?\)""",
    "json": r"[\[{].*",
    "null": "|".join(map(re.escape, NULLS)),
    "error": r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|ERROR!|SPILL!|##+)",
}
_OTHER_TYPES: Final = {
    "boolean": column_types.BOOLEAN,
    "id": column_types.OBJECT_ID,
    "json": column_types.JSON,
}
_FAMILIES: Final = {
    **dict.fromkeys(numbers.SPELLINGS, "numbers"),
    **dict.fromkeys(dates.SPELLINGS, "dates"),
    **{name: name for name in _OTHER_TYPES},
}
_UNIT: Final = re.compile(rf"(?m)[{numbers.CURRENCIES}]|(?<=[\d\s])(?:{numbers.UNITS})$")
# Days since 1900, as spreadsheets count.
_SERIAL_DATE: Final = re.compile(r"(?m)^[1-5]\d{4}(?:[.,]\d+)?$")
# From 1982 to 2064, among what stands for no date, and for the end of 9999.
_RECENT_DATES: Final = re.compile(r"(?:(?:[3-5]\d{4}(?:[.,]\d++)?|0|2958465|[^\d\n]++)\n)*+")


@cache
def _passing(spellings: tuple[str, ...]) -> re.Pattern[str]:
    """Matches cells, one to a line, for as long as each has one of the spellings."""
    quick = [pattern for name, pattern in plain.SPELLINGS.items() if name in spellings]
    patterns = [*quick, *map(_SPELLINGS.__getitem__, spellings)]
    return re.compile("(?:{})*+".format("|".join(f"(?:(?:{each})\n)++" for each in patterns)))


def spelling_of(cell: str) -> str | None:
    """None for a cell that is only text."""
    if not re.search(r"\d|^[-+'#\\\[{NnIiTtFf]", cell):  # saves compiling every pattern
        return None
    return next((name for name, each in _SPELLINGS.items() if re.fullmatch(each, cell)), None)


def is_number(cell: str) -> bool:
    return spelling_of(cell) in numbers.SPELLINGS


def _families_around(cell: str, cells: list[str]) -> set[str]:
    """Those of the first other cells, if the cell is an exception among them."""
    others = [each for each in cells[:100] if each and each != cell and each not in NULLS]
    is_rare = len(others) > 1 and cells.count(cell) <= len(cells) / 3
    return {_FAMILIES.get(spelling_of(each) or "", "text") for each in others if is_rare}


class _Example(NamedTuple):
    place: str
    cell: str


class Evidence:
    """What the cells of one column have been so far."""

    def __init__(self, name: str) -> None:
        self.name, self.is_text = name, False
        self.seen: dict[str, _Example] = {}  # the first of each spelling
        self._units: set[str] = set()
        self._stray: _Example | None = None  # what made text of a column that is nearly all values
        self._is_plain_json = True
        self._names_date = names_date(name)
        self._seeks_serial = self._names_date or may_name_date(name)  # until the cells settle it
        self._serial: _Example | None = None

    def familiar(self) -> Collection[str] | None:
        """The spellings of which further cells would change nothing, or None for any."""
        if self.is_text:
            return None
        return () if self._seeks_serial else self.seen

    def _families(self) -> set[str]:
        return {_FAMILIES[spelling] for spelling in self.seen if spelling in _FAMILIES}

    def add(self, cells: Cells, place_of: Callable[[int], str]) -> None:
        """`place_of` names a row, given its number among these."""
        text, position, earlier = cells.lines, 0, self._families()

        def example_at(position: int) -> _Example:
            row = int((~cells.is_empty).nonzero()[0][text.count("\n", 0, position)])
            return _Example(place_of(row), cells.items[row])

        if self._seeks_serial and not (self._names_date or _RECENT_DATES.fullmatch(text)):
            self._seeks_serial, self._serial = False, None
        if self._seeks_serial and not self._serial and (found := _SERIAL_DATE.search(text)):
            self._serial = example_at(found.start())
        while not self.is_text:
            passed = _passing(tuple(sorted(self.seen))).match(text, position)
            if (position := passed.end() if passed else position) == len(text):
                self.is_text = not self._are_sound(cells)
                break
            example = example_at(position)
            spelling = spelling_of(text[position : text.index("\n", position)])
            if spelling:
                self.seen[spelling] = example
            if not spelling or len(self._families()) > 1:
                self.is_text = True
                usual = earlier or _families_around(example.cell, cells.items)
                is_code = example.cell.isdigit() and usual == {"numbers"}  # such as 0150
                self._stray = example if usual in ({"numbers"}, {"dates"}) and not is_code else None
        self._seeks_serial &= self._families() <= {"numbers"}

    def _are_sound(self, cells: Cells) -> bool:
        """Checks what a pattern cannot."""
        text = cells.lines
        if "unit" in self.seen or "$" in text or not text.isascii():
            self._units.update(_UNIT.findall(text) if self.seen.keys() & numbers.SPELLINGS else ())
        try:
            if "json" in self.seen and not are_plain(cells):
                self._is_plain_json = False
                read_json(list(set(cells.filled).difference(NULLS)))
        except UNREADABLE:
            return False
        longest = map(int, re.findall(r"(?m)^-?\d{19}$", text) if "long" in self.seen else ())
        return len(self._units) < 2 and all(LONG_MIN <= number <= LONG_MAX for number in longest)

    def marks(self) -> set[str]:
        """The decimal marks that its cells show."""
        shown = () if self.is_text else self.seen.keys() & numbers.MARKS.keys() - {"points"}
        return {numbers.MARKS[spelling] for spelling in shown}

    def _refuse(self, shown: str | _Example, problem: str, *types: str) -> NoReturn:
        """`shown` is a cell, or a spelling for its first."""
        place, cell = self.seen[shown] if isinstance(shown, str) else shown
        choices = " or ".join(repr(f"{self.name}.{each}") for each in types)
        raise AggregationError(
            FAILED_TO_PARSE,
            f"{place}: {brief(cell)} in the column {brief(self.name)} {problem}. "
            f"Give the column a type, in the header or with column_types= such as {choices}",
        )

    def column_type(self, separator: str, file_mark: Callable[[], str | None]) -> ColumnType:
        """`file_mark` gives the decimal mark that the file's other columns show, if any."""
        families = self._families()
        if self._stray:
            place, cell = self._stray
            made = f"{brief(cell)} makes all of the column {brief(self.name)} text"
            warnings.warn(f"{place}: {made}", stacklevel=1)
        if self.is_text or not families or self.seen.keys() <= {"not finite", "null", "error"}:
            return TEXT
        if "error" in self.seen:
            self._refuse("error", "is a spreadsheet's error; mend it if you can", "string()")
        if families == {"numbers"}:
            return self._number_type(separator, file_mark)
        if self.seen.keys() == {"json"} and self._is_plain_json:
            return column_types.PLAIN_JSON
        return self._date_type() if families == {"dates"} else _OTHER_TYPES[families.pop()]

    def _number_type(self, separator: str, file_mark: Callable[[], str | None]) -> ColumnType:
        seen, marks = self.seen.keys(), self.marks()
        if "unit" in seen:
            self._refuse("unit", "has a unit beside its number", "double()", "string()")
        if "points" in seen:
            if not (marks == {","} or (not marks and (separator == ";" or file_mark() == ","))):
                return TEXT
            marks = {","}
        if "spaces" in seen and not (marks or (separator == ";" and file_mark())):
            return TEXT
        if len(marks) > 1:
            spelling = min(seen & {"comma", "points"})
            self._refuse(spelling, "has a decimal comma, but others have a point", "string()")
        if self._serial:
            problem = "may be a spreadsheet's number for a date; if so, format it as one there"
            self._refuse(self._serial, problem, "double()")
        mark = marks.pop() if marks else self._likely_mark(separator, file_mark)
        fractions = numbers.FRACTIONS | {
            "point or thousands" if mark == "." else "comma or thousands"
        }
        kind = int if fractions.isdisjoint(seen) else Decimal128 if "long" in seen else float
        is_plain = kind is not Decimal128 and "null" not in seen
        in_bulk = partial(numbers.plain_numbers, kind, mark) if is_plain else None
        return ColumnType("a number", partial(numbers.read_numbers, kind, mark), in_bulk=in_bulk)

    def _likely_mark(self, separator: str, file_mark: Callable[[], str | None]) -> str:
        """For a column such as 1.250 that does not show its own. Only a custom decides."""
        doubtful = sorted(self.seen.keys() & {"point or thousands", "comma or thousands"})
        if not doubtful:
            return "."
        if mark := file_mark():
            return mark
        if separator == "," or (separator != ";" and doubtful == ["point or thousands"]):
            return "."
        if separator != ";" or doubtful != ["comma or thousands"]:
            problem = "could have a decimal mark or one for thousands"
            self._refuse(doubtful[-1], problem, "double(.)", "double(,)")
        return ","

    def _date_type(self) -> ColumnType:
        seen = self.seen.keys()
        orders = seen & {"day first", "month first"}
        if "short year" in seen:
            self._refuse("short year", "is a date with no century", *self._layouts("short year"))
        if len(orders) > 1:
            problem = f"has its month first, but {brief(self.seen['day first'].cell)} its day"
            self._refuse("month first", problem, "string()")
        if "either first" in seen and not orders:
            problem = "is an ambiguous date: the day or the month could be first"
            self._refuse("either first", problem, *self._layouts("either first"))
        read = partial(dates.read_dates, "day first" in orders)
        return ColumnType("a date", read, in_bulk=None if "null" in seen else dates.plain_dates)

    def _layouts(self, spelling: str) -> list[str]:
        """The types that would read the first cell of a spelling, day first and month first."""
        cell = self.seen[spelling].cell
        hour = "h" if re.search("(?i)[ap]m$", cell) else "H"
        year = "yy" if spelling == "short year" else "yyyy"

        def layout(*order: str) -> str:
            parts = iter([*order, year, hour, "mm", "ss"])
            text = re.sub(r"\d+|[A-Za-z]{3,}", lambda _: next(parts, "0"), cell)
            return "date_ms({})".format(re.sub("(?i)[ap]m$", "tt", text))

        if re.search("[A-Za-z]{3}", cell):
            return [layout("d", "MMM")]
        return [layout("d", "M"), layout("M", "d")]
