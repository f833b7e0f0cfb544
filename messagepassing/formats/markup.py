"""XML as a tree whose elements know their lines. No entity is expanded, and nothing is fetched."""

import codecs
import re
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from messagepassing.errors import InputError, quoted
from messagepassing.formats.files import error_at

MAX_ELEMENTS = 10**7
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
UNFIT_IN_TEXT = re.compile(r"^ | $|^$")  # readers trim names


@dataclass(slots=True)
class Element:
    """Its tag and the keys of its attributes are in lower case."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        if self.children:
            raise error_at(self.line, f"{quoted(self.tag)} must hold only text")
        return "".join(self.pieces).strip()

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def one(self, tag: str) -> "Element":
        found = self.all(tag)
        if len(found) != 1:
            raise error_at(self.line, f"<{self.tag}> needs one <{tag}>, and has {len(found)}")
        return found[0]

    def within(self, outer: str, tag: str) -> list["Element"]:
        return [element for child in self.all(outer) for element in child.all(tag)]

    def words(self, tag: str) -> list[str]:
        """The words of a child that may be absent."""
        return self.one(tag).text.split() if self.all(tag) else []

    def attribute(self, key: str) -> str:
        if key not in self.attributes:
            raise error_at(self.line, f"the element {quoted(self.tag)} has no {key}")
        return self.attributes[key].strip()


def root_of(content: bytes, tag: str) -> Element:
    """The document's outermost element, which must have this tag."""
    root = _TreeReader(content).read()
    if root.tag != tag:
        raise error_at(root.line, f"this format starts with <{tag}>, not with {quoted(root.tag)}")
    return root


class _TreeReader:
    """Expat opens no file or address itself, and is given no handler that would."""

    def __init__(self, content: bytes) -> None:
        self._content = content.removeprefix(codecs.BOM_UTF8).lstrip()  # XML allows no blank line on top
        self._blank_lines = content.count(b"\n", 0, len(content) - len(self._content))
        self._open = [Element("", {}, 0)]
        self._count = 0
        self._parser = expat.ParserCreate("UTF-8" if content.startswith(codecs.BOM_UTF8) else None)
        self._parser.buffer_text = True
        self._parser.specified_attributes = True  # or a DTD's defaults are copied into every element
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = lambda _: self._open.pop()
        self._parser.CharacterDataHandler = lambda text: self._open[-1].pieces.append(text)
        self._parser.EntityDeclHandler = self._refuse_entity
        self._parser.SkippedEntityHandler = self._refuse_entity

    def read(self) -> Element:
        if not self._content:
            raise error_at(1, "the file is empty")
        try:
            self._parser.Parse(self._content, True)
        except expat.ExpatError as error:
            raise error_at(self._line, f"this is not valid XML: {expat.ErrorString(error.code)}") from None
        except InputError:
            raise
        except (LookupError, ValueError):
            raise error_at(self._line, "the encoding that it declares cannot be read: use UTF-8") from None
        return self._open[0].children[0]

    @property
    def _line(self) -> int:
        return self._blank_lines + self._parser.CurrentLineNumber

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._count += 1
        if self._count > MAX_ELEMENTS:
            raise error_at(self._line, f"the file passes the limit of {MAX_ELEMENTS:,} elements")
        element = Element(tag.lower(), {key.lower(): value for key, value in attributes.items()}, self._line)
        self._open[-1].children.append(element)
        self._open.append(element)

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        raise error_at(self._line, f"XML entities such as {quoted(name)} are not expanded: write them out")
