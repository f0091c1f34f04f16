"""A study as a page."""

from pool_stream.presentation import page
from pool_stream.simulation.charts import charts
from pool_stream.simulation.study import Study
from pool_stream.simulation.tables import summary, tables


def render(study: Study) -> str:
    return page.render(f"Simulation of {study.pool_id}", [summary(study)], study.notes, tables(study), charts(study))
