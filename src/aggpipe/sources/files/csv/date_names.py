"""Only its name can show that a column of numbers such as 45322 was one of dates."""

from __future__ import annotations

import re
from typing import Final

# Each is matched against a name's words, in lower case and with a space on both sides of each.
_QUANTITY: Final = re.compile(
    # It ends as a quantity does, or starts as a count.
    " (?:id|key|code|zip|no|nr|number|count|qty|units|amount|amt|total|sum|balance|price|cost|fee"
    "|value|salary|pay|rate|days|minutes|seconds|ms|betrag|montant|importe|valor) $"
    "|^ (?:num|number|count|days|seconds) (?!date )"
    # Such as "total paid" and "created by", but not "value date".
    "|^(?!.* date |.*ed (?:at|on) $)(?: (?:total|amount|balance|price|cost|value|salary) |.* by $)"
    r"|(?<=\w)(?<! valid)(?<! effective) to date $"  # as in "year to date"
)
_CERTAIN: Final = re.compile(
    r" (?:(?!\w*(?:up|candi|man|vali|soli|qui|ommo)date )\w*date|dates|datetime|timestamp|dob|born"
    r"|birthday|deadline|expir(?:y|es|ation)|\w*datum|fecha|\w*päivämäärä|\w*pvm|dátum|tarihi?"
    r"|tanggal|ngày|дата|ημερομηνία|תאריך|تاريخ|geburtstag|naissance|nacimiento|nascimento) "
    r"|^ data (?:de|di|do|da) |(?:日期|日付|年月日|날짜|일자) "
    r"|(?: at|(?<! bas)ed ?on| (?:paid|sent|sold|due|made|seen|held|done|left|starts|ends) ?on"
    r"|(?:ated|ied|ted)at) $"
)
_LIKELY: Final = re.compile(
    r"(?: (?:last|first|next|valid|effective|period|order|payment|invoice|delivery|contract"
    r"|member|gültig))?"
    r" (?:day|dt|time|when|on|as of|since|(?<=\w )(?:from|to)|until|due|start(?:s|ed)?"
    r"|begin|end(?:s|ed)?|finish(?:ed)?|created|updated?|modified|changed|opened|closed"
    r"|completed|submitted|issued|published|posted|released|registered|joined|hired|expired"
    r"|birth|seen|login|check ?(?:in|out)|arrival|departure"
    r"|beginn|ende|ab|bis|frist|termin|fällig(?:keit)?|erstellt|geändert"
    r"|début|fin|échéance|inicio|início|fim|vencimi?ento|inizio|scadenza|data|\w*dato|forfall"
    r"|срок|\w+(?:[tn] am|ée? le|d[oa] e[lm]|t[oa] il|[dt] op| dt|[日일]))"
    r"(?: (?:time|day))? "
)


def _words(name: str) -> str:
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    words = " ".join(["", *re.findall(r"[^\W\d_]+", apart.lower()), ""])
    return "" if _QUANTITY.search(words) else words


def names_date(name: str) -> bool:
    """Such as `order_date` and `paidOn`."""
    return bool(_CERTAIN.search(_words(name)))


def may_name_date(name: str) -> bool:
    """Such as `due` and `start`, which also name amounts and positions."""
    return bool(_LIKELY.fullmatch(_words(name.rpartition(".")[2])))
