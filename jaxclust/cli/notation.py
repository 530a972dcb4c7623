"""How people write a number in a cell. Python and DuckDB read these patterns alike."""

import re

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".")
NUMERIC = ("number", "quantity")

SPACES = " \u00a0\u202f"
# Spaces and apostrophes separate thousands under either decimal mark.
SEPARATORS = f"{SPACES}'\u2019"
EXPONENT = r"(?:[eE][-+]?\d+)?"


def grouped(thousands: str, decimal: str) -> str:
    """The pattern of a number with separators, as in 1,234,567.8 or India's 12,34,567.8."""
    return (
        rf"[1-9]\d{{0,2}}(?:[{thousands}]\d\d)*(?:[{thousands}{SEPARATORS}]\d{{3}})+"
        rf"(?:[{decimal}]\d+)?"
    )


_DIGITS = rf"(?:{grouped(',', '.')}|{grouped('.', ',')}|\d*[.,]?\d+){EXPONENT}"
# Only a currency comes before its number. Other letters there make a code, such as "SKU 700".
_CODES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY "
    "KES KRW MXN MYR NGN NOK NZD PEN PHP PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH USD VND "
    "ZAR Rs Rp kr"
)
_SIGNS = "£¥\u20a0-\u20bf"
CURRENCY = rf"(?:[A-Z]{{0,2}}\$|[{_SIGNS}]|{_CODES.replace(' ', '|')})"
_NOT_IN_UNIT = rf"\x00-\x1f{SPACES}\d,;:()=+_\-"
# A unit is one short word or symbol, an area or a volume, or two words such as "sq ft".
_UNIT = rf"(?:[^{_NOT_IN_UNIT}./][^{_NOT_IN_UNIT}]{{0,11}}|[kcm]?m[23]|[a-z]{{2,3}} [a-z]{{2,5}})"
_BEFORE = f"(?:{CURRENCY}[{SPACES}]*)?"
_AMOUNT = f"{_DIGITS}(?:[{SPACES}]?{_UNIT})?"
# A number with or without a unit. Accountants put a negative one in parentheses.
QUANTITY = rf"[-+]?{_BEFORE}{_AMOUNT}|{_BEFORE}[-+]{_AMOUNT}|{_BEFORE}\({_BEFORE}{_AMOUNT}\)"

_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}|\d+\.)", re.ASCII)
_QUANTITY = re.compile(QUANTITY, re.ASCII)


def kind(cell: str) -> str:
    """One of ``missing``, ``number``, ``quantity`` (a number with a unit) and ``word``."""
    text = cell.strip().replace("\u2212", "-")
    if text.lower() in MISSING:
        return "missing"
    if _NUMBER.fullmatch(text):
        return "number"
    return "quantity" if _QUANTITY.fullmatch(text) else "word"
