"""Reads a YAML config file into dicts, lists and strings.

Every scalar stays a string, and the setting that receives it parses it. YAML's own type inference would turn
the topic `no` into false and the password `0123` into 83.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from redrive.config.section import config_error

_MAX_BYTES = 1 << 20
_MAX_DEPTH = 30
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_document(path: Path) -> dict[str, Any]:
    """Return the file's top-level settings. Raises ConfigError if the file is unreadable or malformed."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise config_error(str(path), "", "is larger than 1 MB. Is this the config file?")
        document = _YamlReader(path).read(data)
    except OSError as error:
        raise config_error(str(path), "", f"cannot be read: {error.strerror}. Check the path.") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        problem = "is not UTF-8, or has a control character. Save the file as UTF-8 text."
        raise config_error(str(path), f"line {line}", problem) from None
    except yaml.YAMLError as error:
        raise config_error(str(path), *(_no_break_space_error(data) or _syntax_error(error))) from None
    if not isinstance(document, dict):
        raise config_error(str(path), "", "holds no settings. Write lines like `group: my-service`.")
    # Top-level `x-` keys are ignored, as in Compose files, so that users can define anchors there.
    return {key: value for key, value in document.items() if not key.startswith("x-")}


def _no_break_space_error(data: bytes) -> tuple[str, str] | None:
    """Return the line and the error text for a no-break space where YAML needs an ordinary one, if any.

    Text copied from a web page often has no-break spaces, and they look like ordinary ones.
    """
    found = re.search(rb"^ *(?:-|[\w.]+:)?\xc2\xa0", data, re.MULTILINE)
    if not found:
        return None
    line = data.count(b"\n", 0, found.start()) + 1
    return f"line {line}", "has a no-break space. Type an ordinary space in its place."


def _syntax_error(error: yaml.YAMLError) -> tuple[str, str]:
    """Return the line and the error text for a YAML syntax error."""
    # `str(error)` is not used, because it quotes the line, which may hold a secret.
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", "")
    place = f"line {mark.line + 1}" if mark else ""
    if "nesting depth" in str(problem):  # Some builds of libyaml have their own depth limit.
        return place, "nests too deeply. Is this the config file?"
    cure = "Indent with spaces, and put quotes around text that holds any of { } [ ] : # * %."
    return place, f"is not YAML ({problem}). {cure}"


class _YamlReader:
    """Converts YAML to plain values, with limits on the nesting depth and the size after alias expansion."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_left = _MAX_BYTES

    def read(self, data: bytes) -> Any:
        """Return the value of the only YAML document in `data`, or None if there is no document."""
        # The YAML composer recurses in C and could overflow the stack, so the depth is checked first.
        depth = 0
        for event in yaml.parse(data, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            self._check_depth(depth, "")
        documents = [self._value(node, "", 0) for node in yaml.compose_all(data, _LOADER)]
        documents = [document for document in documents if document is not None]
        if len(documents) > 1:
            raise config_error(
                str(self._path), "", "holds several YAML documents. Give each service its own file."
            )
        return documents[0] if documents else None

    def _value(self, node: yaml.Node, key: str, depth: int) -> Any:
        self._check_depth(depth, key)
        self._bytes_left -= 2 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 2)
        if self._bytes_left < 0:
            raise config_error(str(self._path), "", "expands beyond 1 MB. Use fewer aliases.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise config_error(
                str(self._path), key, f"has the tag {node.tag}. Use ${{VAR}} or ${{file:PATH}}."
            )
        if isinstance(node, yaml.MappingNode):
            return self._map(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, f"{key}[{index}]", depth + 1) for index, item in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _map(self, node: yaml.MappingNode, key: str, depth: int) -> dict[str, Any]:
        """Convert a mapping. Duplicate keys are refused, and explicit keys override those merged by `<<`."""
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name = str(self._value(name_node, key, depth))
            path = f"{key}.{name}" if key else name
            if name in explicit:
                line = name_node.start_mark.line + 1
                raise config_error(
                    str(self._path), path, f"is given again on line {line}. Keep one of the two."
                )
            value = self._value(value_node, path, depth)
            bases = value if isinstance(value, list) else [value]
            if name == "<<" and all(isinstance(base, dict) for base in bases):
                for base in bases:
                    merged = base | merged
            else:
                explicit[name] = value
        return merged | explicit

    def _check_depth(self, depth: int, key: str) -> None:
        if depth > _MAX_DEPTH:
            raise config_error(str(self._path), key[:60], "nests too deeply. Does an alias hold itself?")
