"""The library's messages in the command's terms: --decimal ',' and not decimal=","."""

import re
from typing import Any
lazy import shlex

from mmdapps.cli.arguments import flag, groups
lazy from mmdapps.cli.advice import KEYWORD, filter_advice

# Remedies that only Python has, and the option that does the same.
REMEDIES = {
    r"its differences, np\.diff\(x\), or for prices the returns, np\.diff\(np\.log\(x\)\)": (
        'its differences, or for prices the returns with returns="log"'
    ),
    r", such as np\.log\(prices\)\.diff\(\) or prices\.pct_change\(\)": ': pass returns="log"',
    r", so divide them by 100 and fit again": '. Pass holds="percent", or divide them by 100',
    "Select two columns": r"\g<0> with column=",
    r"Drop (it|one of each)(?=\.)": r"\g<0> with drop=",
    r"Pass times=: numbers, dates, or the name of a column": "Name their column with times=",
    r"as in states=.* Several paths are .*": "with states={STATE: COLUMN} for each.",
    r"; gof\(\) can help to tell|, or use read_table|, or as \{name: path\}"
    r"|, or pass an array to take the rows in their order": "",
    r"call reset_index\(drop=True\)": "remove that column from the file",
    r'name the index with rename_axis\("time"\)': "name that column time in the file",
    r", drop it, or make it the index if it labels the rows": ", or choose with column=",
    r"\bplot\(\)": "--plot",
    r"pass the object, such as scipy\.stats\.": "pass its name, such as ",
}
# The library takes a persistent column for prices. The command may know that it holds returns.
RETURNS_DIAGNOSES = {
    r"Column\(s\) (.*) are trending, as prices are: .*": (
        r"Column(s) \1 hold returns already, but each value is close to the one before, as in an "
        "interest rate. A copula needs independent rows. Leave them out with drop=."
    ),
    "trends like prices, where the model needs returns": (
        "holds returns already, but each is close to the one before, as in an interest rate"
    ),
}


class Wording:
    def __init__(self) -> None:
        self.command = ""  # until the arguments have been read
        self.given: dict[str, Any] = {}

    def __call__(self, message: str) -> str:
        """The message on one line."""
        message = " ".join(message.split())
        if not self.command:
            return message
        known = {keyword for group in groups(self.command).values() for keyword in group}
        diagnoses = RETURNS_DIAGNOSES if self.given.get("returns") else {}
        for python, ours in (diagnoses | REMEDIES).items():
            if all(match[1] in known for match in KEYWORD.finditer(ours)):
                message = re.sub(python, ours, message)
        message = filter_advice(message, known, self.given)
        return KEYWORD.sub(lambda m: _option(m[1], m[2]) if m[1] in known else m[0], message)

    def error(self, error: Exception) -> str:
        if isinstance(error, OSError) and error.strerror:
            return self(f"Cannot use {error.filename or 'the output'}: {error.strerror}.")
        message = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # formulaic colours its errors
        if isinstance(error, ValueError | TypeError | OSError | ImportError):
            return self(message)
        return self(f"{type(error).__name__}: {message}.") + " For details, set PYTHONDEVMODE=1."


def _option(keyword: str, value: str | None) -> str:
    if value in (None, "True", "False"):
        return flag("no_" * (value == "False") + keyword)
    value = "none" if value == "None" else str(value)
    if value[0] in "{[":
        value = re.sub("['\"]", "", value[1:-1].replace(": ", "=").replace(", ", ","))
    value = value.strip("'\"")
    return f"{flag(keyword)} {shlex.quote(value) if value.strip('.,') else repr(value)}"
