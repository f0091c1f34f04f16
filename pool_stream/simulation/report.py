"""A study as one HTML page that loads nothing."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pool_stream.domain.wording import printable
from pool_stream.simulation.charts import charts
from pool_stream.simulation.study import Study
from pool_stream.simulation.tables import summary, tables


def render(study: Study) -> str:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    results, *details = tables(study)
    return environment.get_template("report.html").render(
        pool_id=study.pool_id,
        summary=summary(study),
        notes=map(printable, study.notes),
        results=results,
        charts=charts(study),
        details=details,
    )
