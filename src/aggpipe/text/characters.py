"""Which characters part words, and which are the same but for case or diacritics.

The server uses Unicode 8.0, whatever Python's version is. Python's `unicodedata` has neither of
these properties, so the ranges are those that a server gave for each code point.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Final

from aggpipe.lazy import OnDemand

# White_Space, Dash, Hyphen, Quotation_Mark, Terminal_Punctuation, Pattern_Syntax and STerm.
_DELIMITERS: Final = """
    0009-000d 0020-002f 003a-0040 005b-005e 0060 007b-007e 0085 00a0-00a7 00a9 00ab-00ae 00b0-00b1
    00b6 00bb 00bf 00d7 00f7 037e 0387 0589-058a 05be 05c3 060c 061b 061f 06d4 0700-070a 070c
    07f8-07f9 0830-083e 085e 0964-0965 0e5a-0e5b 0f08 0f0d-0f12 104a-104b 1361-1368 1400 166d-166e
    1680 16eb-16ed 1735-1736 17d4-17d6 17da 1802-1806 1808-1809 1944-1945 1aa8-1aab 1b5a-1b5b
    1b5d-1b5f 1c3b-1c3f 1c7e-1c7f 2000-200a 2010-2029 202f-203e 2041-2053 2055-205f 207b 208b
    2190-245f 2500-2775 2794-2bff 2e00-2e7f 3000-3003 3008-3020 3030 30a0 30fb a4fe-a4ff a60d-a60f
    a6f3-a6f7 a876-a877 a8ce-a8cf a92f a9c7-a9c9 aa5d-aa5f aadf aaf0-aaf1 abeb fd3e-fd3f fe31-fe32
    fe41-fe46 fe50-fe52 fe54-fe58 fe63 ff01-ff02 ff07 ff0c-ff0e ff1a-ff1b ff1f ff61-ff65 1039f 103d0
    10857 1091f 10a56-10a57 10af0-10af5 10b3a-10b3f 10b99-10b9c 11047-1104d 110be-110c1 11141-11143
    111c5-111c6 111cd 111de-111df 11238-1123c 112a9 115c2-115c5 115c9-115d7 11641-11642 1173c-1173e
    12470-12474 16a6e-16a6f 16af5 16b37-16b39 16b44 1bc9f 1da87-1da8a
"""
_DIACRITICS: Final = """
    005e 0060 00a8 00af 00b4 00b7-00b8 02b0-034e 0350-0357 035d-0362 0374-0375 037a 0384-0385
    0483-0487 0559 0591-05a1 05a3-05bd 05bf 05c1-05c2 05c4 064b-0652 0657-0658 06df-06e0 06e5-06e6
    06ea-06ec 0730-074a 07a6-07b0 07eb-07f5 0818-0819 08e3-08fe 093c 094d 0951-0954 0971 09bc 09cd
    0a3c 0a4d 0abc 0acd 0b3c 0b4d 0bcd 0c4d 0cbc 0ccd 0d4d 0dca 0e47-0e4c 0e4e 0ec8-0ecc 0f18-0f19
    0f35 0f37 0f39 0f3e-0f3f 0f82-0f84 0f86-0f87 0fc6 1037 1039-103a 1087-108d 108f 109a-109b
    17c9-17d3 17dd 1939-193b 1a75-1a7c 1a7f 1ab0-1abd 1b34 1b44 1b6b-1b73 1baa-1bab 1c36-1c37
    1c78-1c7d 1cd0-1ce8 1ced 1cf4 1cf8-1cf9 1d2c-1d6a 1dc4-1dcf 1df5 1dfd-1dff 1fbd 1fbf-1fc1
    1fcd-1fcf 1fdd-1fdf 1fed-1fef 1ffd-1ffe 2cef-2cf1 2e2f 302a-302f 3099-309c 30fc a66f a67c-a67d
    a67f a69c-a69d a6f0-a6f1 a717-a721 a788 a7f8-a7f9 a8c4 a8e0-a8f1 a92b-a92e a953 a9b3 a9c0 a9e5
    aa7b-aa7d aabf-aac2 aaf6 ab5b-ab5f abec-abed fb1e fe20-fe2f ff3e ff40 ff70 ff9e-ff9f ffe3 102e0
    10ae5-10ae6 110b9-110ba 11133-11134 11173 111c0 111ca-111cc 11235-11236 112e9-112ea 1133c 1134d
    11366-1136c 11370-11374 114c2-114c3 115bf-115c0 1163f 116b6-116b7 1172b 16af0-16af4 16f8f-16f9f
    1d167-1d169 1d16d-1d172 1d17b-1d182 1d185-1d18b 1d1aa-1d1ad 1e8d0-1e8d6
"""
_CASED_LATER: Final = """
    1c80-1cbf 2c2f a7ae a7b8-a7f5 104b0-104d3 10570-10595 10d50-10d65 16e40-16e5f 1e900-1e921
"""


def _code_points(ranges: str) -> frozenset[int]:
    ends = ([int(end, 16) for end in each.split("-")] for each in ranges.split())
    return frozenset(point for span in ends for point in range(span[0], span[-1] + 1))


def _words_between(delimiters: Iterable[int]) -> re.Pattern[str]:
    return re.compile(f"[^{re.escape(''.join(map(chr, sorted(delimiters))))}]+")


WORD: Final = _words_between(_code_points(_DELIMITERS))
ENGLISH_WORD: Final = _words_between(_code_points(_DELIMITERS) - {ord("'")})
_MARKS, _UNCASED = _code_points(_DIACRITICS), _code_points(_CASED_LATER)


def _fold(point: int) -> str:
    """Simple case folding, which never gives several letters."""
    letter = chr(point)
    candidates = () if point in _UNCASED else (letter.casefold(), letter.lower())
    return next((folded for folded in candidates if len(folded) == 1), letter)


def _strip(point: int) -> str:
    if point in _MARKS:
        return ""
    parts = unicodedata.normalize("NFD", chr(point))
    bare = unicodedata.normalize("NFC", "".join(p for p in parts if ord(p) not in _MARKS))
    return bare if len(bare) == 1 else chr(point)


_FOLDED, _STRIPPED = OnDemand(_fold), OnDemand(_strip)


def fold_case(text: str, is_turkish: bool = False) -> str:
    if is_turkish:
        text = text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}").replace("İ", "i")
    return text.lower() if text.isascii() else text.translate(_FOLDED)


def strip_diacritics(text: str) -> str:
    return text.translate(_STRIPPED)
