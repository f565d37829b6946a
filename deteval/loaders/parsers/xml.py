"""XML files, parsed by lxml with entities and the network off. Names are read in any letter case."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, cast

from deteval.exceptions import InputError, excerpt
from deteval.loaders.parsers.files import read_files

Element = Any
_DECLARATION = re.compile(rb"""<\?xml(?:[^>]*?encoding\s*=\s*["']([\w.-]+)["'])?[^>]*\?>""")


def read_xml(folder: str, names: Sequence[str], threads: int) -> Iterator[tuple[str, Element]]:
    """Each file's path and root element."""
    from lxml import etree

    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, load_dtd=False, remove_comments=True, remove_pis=True
    )
    files = read_files(folder, names, b"\0", threads)
    for index in range(len(names)):
        path, content = files.path(index), files.content(index).lstrip()
        try:
            root = etree.fromstring(content, parser)
        except etree.XMLSyntaxError as error:
            try:
                root = etree.fromstring(_as_tools_mean_it(content), parser)
            except (etree.XMLSyntaxError, LookupError, ValueError):
                raise InputError(f"{path} {_problem(error.msg)}") from None
        if (declarations := cast(Any, root.getroottree().docinfo).internalDTD) is not None:
            entity: Element
            for entity in chain(declarations.iterentities(), root.iter(etree.Entity)):
                raise InputError(f"{path} has the entity {excerpt(entity.name)}, and entities are never expanded.")
        yield path, root


def _as_tools_mean_it(content: bytes) -> str:
    """Labelling tools write an image's path as it is: with a bare ampersand, or in the system's own encoding."""
    declared = _DECLARATION.match(content)
    text = content[declared.end() if declared else 0 :].decode(
        ((declared and declared[1]) or b"utf-8").decode(), "replace"
    )
    return re.sub(r"&(?!#?\w+;)", "&amp;", text)


def _problem(message: str) -> str:
    if "Excessive depth" in message:
        return "nests its elements too deeply to hold annotations."
    if "entity" in message.lower():
        return f"has an entity ({message}), and entities are never expanded."
    return f"is not valid XML ({message}). Export it again."


def check_decoded(names: Iterable[Any], source: str) -> None:
    """For the names that matter to a score."""
    for name in (name for name in names if "\N{REPLACEMENT CHARACTER}" in str(name)):
        raise InputError(
            f"{source}: {excerpt(name)} is not UTF-8 text. Save the file as UTF-8, or declare its encoding."
        )


def tag_of(element: Element) -> str:
    """In lower case, and without any namespace."""
    return str(element.tag.rpartition("}")[2].lower())


def children(element: Element, *tags: str) -> Iterable[Element]:
    """The elements at the end of a path of tags."""
    found = [element]
    for tag in tags:
        found = [child for parent in found for child in parent if tag_of(child) == tag]
    return found


def texts(element: Element) -> dict[str, str]:
    """The text of each child, and of each grandchild as "child/grandchild". Of repeated ones, the first."""
    found: dict[str, str] = {}
    for child in element:
        found.setdefault(tag := tag_of(child), child.text or "")
        for inner in child if len(child) else ():
            found.setdefault(f"{tag}/{tag_of(inner)}", inner.text or "")
    return found


def attributes(element: Element) -> dict[str, str]:
    return {name.lower(): value for name, value in element.items()}
