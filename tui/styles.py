"""Colours. Views name styles; this says what each name looks like on a dark and on a light screen."""

from functools import cache

from rich.style import Style
from textual.theme import Theme

_COLOURS = {  # dark, light
    "page": ("#14161c", "#fcfcfb"),
    "bar": ("#1f232e", "#eceef2"),
    "selected": ("#252c3d", "#e0e8f7"),
    "text": ("#cfd4df", "#2a2f3a"),
    "strong": ("#f0f2f7", "#10131a"),
    "dim": ("#8a93a6", "#626a7a"),
    "faint": ("#565e70", "#9aa1af"),
    "rule": ("#363c4b", "#c9cdd6"),
    "accent": ("#74a9fa", "#1f5fc4"),
    "tool": ("#5fd0d8", "#0a7078"),
    "keyword": ("#c79bf2", "#8034b8"),
    "good": ("#7fd69e", "#137040"),
    "warn": ("#ebbc5e", "#8f5a00"),
    "bad": ("#f47f8c", "#b42336"),
}
_BACKGROUNDS = ("bar", "selected")
_COMPOUNDS = {"title": "strong", "heading": "accent bold", "live": "accent italic", "badge": "warn reverse bold"}


@cache
def style_of(names: str, dark: bool) -> Style:
    """Several names add up. After "=" comes a style in Rich's own words."""
    style = Style(color=_COLOURS["text"][not dark], bgcolor=_COLOURS["page"][not dark])
    if names.startswith("="):
        return style + Style.parse(names[1:])
    for name in " ".join(_COMPOUNDS.get(name, name) for name in names.split()).split():
        if name in _BACKGROUNDS:
            style += Style(bgcolor=_COLOURS[name][not dark])
        elif name in _COLOURS:
            style += Style(color=_COLOURS[name][not dark], bold=name == "strong" or None)
        else:
            style += Style.parse(name)
    return style


def theme(dark: bool) -> Theme:
    colour = {name: pair[not dark] for name, pair in _COLOURS.items()}
    return Theme(
        "dark" if dark else "light",
        primary=colour["accent"],
        accent=colour["tool"],
        success=colour["good"],
        warning=colour["warn"],
        error=colour["bad"],
        foreground=colour["text"],
        background=colour["page"],
        surface=colour["bar"],
        panel=colour["selected"],
        dark=dark,
    )
