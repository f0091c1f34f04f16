"""The intake benchmark's table and chart, from the medians of each workload and contender."""

import pygal
from pygal.style import Style
from rich import box
from rich.table import Table

from benchmarks.race import CONTENDERS

# Okabe and Ito's colours
COLOURS = {"pool-stream": "#0072b2", "batched": "#e69f00", "quix": "#009e73"}
COLUMNS = ("Events", "A second", "Worker µs", "Redis µs", "Bytes/item", "Peak MB")


def table(medians):
    rows = Table("Workload", "Contender", box=box.MARKDOWN)
    for title in COLUMNS:
        rows.add_column(title, justify="right")
    for workload, results in medians.items():
        for index, (name, result) in enumerate(results.items()):
            rows.add_row(
                "" if index else workload,
                CONTENDERS[name].title,
                f"{result.recalls + 1:,.0f}",
                f"{result.rate:,.0f}",
                f"{result.worker_us:.1f}",
                f"{result.redis_us:.1f}" if result.item_bytes else "",
                f"{result.item_bytes:,.0f}" if result.item_bytes else "",
                f"{result.peak_mb:.0f}",
            )
    return rows


def chart(medians):
    names = [name for name in COLOURS if any(name in results for results in medians.values())]
    style = Style(
        background="#fff",
        plot_background="#fff",
        foreground="#333",
        foreground_strong="#333",
        guide_stroke_color="#e2e2e2",
        major_guide_stroke_color="#e2e2e2",
        font_family="system-ui, sans-serif",
        opacity=1,
        colors=[COLOURS[name] for name in names] or ["#888"],
        value_font_size=10,
        **dict.fromkeys(("label_font_size", "major_label_font_size", "legend_font_size"), 13),
    )
    bars = pygal.Bar(
        title="Thousands of events a second, one process",
        width=960,
        height=400,
        js=[],
        style=style,
        x_labels=list(medians),
        legend_at_bottom=True,
        legend_at_bottom_columns=len(COLOURS),
        truncate_legend=-1,
        print_values=True,
        print_values_position="top",
        max_scale=8,
        value_formatter=lambda value: f"{value:.0f}" if value >= 10 else f"{value:.2g}",
    )
    bars.uuid = "intake"  # in place of a random one
    for name in names:
        bars.add(CONTENDERS[name].title, [one[name].rate / 1000 if name in one else None for one in medians.values()])
    bars.add_xml_filter(_without_script)
    return bars.render(is_unicode=True)


def _without_script(root):
    for parent in list(root.iter()):
        for child in list(parent):
            if not isinstance(child.tag, str) or child.tag == "script":
                parent.remove(child)
    return root
