"""Statements that run at every step. SQLAlchemy compiles each once, and the driver runs it from then on.

SQLAlchemy's own execution costs more than SQLite's for a statement this small, and a call makes twenty.
Values pass to the driver and back unconverted, so a boolean column reads as 0 or 1 on SQLite.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import ClauseElement, ColumnElement, Connection, Dialect, bindparam
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Values = Mapping[str, Any]


class Prepared:
    def __init__(self, statement: ClauseElement | Callable[[str], ClauseElement]) -> None:
        """A statement that differs between databases is a function of the dialect's name."""
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}

    def sql(self, dialect: Dialect, names: Values) -> tuple[str, dict[str, Any]]:
        """The text, and the values that it holds itself. An insert or update sets the columns named."""
        key = (dialect.name, *names)
        if key not in self._compiled:
            statement = self._statement(dialect.name) if callable(self._statement) else self._statement
            compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(names)))
            fixed = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
            self._compiled[key] = compiled.string, fixed
        return self._compiled[key]


def one_of(column: ColumnElement[Any], name: str, count: int) -> ColumnElement[bool]:
    """An `IN` of so many values, which `spread` names. SQLAlchemy's own would be compiled anew each time."""
    return column.in_([bindparam(f"{name}{index}") for index in range(count)])


def spread(name: str, values: Sequence[Any]) -> dict[str, Any]:
    return {f"{name}{index}": value for index, value in enumerate(values)}


class Cursor:
    """The driver's cursor on a connection. It fails as the connection itself would."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._cursor = connection.connection.cursor()

    def run(self, statement: Prepared, *each: Values) -> Sequence[Any]:
        """Run it once for each set of values. Returns the rows of the last."""
        sql, fixed = statement.sql(self.connection.dialect, each[0])
        try:
            for values in each:
                self._cursor.execute(sql, {**fixed, **values})
            return self._cursor.fetchall() if self._cursor.description else ()
        except self.connection.dialect.loaded_dbapi.Error as error:
            raise self._wrapped(sql, error) from error

    def _wrapped(self, sql: str, error: Any) -> Any:
        dialect = self.connection.dialect
        if lost := dialect.is_disconnect(error, self.connection.connection, self._cursor):
            self.connection.invalidate()
        return DBAPIError.instance(
            sql, None, error, dialect.loaded_dbapi.Error, connection_invalidated=lost, dialect=dialect
        )
