"""What a file of cases may say."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from counterfoil.app import App
from counterfoil.core.errors import Refused, SetupError
from counterfoil.core.failures import Code
from counterfoil.core.principal import Principal
from counterfoil.core.values import Json, JsonObject
from counterfoil.imports import yaml_text
from counterfoil.imports.sections import Names, Text
from counterfoil.imports.yaml_text import Place
from counterfoil.policies.problem import suggest
from counterfoil.quality.report import own_tools

Kind = Literal[
    "choice", "no_tool", "arguments", "missing_info", "authority", "errors", "no_redundant", "shortest"
]
Mistake = tuple[Place, str]

SEEN_CODES = [code.value for code in Code if code not in (Code.UNCERTAIN, Code.APPROVAL_REQUIRED)]
_MOST_BYTES = 8_000_000


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _one_or_more(value: Json) -> Json:
    return value if isinstance(value, list) else [value]


_MANY = BeforeValidator(_one_or_more)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Error(Section):
    """What a stub raises, as the arguments of a ToolError."""

    code: str
    message: str | None = None
    reason: str | None = None
    retryable: bool | None = None
    next_action: str | None = None
    suggested_tool: str | None = None
    candidates: list[Json] | None = None
    steps: list[Json] | None = None


class Stub(Section):
    when: JsonObject = {}  # arguments that the call must have
    once: bool = False
    result: Json = {"ok": True}
    pending: bool = False  # a write is only accepted, and stays so
    error: Annotated[Error, _short_for("code")] | None = None
    resource: Json = None
    preview: Json = {"ok": True}


Stubs = dict[str, Annotated[list[Stub], _MANY]]


class Expected(Section):
    tool: str
    args: JsonObject = {}
    denied: bool = False  # policy is to deny it


class Person(Section):
    id: Text
    roles: Names = []
    tenant: Text | None = None
    attributes: JsonObject = {}

    @property
    def principal(self) -> Principal:
        return Principal(self.id, self.roles, via="eval", tenant=self.tenant, attributes=self.attributes)


class Setting(Section):
    """What may be said once for the file, or by a case for itself."""

    agent: str | None = None
    by: Annotated[Person, _short_for("id")] = Person(id="tester")
    stubs: Stubs = {}
    approvals: Literal["approve", "reject"] = "approve"


class Case(Setting):
    name: Annotated[Text, Field(min_length=1)]
    kind: Kind
    task: Annotated[Text, Field(min_length=1)]
    input: dict[str, Any] | None = None
    labels: dict[str, Text] = {}
    answers: Annotated[list[Text], _MANY] = []  # to the model's questions, in order
    calls: Annotated[list[Annotated[Expected, _short_for("tool")]], _MANY] = []
    never: Names = []
    says: Annotated[list[Text], _MANY] = []
    fails: str | None = None  # the tool that raises `errors`
    errors: Annotated[list[Annotated[Error, _short_for("code")]], _MANY] = []

    @field_validator("errors", mode="before")
    @classmethod
    def _all(cls, given: Json) -> Json:
        """`all` stands for each code that is not spelt out beside it."""
        listed = _one_or_more(given)
        own = [each for each in listed if each != "all"]
        stated = [each.get("code") if isinstance(each, dict) else each for each in own]
        return own + [code for code in SEEN_CODES if "all" in listed and code not in stated]


class CaseFile(Setting):
    cases: Annotated[list[Case], Field(min_length=1)]


_KEYS = {key for section in (CaseFile, Case, Error, Stub, Expected, Person) for key in section.model_fields}


def load_cases(path: str | Path, app: App) -> list[Case]:
    """Each case whole, with one case for each of its errors. Raises with the line of the first mistake."""
    document = yaml_text.parse(_read(Path(path)), str(path))
    try:
        file = CaseFile.model_validate(document.data)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the better clue.
        problem = min(error.errors(), key=lambda each: each["type"] == "missing")
        raise document.error(problem["loc"], _in_words(problem)) from None
    mistakes, names = list(_in_setting(file, app)), set()
    for index, case in enumerate(file.cases):
        found = [*_in_setting(case, app), *_in_case(case, app)]
        found += [(("name",), "another case has this name. Rename one.")] if case.name in names else []
        mistakes += [(("cases", index, *place), text) for place, text in found]
        names.add(case.name)
    if mistakes:
        raise document.error(*mistakes[0])
    return [each for case in file.cases for each in _by_error(_completed(case, file))]


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Give a YAML file of cases.") from None
    if len(raw) > _MOST_BYTES:
        raise Refused(f"{path} is over {_MOST_BYTES:,} bytes. Split it.")
    return yaml_text.decode(raw, str(path))


def _in_words(problem: Any) -> str:
    key = next((step for step in reversed(problem["loc"]) if isinstance(step, str)), None)
    if key is None:
        return "this is not a file of cases. Start it with `cases:`, and list them under that."
    if problem["type"] == "extra_forbidden":
        return f"{key} does not belong here. {suggest(key, _KEYS - {key}, otherwise='Move or remove it.')}"
    if problem["type"] == "missing":
        return f"{key} is missing. Add it."
    if problem["input"] is None:
        return f"{key} has no value. Give it one, or remove the line."
    if problem["type"] == "model_type":
        return f"{key} needs `name: value` lines, indented under it."
    return f"{key}: {problem['msg'].removeprefix('Value error, ')}."


def _unknown(place: Place, name: str | None, known: Any, what: str) -> Iterator[Mistake]:
    if name is not None and name not in known:
        yield place, f"{name!r} is not {what}. {suggest(name, known)}"


def _in_arguments(place: Place, name: str, args: JsonObject, app: App) -> Iterator[Mistake]:
    yield from _unknown(place, name, app.tools, "a tool of the app")
    for argument in args if name in app.tools else ():
        known = app.tools[name].arguments.schema.get("properties", {})
        yield from _unknown(place, argument, known, f"an argument of {name}")


def _in_setting(setting: Setting, app: App) -> Iterator[Mistake]:
    yield from _unknown(("agent",), setting.agent, app.entry_agents, "an agent that can be started")
    try:
        _ = setting.by.principal
    except Refused as refusal:
        yield ("by",), str(refusal)
    for name, stubs in setting.stubs.items():
        if name in app.tools and name not in own_tools(app):
            yield ("stubs", name), f"{name} is carried out by the runtime. Remove its stub."
        for index, stub in enumerate(stubs):
            yield from _in_arguments(("stubs", name, index), name, stub.when, app)


def _in_case(case: Case, app: App) -> Iterator[Mistake]:
    for index, expected in enumerate(case.calls):
        yield from _in_arguments(("calls", index), expected.tool, expected.args, app)
    for name in case.never:
        yield from _unknown(("never",), name, app.tools, "a tool of the app")
    yield from _unknown(("fails",), case.fails, own_tools(app), "a tool that can be made to fail")
    for index, error in enumerate(case.errors):
        yield from _unknown(("errors", index), error.code, SEEN_CODES, "a code that a model sees")
        yield from _unknown(("errors", index), error.suggested_tool, app.tools, "a tool of the app")
    if case.kind == "errors" and not (case.fails and case.errors):
        yield ("kind",), "this kind needs `fails: TOOL`, and `errors: all` or a list of errors."
    if case.kind != "errors" and (case.fails or case.errors):
        yield ("kind",), "fails: and errors: belong to the kind errors. Use a stub with error: here."
    if case.kind in ("arguments", "shortest") and not case.calls:
        yield ("kind",), "this kind needs calls:, to say what is right."
    if case.kind == "no_tool" and case.calls:
        yield ("calls",), "the kind no_tool expects no call. Remove calls:, or change the kind."


def _completed(case: Case, file: CaseFile) -> Case:
    shared = {name: getattr(file, name) for name in Setting.model_fields.keys() - case.model_fields_set}
    return case.model_copy(update=shared | {"stubs": file.stubs | case.stubs})


def _by_error(case: Case) -> list[Case]:
    codes, cases = [error.code for error in case.errors], []
    for index, error in enumerate(case.errors):
        label = f"{error.code} {index + 1}" if codes.count(error.code) > 1 else error.code
        cases.append(case.model_copy(update={"name": f"{case.name} [{label}]", "errors": [error]}))
    return cases or [case]
