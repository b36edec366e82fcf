"""Removes the advice that a command's user cannot follow, or has followed already.

Messages name options as keywords, such as returns="log" or column=, until they are printed.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

KEYWORD = re.compile(r"""(?<![\w'"`-])(\w+)=("[^"]*"|'[^']*'|\{.*?\}|\[.*?\]|[\w.+-]*\w)?""")
# A keyword within a quoted name or a call, as in bs(x, df=3), is no option.
_OPTION = re.compile(rf"(?<!\w)'[^']*'|\(.*?\)|{KEYWORD.pattern}")
_IMPERATIVE = re.compile(
    r"(?i)(?:^|[,:] (?:or |so )?| or |^otherwise )"
    r"(choose|drop|fit|give|leave|name|pass|pick|say|select|set|try|use) "
)
_ALTERNATIVE_SEPARATOR = re.compile(r"(,? or |, (?=\w+=))(?![^(]*\))")


def filter_advice(message: str, known: Container[str], given: Mapping[str, Any]) -> str:
    """Return `message` without advice to pass an option not in `known`, or one as it is `given`."""
    clauses: list[str] = []
    for clause in re.split(r"(?<=[.;]) ", message):
        text, ending = (clause[:-1], clause[-1]) if clause.endswith((".", ";")) else (clause, "")
        if filtered := _filter_clause(text, known, given):
            clauses.append(filtered + ending)
        elif clauses and ending == ".":
            clauses[-1] = clauses[-1][:-1] + ending
    return " ".join(clauses) or message


def _filter_clause(clause: str, known: Container[str], given: Mapping[str, Any]) -> str:
    if not (imperative := _IMPERATIVE.search(clause)):
        return clause
    verb, start = imperative[1], imperative.start(1)
    parts = ["", *_ALTERNATIVE_SEPARATOR.split(clause[start:])]
    advice = ""
    for separator, alternative in zip(parts[::2], parts[1::2], strict=True):
        options = [match for match in _OPTION.finditer(alternative) if match[1]]
        if any(match[1] not in known or _is_given(match, given) for match in options):
            continue
        for match in reversed(options):
            before = alternative[: match.start()]
            if match[1] in given and not match[2] and not before.endswith("without "):
                alternative = f"{before}a different {alternative[match.start() :]}"
        if advice:
            advice += separator + alternative
        elif separator and not re.match(r"[a-z]+ (?!different )", alternative):
            advice = f"{verb} {alternative}"  # its verb was in a removed alternative
        else:
            initial = alternative[:1]
            advice = (initial.upper() if verb.istitle() else initial) + alternative[1:]
    if advice:
        return clause[:start] + advice
    is_condition = imperative[0] == f", {verb} "  # as in "If it is stationary, pass ..."
    return "" if is_condition else clause[: imperative.start()]


def _is_given(option: re.Match[str], given: Mapping[str, Any]) -> bool:
    keyword, value = option.groups()
    return bool(value) and keyword in given and value.strip("'\"") == str(given[keyword])
