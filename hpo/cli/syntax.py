"""YAML as people type it, within fixed limits. What would be misread in silence is refused, with its line."""

import inspect
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hpo.errors import UsageError
from hpo.tune import tune

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 200_000, 20, 20_000  # all three hold with aliases expanded, too
# These are taken as typed, so that 1.10 doesn't become 1.1, nor true True.
TEXT = ("command", "env", "metric", "path", "notes", "version", "warm_start")
_FLAGS = [name for name, p in inspect.signature(tune).parameters.items() if re.search(r"\bbool\b", str(p.annotation))]
_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}  # booleans in YAML 1.1
_ITEM = "[]"  # in a place, for an item of a list
_TAG = "tag:yaml.org,2002:"
_INVISIBLE = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{ZERO WIDTH SPACE}]"
_NO_BREAK = "there is a no-break space, or an invisible one. Type a plain one instead."

# Valid YAML that reads as text, though hardly anyone means it so. Quotes let any of it pass.
_PASTED = {
    _INVISIBLE: _NO_BREAK,
    "^[“”„‘’]": "{} begins with a curly quote. Type a straight one, or none.",
    r"^[−–—]\S|^[\d.]+[eE][−–]": "{} has a typeset dash. Type a plain - instead.",
}
_MISTYPED = {
    "(?i)^(yes|no|on|off)$": "{0} is text in YAML 1.2. Write true or false, or '{0}' in quotes for the text.",
    r"^\(([^)]*|[^,]*,[^)]*\))$": "{} looks like a tuple, which YAML lacks. Write a list, as [64, 64].",
}
_KEYS = {_INVISIBLE: _NO_BREAK, r"^\w+:[^\s:]+$": "{} needs a space after its colon."}


Place = tuple[str, ...]  # the keys that lead to a value


def read(file: Path) -> bytes:
    """No more than it takes to tell that it is too large."""
    try:
        with open(file, "rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {file}: {error.strerror}.") from None


def parse(source: bytes, name: str, place: Place = (), is_foreign: bool = False) -> Any:
    """`name` begins each error. An override has a `place` in the config.

    Another tool's file `is_foreign`: there yes and no are always booleans, and None and (1, 2) are text.
    """
    if len(source) > MAX_BYTES:
        raise UsageError(f"{name} is over {MAX_BYTES // 1000} kB, which is too large for a config.")
    try:
        _check_size(source)
        yaml = _yaml()
        root = yaml.compose(source)
        return root and yaml.constructor.construct_document(_meant(root, place, is_foreign))
    except _Fault as fault:
        raise UsageError(f"{name}, line {fault.line}: {fault}") from None
    except MarkedYAMLError as error:
        raise UsageError(f"{name}, line {(explained := _explained(error, source)).line}: {explained}") from None
    except YAMLError as error:
        raise UsageError(f"{name} can't be read: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
    except (TypeError, ValueError, LookupError) as error:  # from a value's conversion
        raise UsageError(f"{name} has a value that can't be read: {error}.") from None


def line_of(source: bytes, key: Sequence[str]) -> int | None:
    """Of the deepest part of `key` that the source has."""
    node, line = _yaml().compose(source), None
    for part in key:
        for name, value in node.value if isinstance(node, MappingNode) else []:
            if name.value == str(part):
                node, line = value, name.start_mark.line + 1
    return line


class _Fault(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line + 1  # the parser counts from 0


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)  # the pure loader is YAML 1.2, in which 1e-6 is a number
    yaml.composer.warn_double_anchors = False  # YAML allows them
    return yaml


def _check_size(source: bytes) -> None:
    """Walks the parser's events, so that nothing huge is ever built."""
    values = characters = 0
    unclosed: list[tuple[str | None, int, int]] = []
    sizes: dict[str | None, tuple[int, int]] = {}  # by anchor
    for event in _yaml().parse(source):
        more = (0, 0)
        if isinstance(event, events.CollectionStartEvent):
            unclosed.append((event.anchor, values, characters))
            more, sizes[event.anchor] = (1, 0), (MAX_VALUES, 0)  # until it closes: an alias within would never end
        elif isinstance(event, events.CollectionEndEvent):
            anchor, values_before, characters_before = unclosed.pop()
            sizes[anchor] = (values - values_before, characters - characters_before)
        elif isinstance(event, events.ScalarEvent):
            more = sizes[event.anchor] = (1, len(event.value))
        elif isinstance(event, events.AliasEvent):
            more = sizes.get(event.anchor, more)
        values, characters = values + more[0], characters + more[1]
        if len(unclosed) > MAX_DEPTH:
            raise _Fault(f"a config may nest {MAX_DEPTH} deep. Look for unclosed brackets.", event.start_mark.line)
        if values > MAX_VALUES or characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values and {MAX_BYTES // 1000} kB, with aliases expanded"
            raise _Fault(f"a config may hold {limits}. Move large data into the objective.", event.start_mark.line)


def _meant(node: Node, place: Place, is_foreign: bool) -> Node:
    """A copy, since an alias may put one node in several places, in which None is null and a date is text."""
    marks = node.start_mark, node.end_mark
    as_typed = bool(place) and place[0] in TEXT
    if isinstance(node, MappingNode):
        for key, _ in node.value:
            _refuse(key, _KEYS)
        pairs = [(key, _meant(value, (*place, str(key.value)), is_foreign)) for key, value in node.value]
        return MappingNode(node.tag, pairs, *marks)
    if isinstance(node, SequenceNode):
        if not as_typed:
            _refuse_decimal_commas(node.value)
        return SequenceNode(node.tag, [_meant(item, (*place, _ITEM), is_foreign) for item in node.value], *marks)
    if (word := _WORDS.get(_unquoted(node).lower())) and not as_typed and (is_foreign or _takes_a_flag(place)):
        return ScalarNode(_TAG + "bool", word, *marks)
    _refuse(node, _PASTED if as_typed or is_foreign else _PASTED | _MISTYPED)
    kind = str(node.tag).removeprefix(_TAG)
    if kind in (("int", "float", "bool", "timestamp") if as_typed else ("timestamp",)):
        return ScalarNode(_TAG + "str", node.value, *marks)
    return ScalarNode(_TAG + "null", "", *marks) if _unquoted(node) == "None" and not is_foreign else node


def _takes_a_flag(place: Place) -> bool:
    """Whether text could not stand here, so that yes and no can only be booleans."""
    if len(place) == 1:
        return place[0] in _FLAGS
    return place[:1] == ("space",) and place[-1] in ("log", "logit") and {_ITEM, "when", "guess"}.isdisjoint(place)


def _unquoted(node: Node) -> str:
    return node.value if isinstance(node, ScalarNode) and not node.style else ""


def _refuse(node: Node, faults: dict[str, str]) -> None:
    for pattern, message in faults.items():
        if re.search(pattern, _unquoted(node)):
            raise _Fault(message.format(node.value), node.start_mark.line)


def _refuse_decimal_commas(items: list[Node]) -> None:
    """[0,1, 0,01] is not [0, 1, 0, 1], but [0,1,2] is what it seems."""
    pairs = list(itertools.pairwise(items))
    glued = [(a, b) for a, b in pairs if b.start_mark.index == a.end_mark.index + 1]
    for a, b in glued:
        text = f"{_unquoted(a)},{_unquoted(b)}"
        if re.fullmatch(r"-?\d+,0\d+", text) or (re.fullmatch(r"-?0,\d+", text) and len(glued) < len(pairs)):
            raise _Fault(f"is {text} one number? Write 0.5 or 1000, and a space after each comma.", a.start_mark.line)


def _explained(error: MarkedYAMLError, source: bytes) -> _Fault:
    if isinstance(error, DuplicateKeyError):
        key = re.search(r'key "(.*?)"', str(error.problem))
        return _Fault(f"{key[1] if key else 'a key'} is given twice. Remove one.", error.problem_mark.line)
    # A key without its colon, or a quote without its end, is noticed only further on.
    mark = ("scanning" in str(error.context) and error.context_mark) or error.problem_mark
    for number, line in enumerate(source.splitlines()[: mark.line + 1]):
        if re.match(f"[^#]*{_INVISIBLE}", line.decode(errors="replace")):
            return _Fault(_NO_BREAK, number)
    if "another document" in str(error.problem):
        return _Fault("a config is one YAML document. Remove this ---.", mark.line)
    return _Fault(
        f"this is not valid YAML ({error.problem}). Indent with spaces, put a space after each colon, close every "
        "bracket, and put odd text in 'single quotes'.",
        mark.line,
    )
