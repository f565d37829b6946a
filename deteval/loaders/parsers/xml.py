"""XML files, parsed by lxml with entities and the network off. Names are read in any letter case."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeVar, cast

from deteval.exceptions import InputError, excerpt
from deteval.loaders.parsers.files import read_files

Element = Any
Outcome = TypeVar("Outcome")
_SAFE: dict[str, Any] = dict(
    resolve_entities=False, no_network=True, load_dtd=False, remove_comments=True, remove_pis=True
)
UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_FAULT = re.compile(
    r"(?P<cdata><!\[CDATA\[.*?(?:\]\]>|\Z))|[\x00-\x08\x0b\x0c\x0e-\x1f]"
    r"|&(?!(?:amp|lt|gt|quot|apos|#(?!0*[0-8];|x0*[0-8];)(?:\d+|x[\da-fA-F]+));)(?:#?\w+;)?",
    re.DOTALL,
)
_DECLARATION = re.compile(rb"""<\?xml(?:[^>]*?encoding\s*=\s*["']([\w.-]+)["'])?[^>]*\?>""")


def read_xml(folder: str, names: Sequence[str], threads: int) -> Iterator[tuple[str, Element]]:
    """Each file's path and root element."""
    from lxml import etree

    parse = partial(etree.fromstring, parser=etree.XMLParser(**_SAFE))
    files = read_files(folder, names, b"\0", threads)
    for index in range(len(names)):
        path = files.path(index)
        root = _parsed(path, files.content(index), parse)
        _check_no_entities(path, root)
        yield path, root


def stream_xml(path: str, tag: str, read: Callable[[Iterator[Element]], Outcome]) -> Outcome:
    """What `read` makes of a large file, whose tree would take twenty times its size.

    It is given each `tag` below the root in turn, and last the root without them. It may be called twice.
    """
    from lxml import etree

    def elements(content: bytes) -> Iterator[Element]:
        events, done = etree.iterparse(io.BytesIO(content), tag=f"{{*}}{tag}", **_SAFE), None
        for _, element in events:
            if (root := element.getparent()) is not None and root.getparent() is None:
                if done is not None:  # the parser may still be adding to the latest one's tail
                    root.remove(done)
                _check_no_entities(path, done := element)
                yield element
        if done is not None:
            done.getparent().remove(done)
        _check_no_entities(path, cast(Any, events).root)
        yield cast(Any, events).root

    return _parsed(path, read_files("", [path], b"\0", 1).content(0), lambda content: read(elements(content)))


def _parsed(path: str, content: bytes, parse: Callable[[bytes], Outcome]) -> Outcome:
    try:
        return parse(content.lstrip())
    except SyntaxError as error:
        try:
            return parse(_as_tools_mean_it(content.strip().rstrip(b"\x1a")))
        except (SyntaxError, LookupError, UnicodeError):
            raise InputError(f"{path} {_problem(error.msg)}") from None


def _check_no_entities(path: str, element: Element) -> None:
    if (declarations := element.getroottree().docinfo.internalDTD) is not None:
        from lxml import etree

        for entity in chain(declarations.iterentities(), element.iter(etree.Entity)):
            raise InputError(f"{path} has the entity {excerpt(entity.name)}, and entities are never expanded.")


def _as_tools_mean_it(content: bytes) -> bytes:
    """Labelling tools write an image's path as it is: with a bare ampersand, or in the system's own encoding.

    What cannot be read becomes U+FFFD, which `check_decoded` refuses wherever it matters.
    """
    declared = _DECLARATION.match(content)
    text = content[declared.end() if declared else 0 :].decode(
        ((declared and declared[1]) or b"utf-8").decode(), "replace"
    )
    return _FAULT.sub(lambda fault: fault["cdata"] or ("&amp;" if fault[0] == "&" else UNREADABLE), text).encode()


def _problem(message: str) -> str:
    if "Excessive depth" in message:
        return "nests its elements too deeply to hold annotations."
    if "XML_PARSE_HUGE" in message:
        return "has a text or an attribute of over 10 MB, which is the limit. Export it without embedded images."
    if "entity" in message.lower():
        return f"has an entity ({message}), and entities are never expanded."
    return f"is not valid XML ({message}). Export it again."


def check_decoded(names: Iterable[Any], source: str) -> None:
    """For the names that matter to a score."""
    for name in (name for name in names if UNREADABLE in str(name)):
        raise InputError(
            f"{source}: {excerpt(name)} is not UTF-8 text, or has an entity, and entities are never expanded. "
            "Save the file as UTF-8, or declare its encoding."
        )


def tag_of(element: Element) -> str:
    """In lower case, and without any namespace."""
    return _plain(element.tag)


@lru_cache(maxsize=1024)
def _plain(*path: str) -> str:
    return "/".join(tag.rpartition("}")[2].lower() for tag in path)


def children(element: Element, *tags: str) -> Iterable[Element]:
    """The elements at the end of a path of tags."""
    found = [element]
    for tag in tags:
        found = [child for parent in found for child in parent if _plain(child.tag) == tag]
    return found


def texts(element: Element) -> dict[str, str]:
    """The text of each child, and of each grandchild as "child/grandchild". Of repeated ones, the last."""
    found: dict[str, str] = {}
    for child in element:
        if len(child):
            tag = child.tag
            for inner in child:
                found[_plain(tag, inner.tag)] = inner.text or ""
        found[_plain(child.tag)] = child.text or ""
    return found


def attributes(element: Element) -> dict[str, str]:
    names = element.keys()
    return dict(zip(_lower(*names), element.values(), strict=True))


@lru_cache(maxsize=1024)
def _lower(*names: str) -> list[str]:
    return [name.lower() for name in names]
