"""A scenario: how much traffic comes when, and who is there to review it. The built-in ones are ordinary files."""

from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from pool_stream.config import values
from pool_stream.config.document import DocumentError, read_document
from pool_stream.config.model import locate
from pool_stream.config.problems import problems_of
from pool_stream.config.settings import Count, Duration, FairnessSettings, Flag, Id, Period, Rate, Section, Size, Text
from pool_stream.domain.errors import UsageError
from pool_stream.domain.formula.labels import read_number
from pool_stream.domain.limits import MAX_CONFIG_BYTES, MAX_REVIEWERS
from pool_stream.domain.rules import HOUR_MS
from pool_stream.domain.wording import shown, suggestion
from pool_stream.simulation.reviewers import Habits

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "scenarios").glob("*.yaml"))}


def _up_to(most: int) -> BeforeValidator:
    def read(value: object) -> float:
        number = read_number(values.text(value))
        if number is None or not 0 <= number <= most:
            raise ValueError(f"it must be a number from 0 to {most:,}, but is {shown(value)}")
        return number

    return BeforeValidator(read)


def _as_list(value: object) -> object:
    if not isinstance(value, list) or not value:
        raise ValueError("it must be a list of one or more entries, each like `- {at: 2h, ...}`")
    return value


class Step(Section):
    at: Duration = 0


S = TypeVar("S", bound=Step)


def _in_order(steps: list[Step]) -> list[Step]:
    if len({step.at for step in steps}) < len(steps):
        raise ValueError("two entries start at the same time; give each its own `at`")
    return sorted(steps, key=lambda step: step.at)


class Shift(Step):
    reviewers: Annotated[int, BeforeValidator(values.whole(0, MAX_REVIEWERS))]


class Flow(Step):
    rate: Annotated[float, _up_to(1_000_000)] | None = None  # new items a second
    load: Annotated[float, _up_to(1_000_000)] | None = None  # the same, as a multiple of the reviewers' mean capacity

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if (self.rate is None) == (self.load is None):
            raise ValueError("give either `rate` (items a second) or `load` (a multiple of the reviewers' capacity)")
        return self


class Stretch(Step):
    until: Duration

    @model_validator(mode="after")
    def _ends_later(self) -> Self:
        if self.until <= self.at:
            raise ValueError("`until` must be later than `at`")
        return self


class Outage(Stretch):
    queue: Id | None = None  # by default the pool's last


class Flood(Flow, Stretch):
    """Spam: items that the classifier rates highly, that hardly anyone sees, and that are not worth a review."""

    risk: Annotated[float, _up_to(1)] = 0.9  # the mean
    accounts: Size = 1


class ExamplePool(Section):
    """The settings of the pool that is used when there is no configuration."""

    capacity: Size = 100_000
    remember: Count = 0
    fairness: FairnessSettings | None = None


_LIST = BeforeValidator(_as_list)
_ORDERED = AfterValidator(_in_order)
LabelName = Literal["risk", "views", "reports", "author"]
ContentLabel = Annotated[LabelName, BeforeValidator(values.choice(*get_args(LabelName)))]


class Scenario(Section):
    about: Text = ""
    duration: Period = 6 * HOUR_MS
    shifts: Annotated[list[Shift], _LIST, _ORDERED]
    outages: Annotated[list[Outage], _LIST] = Field(default=[])
    traffic: Annotated[list[Flow], _LIST, _ORDERED] = Field(default=[Flow.model_construct(load=2)])
    floods: Annotated[list[Flood], _LIST] = Field(default=[])
    authors: Count = 0  # of the items that are no spam; with 0 those have no such label
    dormant: Duration = 0  # the mean time from an item's first recall until anyone sees it
    updates: Flag = False  # whether later views come as updates, and not as recalls
    violating: Annotated[float, _up_to(1)] = 0.05
    labels: dict[ContentLabel, Text] = Field(default={})  # other names for the content's labels
    queues: dict[Id, Rate] = Field(default={"main": 1}, min_length=1)  # weights, when there is no configuration
    pool: ExamplePool = ExamplePool()
    handling: Period = Habits().handling_ms
    spread: Annotated[float, _up_to(3)] = Habits().spread
    lost_outcomes: Annotated[float, _up_to(1)] = 0
    report_every: Duration = 0
    drops_expired: Flag = False  # whether the review tool lets an item go at its `expires_at`
    picks_among: Annotated[int, BeforeValidator(values.whole(1, 100_000))] = 1

    @model_validator(mode="after")
    def _groups_by_author(self) -> Self:
        author = self.label("author")
        if self.pool.fairness and self.pool.fairness.by != author:
            raise ValueError(f"pool.fairness.by must be {shown(author)}, the label that says who posted an item")
        return self

    def habits(self) -> Habits:
        return Habits(self.handling, self.spread, self.lost_outcomes, self.report_every, self.picks_among)

    def label(self, name: LabelName) -> str:
        return self.labels.get(name, name)

    def capacity(self) -> float:
        """The items a second that the reviewers can finish, on average while anyone is on duty."""
        spans = [(shift.reviewers, end - shift.at) for shift, end in self.spans(self.shifts) if shift.reviewers]
        open_ms = sum(length for _, length in spans)
        return sum(count * length for count, length in spans) / open_ms * 1000 / self.handling if spans else 0.0

    def spans(self, steps: list[S]) -> list[tuple[S, int]]:
        """The steps that start within the run, each with its end."""
        steps = [step for step in steps if step.at < self.duration]
        return list(zip(steps, [*(step.at for step in steps[1:]), self.duration], strict=False))

    def staffed_by(self, reviewers: int) -> Self:
        """The same shifts in proportion, with this many reviewers in the largest."""
        most = max(shift.reviewers for shift in self.shifts) or 1
        shifts = [Shift.model_construct(at=s.at, reviewers=-(-s.reviewers * reviewers // most)) for s in self.shifts]
        return self.model_copy(update={"shifts": shifts})


def load_scenario(name: str) -> Scenario:
    """A built-in scenario, or else the file of that name."""
    path = BUILT_IN.get(name, Path(name))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise UsageError(f"{path}: a scenario can have {MAX_CONFIG_BYTES:,} bytes; for recalls, use --trace")
        document = read_document(content.decode(), {})
    except FileNotFoundError:
        raise UsageError(
            f"--scenario: {shown(name)} is no file and not built in ({suggestion(name, BUILT_IN)})"
        ) from None
    except OSError as error:
        raise UsageError(f"{path}: can't read the scenario: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: the scenario is not UTF-8 text; save it as UTF-8") from None
    except DocumentError as error:
        raise UsageError(f"{path}:{error.line}: {error}") from None
    if not isinstance(document.data, dict):
        raise UsageError(f"{path}: a scenario is a mapping, such as `shifts: [{{reviewers: 20}}]`")
    try:
        return Scenario.model_validate(document.data)
    except ValidationError as error:
        problem = problems_of(error)[0]
        raise UsageError(f"{locate(path, document.lines, problem.key)}: {problem}") from None
