"""One HTML page that loads nothing."""

from collections.abc import Iterable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from pool_stream.domain.wording import printable
from pool_stream.presentation.charts import Chart
from pool_stream.presentation.tables import Table


def render(
    title: str, summary: Sequence[str], notes: Iterable[str], tables: Iterable[Table], charts: Iterable[Chart]
) -> str:
    """`summary` has paragraphs. The first table comes before the charts."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    results, *details = tables
    return environment.get_template("page.html").render(
        title=title, summary=summary, notes=map(printable, notes), results=results, charts=charts, details=details
    )
