"""Charts as SVG without scripts. No user's text goes into them."""

from dataclasses import dataclass
from typing import Any

from pygal.style import Style

_FONT = "system-ui, sans-serif"


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    svg: str
    caption: str = ""


def settings(colours: list[str]) -> dict[str, Any]:
    """For any of pygal's charts."""
    sizes = dict.fromkeys(("label_font_size", "major_label_font_size", "legend_font_size", "title_font_size"), 13)
    style = Style(
        background="#fff",
        plot_background="#fff",
        foreground="#333",
        foreground_strong="#333",
        foreground_subtle="#999",
        guide_stroke_color="#e2e2e2",
        major_guide_stroke_color="#e2e2e2",
        font_family=_FONT,
        stroke_width=2,
        stroke_opacity=1,
        opacity=1,
        colors=colours,
        **sizes,
    )
    return {
        "width": 640,
        "height": 340,
        "margin": 12,
        "js": [],
        "style": style,
        "legend_at_bottom": True,
        "truncate_legend": -1,
        "truncate_label": -1,
        "max_scale": 8,
        "value_formatter": lambda value: f"{value:,.10g}",
    }


def drawn(title: str, chart: Any, caption: str = "") -> Chart:
    chart.uuid = "".join(filter(str.isalpha, title))  # in place of a random one: the same result gives the same file
    chart.add_xml_filter(_without_extras)
    return Chart(title, chart.render(is_unicode=True, disable_xml_declaration=True), caption)


def _without_extras(root: Any) -> Any:
    """Removes pygal's script, its dated comments, and a title that browsers would show as a tooltip."""
    for parent in list(root.iter()):
        for child in list(parent):
            if not isinstance(child.tag, str) or child.tag in ("script", "title"):
                parent.remove(child)
    return root
