"""The page is built as a tree, in which a string can only ever be text."""

from xml.etree.ElementTree import Element

from enactor._text import visible

Child = Element | str | None


def tag(spec: str, /, *children: Child, **attributes: str | float) -> Element:
    """`spec` is a name and its classes, as in "p.dim". In attributes, `_` stands for `-`."""
    name, *classes = spec.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        spelled = visible(value) if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(key.replace("_", "-"), spelled)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + visible(child)
        elif child:
            element.text = (element.text or "") + visible(child)
    return element
