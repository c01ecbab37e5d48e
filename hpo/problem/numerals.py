"""Numbers as programs print them."""

import re

_GAPS = "_'’ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_LEADING = r"[-+]?[1-9]\d{0,2}"  # the digits before a first thousands separator
_EITHER = re.compile(rf"{_LEADING}[.,]\d{{3}}")
_THOUSANDS = rf"(?P<separator>[.,{_GAPS}])\d{{3}}(?:(?P=separator)\d{{3}})*"
_GROUPED = re.compile(rf"{_LEADING}{_THOUSANDS}(?:(?!(?P=separator))[.,]\d+)?")


class DoubtfulNumber(ValueError):
    """Text that spells no number, or either of two. Its message goes on from "which"."""


def read_number(text: str, decimal_mark: str | None = None) -> float:
    """`decimal_mark` is the file's own, where that is known. Without it, 1.250 has a decimal point."""
    plain = text.strip().rstrip(".,;%").strip().replace("\N{MINUS SIGN}", "-").removesuffix("(ind)")
    if _EITHER.fullmatch(plain):
        if (decimal_mark or ".") not in plain:
            decimal, whole = float(plain.replace(",", ".")), re.sub("[.,]", "", plain)
            raise DoubtfulNumber(f"may be {decimal:g} or {whole}")
    elif grouped := _GROUPED.fullmatch(plain):
        plain = plain.replace(grouped["separator"], "")
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        raise DoubtfulNumber("is not a number") from None
