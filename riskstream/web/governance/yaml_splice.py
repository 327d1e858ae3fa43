"""Edits one place in a YAML text by the parser's marks, so that every other byte stays.

An alias or a merge can make a splice mean something else. Callers parse the result to find out.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher

import yaml
from yaml import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from riskstream.core.errors import InputError
from riskstream.core.project.model import FILE_NAME
from riskstream.core.project.settings import Setting

Path = Sequence[str | int]
Item = str | Mapping[str, str]
_PLAIN = re.compile(r"[A-Za-z_]([A-Za-z0-9_ .<>=!/*+()%'-]*[A-Za-z0-9_.)'])?")
_QUANTITY = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(%|ms|[dhms])?")
_TYPED = ("null", "yes", "no", "on", "off")
_COMMA = re.compile(r"((?:\s|#[^\n]*\n)*), *")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class LayoutError(InputError):
    """The file is laid out so that the edit cannot be made without changing something else."""

    def __init__(self) -> None:
        super().__init__(
            f"this cannot be changed in {FILE_NAME} without changing something else, as with a "
            "YAML anchor or a file that two lists share; edit the file by hand"
        )


class YamlText(str):
    """A value that is YAML already, and is put in as it stands."""


def in_brackets(value: object) -> YamlText:
    """Texts, None, and lists and mappings of those, as one line of YAML."""
    if isinstance(value, Mapping):
        pairs = (f"{_scalar(key)}: {in_brackets(own)}" for key, own in value.items())
        return YamlText("{" + ", ".join(pairs) + "}")
    if isinstance(value, list | tuple):
        return YamlText("[" + ", ".join(map(in_brackets, value)) + "]")
    if value is None:
        return YamlText("null")
    return YamlText(value if _QUANTITY.fullmatch(str(value)) else _scalar(str(value)))


def set_value(text: str, path: Path, key: str, value: str) -> str:
    """Sets a key in the mapping at the path. An empty value takes the key out."""
    mapping = _node(text, path)
    if not isinstance(mapping, MappingNode):
        raise LayoutError
    for place, (name, old) in enumerate(mapping.value):
        if name.value == key:
            if not value:
                return _without(text, mapping, [place])
            start: int = old.start_mark.index
            end = _end(text, old)
            if isinstance(old, CollectionNode) and not old.flow_style:  # It is below its key.
                return f"{text[: name.end_mark.index]}: {_scalar(value)}{text[end:]}"
            space = " " if start == end else ""
            return text[:start] + space + _scalar(value) + text[end:]
    return _appended(text, mapping, [[f"{key}: {_scalar(value)}"]]) if value else text


def add_items(text: str, path: Sequence[str], items: Sequence[Item]) -> str:
    """Appends items to the list at the path, which is made if it is not there."""
    text = _with_path(text, path)
    if not items:
        return text
    node, parent = _node(text, path), _node(text, path[:-1])
    if isinstance(node, ScalarNode) and not _is_null(node):  # It stands for a list of one.
        start, end = node.start_mark.index, _end(text, node)
        return add_items(f"{text[:start]}[{_scalar(node.value)}]{text[end:]}", path, items)
    is_flow = _is_flow(node) or _is_flow(parent)
    return _add(text, path, [_lines(item, is_flow) for item in items], "[]")


def add_source(
    text: str, path: Sequence[str], lines: Sequence[str], is_list: bool = False, comment: str = ""
) -> str:
    """Appends entries, each one line of YAML, to the mapping or the list at the path.

    That is made if it is not there. The comment goes above them, unless they go inside brackets.
    """
    text = _with_path(text, path)
    if not _is_flow(_node(text, path)) and not _is_flow(_node(text, path[:-1])):
        lines = [f"# {comment}"] * bool(comment) + ["- " * is_list + line for line in lines]
    return _add(text, path, [[line] for line in lines], "[]" if is_list else "{}")


def remove_items(text: str, path: Path, places: Collection[int]) -> str:
    """Removes the items at these places from the list at the path."""
    node = _node(text, path)
    if not places:
        return text
    if isinstance(node, ScalarNode):
        return f"{text[: node.start_mark.index]}[]{text[_end(text, node) :]}"
    if not isinstance(node, SequenceNode):
        raise LayoutError
    return _without(text, node, places)


def change_items(text: str, path: Path, before: Sequence[str], after: Sequence[str]) -> str:
    """Turns the list at the path into `after`, leaving the items that stay as they are written.

    `before` stands for its present items. Each item of the two is one line of YAML.
    """
    node = _node(text, path)
    if not isinstance(node, SequenceNode) or len(node.value) != len(before):
        raise LayoutError
    spans = _spans(text, node)
    indent = _indent(text, text.rfind("-", 0, spans[0][0]))
    between = ", " if _is_flow(node) else ("\r\n" if "\r\n" in text else "\n") + " " * indent + "- "
    changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    # From the end, so that the marks of what comes earlier stay true.
    for _, first, last, start, stop in reversed([own for own in changes if own[0] != "equal"]):
        paired = first + min(last - first, stop - start)
        extra = after[start + paired - first : stop]
        if paired < last:
            text = _without(text, node, range(paired, last))
        elif not last:
            at = spans[0][0]
            text = text[:at] + "".join(item + between for item in extra) + text[at:]
        elif _is_flow(node):
            at = spans[last - 1][1]
            text = text[:at] + "".join(between + item for item in extra) + text[at:]
        else:
            text = _lines_after(text, spans[last - 1][1], indent, [[f"- {i}"] for i in extra])
        for place in reversed(range(first, paired)):
            text = text[: spans[place][0]] + after[start + place - first] + text[spans[place][1] :]
    return text


def _with_path(text: str, path: Sequence[str]) -> str:
    """The text with each key of the path that it lacked, the last with no value."""
    if _node(text, path) is not None:
        return text
    text = _with_path(text, path[:-1]) if len(path) > 1 else text
    return _add(text, path[:-1], [[f"{_scalar(path[-1])}:"]], "{}")


def _scalar(value: str) -> str:
    """The value as YAML, quoted unless it is sure to be read back as the same text."""
    if isinstance(value, YamlText) or (_PLAIN.fullmatch(value) and value.lower() not in _TYPED):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)


def _lines(item: Item, is_flow: bool) -> list[str]:
    """The lines of a list's item, in flow style or in block style."""
    if isinstance(item, str):
        return [_scalar(item) if is_flow else f"- {_scalar(item)}"]
    pairs = [f"{key}: {_scalar(value)}" for key, value in item.items() if value]
    if is_flow:
        return ["{" + ", ".join(pairs) + "}"]
    return [("  " if place else "- ") + pair for place, pair in enumerate(pairs)]


def _node(text: str, path: Path) -> Node | None:
    node = Setting.parse(text, FILE_NAME).node
    for step in path:
        if isinstance(node, SequenceNode) and isinstance(step, int):
            node = node.value[step]
        elif isinstance(node, MappingNode):
            node = next((value for key, value in node.value if key.value == step), None)
        else:
            return None
    return node


def _is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _is_flow(node: Node | None) -> bool:
    """Whether the node is in YAML's flow style, `[a, b]` or `{a: b}`."""
    return isinstance(node, CollectionNode) and bool(node.flow_style)


def _spans(text: str, node: Node) -> list[tuple[int, int]]:
    """Where each item, or each key with its value, starts and ends. An alias has its anchor's."""
    if isinstance(node, MappingNode):
        return [(k.start_mark.index, max(_end(text, k), _end(text, v))) for k, v in node.value]
    return [(item.start_mark.index, _end(text, item)) for item in node.value]


def _end(text: str, node: Node) -> int:
    """Where a node's own text ends. A block's marks also cover the blanks and comments after it."""
    if isinstance(node, CollectionNode) and not node.flow_style:
        return max(end for _, end in _spans(text, node))
    start: int = node.start_mark.index
    return start + len(text[start : node.end_mark.index].rstrip())


def _line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def _indent(text: str, at: int) -> int:
    line = text[_line_start(text, at) : at + 1]
    return len(line) - len(line.lstrip(" "))


def _add(text: str, path: Path, entries: list[list[str]], brackets: str) -> str:
    """Appends entries to the collection at the path, or makes one of `brackets` from a null."""
    node = _node(text, path)
    if isinstance(node, MappingNode if brackets == "{}" else SequenceNode):
        return _appended(text, node, entries)
    if node is None or not _is_null(node):
        raise LayoutError
    start, end = node.start_mark.index, node.end_mark.index
    if _is_flow(_node(text, path[:-1])):
        return f"{text[:start]} {brackets[0]}{_inline(entries)}{brackets[1]}{text[end:]}"
    return _lines_after(text[:start] + text[end:], start, _indent(text, start - 1) + 2, entries)


def _appended(text: str, node: Node, entries: list[list[str]]) -> str:
    spans = _spans(text, node)
    if _is_flow(node):
        at = max(end for _, end in spans) if spans else node.end_mark.index - 1
        return text[:at] + (", " if spans else "") + _inline(entries) + text[at:]
    if isinstance(node, MappingNode):
        indent = node.value[0][0].start_mark.column
    else:
        indent = _indent(text, text.rfind("-", 0, spans[0][0]))
    return _lines_after(text, _end(text, node), indent, entries)


def _inline(entries: list[list[str]]) -> str:
    """Entries of one line each, in flow style. A key with no value needs a space after it."""
    return ", ".join(f"{line} " if line.endswith(":") else line for line, *_ in entries)


def _lines_after(text: str, at: int, indent: int, entries: list[list[str]]) -> str:
    """Inserts the entries' lines below the line that holds position `at`."""
    rest = _REST_OF_LINE.match(text, at)
    assert rest
    lead = ("\r\n" if "\r\n" in text else "\n") + " " * indent
    added = "".join(lead + line for entry in entries for line in entry)
    return text[: rest.end()] + added + text[rest.end() :]


def _without(text: str, node: Node, places: Collection[int]) -> str:
    """The text without the entries at these places in a list or a mapping."""
    spans = _spans(text, node)
    for place in sorted(places, reverse=True):
        start, end = spans[place]
        if _is_flow(node):
            if comma := _COMMA.match(text, end):
                text = text[:start] + comma[1] + text[comma.end() :]
            else:
                same_line = _line_start(text, start)
                kept = re.sub(r", *$", "", text[same_line:start])
                text = text[:same_line] + kept + text[end:]
        elif isinstance(node, MappingNode) and place == 0 and len(spans) > 1:
            text = text[:start] + text[spans[1][0] :]  # The line may begin with a list's dash.
        else:
            first = start if isinstance(node, MappingNode) else text.rfind("-", 0, start)
            text = text[: _line_start(text, first)] + text[text.find("\n", end) + 1 or len(text) :]
    return text


def tree(setting: Setting, skipped: Sequence[str] = ()) -> object:
    """The values as the loader sees them, less those at one path."""
    if setting.is_mapping or (skipped and not setting):
        found = {
            key: tree(child, skipped[1:] if skipped and key == skipped[0] else ())
            for key, child in setting.entries().items()
            if list(skipped) != [key]
        }
        return {key: value for key, value in found.items() if value != {} or key not in skipped}
    if isinstance(setting.node, yaml.SequenceNode):
        return [tree(item) for item in setting]
    return setting.source()
