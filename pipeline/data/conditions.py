"""SQL conditions on the catalogue's columns, as `where` and `boost` take them.

A condition is parsed, and each node of its tree is turned into a polars expression here. No text of a caller's is ever
run, so only what this file lists can happen.
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import polars as pl
lazy import sqlglot
lazy from sqlglot import exp

from freshrec.pipeline.data.attributes import ATTRIBUTE_DTYPES, FLAG_WORDS, AttributeType
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.units import parse_moment

_DEEPEST = 40
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_FUNCTIONS = "abs, coalesce, contains, length, lower, upper"
_COMPARISONS = frozendict(
    eq=operator.eq, neq=operator.ne, lt=operator.lt, lte=operator.le, gt=operator.gt, gte=operator.ge
)
_ARITHMETIC = frozendict(add=operator.add, sub=operator.sub, mul=operator.mul, div=operator.truediv)

type Params = Mapping[str, str | tuple[str, ...] | None]
"""Values as text. Each takes the type of what it is compared with."""
type Column = tuple[pl.Expr, AttributeType]
type _Term = Column | str | None
"""A typed expression, a value that has no type yet, or NULL."""


class _Quoted(str):
    """A value that was written in quotes."""


@dataclass(frozen=True)
class Condition:
    """A condition with all its values, so that equal ones hold for the same items."""

    text: str
    params: Params
    item: Mapping[str, Any] | None
    """The values of the `item.` columns that it names; None if the request has no item."""

    def expression(self, column: Callable[[str], Column]) -> pl.Expr:
        """`column` gives each column by its name, or raises."""
        return _Translator(self, column).truth(_parse(self.text))


def check_condition(text: str, column: Callable[[str], Column] | None = None) -> None:
    """Raise if a condition is wrong whatever its values are. Without `column`, any name passes for a column's."""
    params = dict.fromkeys(node.name for node in _parse(text).find_all(exp.Placeholder))
    condition = Condition(text, params, dict.fromkeys(item_columns(text)))
    _Translator(condition, column or (lambda _: None)).truth(_parse(text))


def named_params(text: str, params: Params) -> Params:
    """Those that a condition names. The others would only keep equal conditions apart in a cache."""
    names = {node.name for node in _parse(text).find_all(exp.Placeholder)}
    return frozendict({name: value for name, value in params.items() if name in names})


def item_columns(text: str) -> list[str]:
    """The names that follow `item.` in a condition."""
    return [node.name for node in _parse(text).find_all(exp.Column) if node.table.lower() == "item"]


@lru_cache(maxsize=1024)
def _parse(text: str) -> exp.Expr:
    try:
        trees = sqlglot.Dialect().parse_into(exp.Condition, text)
    except sqlglot.errors.SqlglotError, RecursionError:
        raise FreshrecError(
            f"Cannot read the condition {text[:200]!r}. Write it as in price > 5 AND brand = 'Acme', "
            f"nested at most {_DEEPEST} deep, with no word of SQL as a :name."
        ) from None
    if len(trees) != 1 or trees[0] is None:
        raise FreshrecError(f"Give exactly one condition, not {text[:200]!r}.")
    level = [trees[0]]
    for _ in range(_DEEPEST):
        if not (level := [child for node in level for child in _children(node)]):
            return trees[0]
    raise FreshrecError(f"A condition may be nested at most {_DEEPEST} deep.")


def _children(node: exp.Expr) -> list[exp.Expr]:
    """A chain of ANDs, or of ORs, is one level."""
    return list(node.flatten(unnest=False) if isinstance(node, exp.And | exp.Or) else node.iter_expressions())


class _Translator:
    def __init__(self, condition: Condition, column: Callable[[str], Column | None]) -> None:
        self._condition, self._column = condition, column

    def truth(self, node: exp.Expr) -> pl.Expr:
        """A number is true unless it is 0, since a column of only 0 and 1 is one of numbers."""
        term = self._term(node)
        return term[0] != 0 if _type_of(term) == "number" and isinstance(term, tuple) else _typed(term, "flag", node)

    def _term(self, node: exp.Expr) -> _Term:
        """No operand may be used twice in the expression, which would double its size at every level."""
        match node:
            case exp.Paren():
                return self._term(node.this)
            case exp.Null():
                return None
            case exp.Literal() | exp.Boolean():
                return _Quoted(node.this) if node.is_string else str(node.this)
            case exp.Placeholder():
                value = self._param(node)
                return _literal(value, "list") if isinstance(value, tuple) else value
            case exp.Column():
                return self._named(node)
            case exp.Cast() if node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
                time = self._as(node.this, "time")
                return time.dt.truncate("1d") if node.to.is_type("date") else time, "time"
            case exp.Neg() | exp.Abs():
                number = self._as(node.this, "number")
                return -number if isinstance(node, exp.Neg) else number.abs(), "number"
            case exp.Binary() if node.key in _ARITHMETIC:
                left, right = self._as(node.this, "number"), self._as(node.expression, "number")
                return _ARITHMETIC[node.key](left, right.replace(0, None) if node.key == "div" else right), "number"
            case exp.Lower() | exp.Upper():
                text = self._as(node.this, "text").str
                return text.to_lowercase() if isinstance(node, exp.Lower) else text.to_uppercase(), "text"
            case exp.Length():
                term = self._term(node.this)
                is_list = _type_of(term) == "list"
                length = (
                    _typed(term, "list", node).list.len() if is_list else _typed(term, "text", node).str.len_chars()
                )
                return length.cast(pl.Float64), "number"
            case exp.Coalesce():
                terms = [self._term(one) for one in (node.this, *node.expressions)]
                if not any(map(_type_of, terms)):
                    return next((term for term in terms if term is not None), None)
                values, kind = _alike(terms, node)
                return pl.coalesce(values), kind
        return self._predicate(node), "flag"

    def _predicate(self, node: exp.Expr) -> pl.Expr:
        match node:
            case exp.And() | exp.Or():
                combine = pl.all_horizontal if isinstance(node, exp.And) else pl.any_horizontal
                return combine(*map(self.truth, _children(node)))
            case exp.Not():
                return ~self.truth(node.this)
            case exp.Is() if isinstance(node.expression, exp.Null):
                (value,), kind = _alike([self._term(node.this)], node)
                return (value.list.len() == 0).fill_null(True) if kind == "list" else value.is_null()
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                return self.truth(node.this).eq_missing(node.expression.this)
            case exp.Binary() if node.key in _COMPARISONS:
                return _compared(node.key, self._term(node.this), self._term(node.expression), node)
            case exp.Between() if not node.args.get("symmetric"):
                (value, low, high), kind = _alike([self._term(node.args[n]) for n in ("this", "low", "high")], node)
                if kind != "list":
                    return value.is_between(low, high)
            case exp.In() if not (node.args.get("query") or node.args.get("unnest") or node.this.find(exp.In)):
                return self._among(node)
            case exp.Like() | exp.ILike() if not isinstance(pattern := self._term(node.expression), tuple):
                if pattern is None:
                    return _typed(None, "flag", node)
                wildcards = re.sub("%+", "%", pattern)
                regex = "".join({"%": ".*", "_": "."}.get(one) or pl.escape_regex(one) for one in wildcards)
                found = self._as(node.this, "text").str.contains(f"(?s{'i' * isinstance(node, exp.ILike)})^{regex}$")
                return ~found if node.args.get("negate") else found
            case exp.Contains():
                whole, part = self._term(node.this), self._term(node.expression)
                if _type_of(whole) == "list":
                    return _compared("eq", whole, part, node)
                return _typed(whole, "text", node).str.contains(_typed(part, "text", node), literal=True)
        raise FreshrecError(
            f"A condition cannot have {_shown(node)}. It may compare columns and values, with AND, OR, NOT, IN, "
            f"BETWEEN, LIKE, ILIKE, IS NULL, arithmetic, and the functions {_FUNCTIONS}."
        )

    def _among(self, node: exp.In) -> pl.Expr:
        value, options = self._term(node.this), list[_Term]()
        for one in node.expressions or filter(None, [node.args.get("field")]):
            several = self._param(one) if isinstance(one, exp.Placeholder) else None
            options += several if isinstance(several, tuple) else [self._term(one)]
        # Plain values are looked up at once, because there may be thousands.
        plain = [one for one in options if isinstance(one, str)]
        kind = _common_type([value, *plain])
        if kind == "list":
            found = _shares(_typed(value, kind, node), pl.lit(plain or [""], ATTRIBUTE_DTYPES[kind]))
        else:
            values = pl.Series([_value(one, kind, node) for one in plain], dtype=ATTRIBUTE_DTYPES[kind])
            found = _typed(value, kind, node).is_in(values.implode())
        others = (_compared("eq", value, one, node) for one in options if not isinstance(one, str))
        return pl.any_horizontal(found, *others)

    def _named(self, node: exp.Column) -> _Term:
        if node.table.lower() not in ("", "item") or node.db:
            raise FreshrecError(f"There is no column {_shown(node)}. Only `item.` may stand before a name.")
        if (column := self._column(node.name)) is None or not node.table:
            return column
        if self._condition.item is None:
            raise FreshrecError(f"{_shown(node)} is of the first of the request's items. Here there is none.")
        return _literal(self._condition.item[node.name], column[1])

    def _param(self, node: exp.Placeholder) -> str | tuple[str, ...] | None:
        if node.name not in self._condition.params:
            raise FreshrecError(f"The condition needs a value for :{node.name}. Give it in params.")
        return self._condition.params[node.name]

    def _as(self, node: exp.Expr, kind: AttributeType) -> pl.Expr:
        return _typed(self._term(node), kind, node)


def _compared(how: str, left: _Term, right: _Term, node: exp.Expr) -> pl.Expr:
    """A list equals a text if it has that text, and another list if they share one."""
    if left is None or right is None:
        return _typed(None, "flag", node)
    if "list" not in (_type_of(left), _type_of(right)):
        compared: pl.Expr = _COMPARISONS[how](*_alike([left, right], node)[0])
        return compared
    if how not in ("eq", "neq"):
        raise FreshrecError(f"Lists have no order, in {_shown(node)}. Use =, !=, IN or contains.")
    found = _shares(
        *(
            _typed(one, "list", node)
            if _type_of(one) == "list"
            else pl.concat_list(_typed(one, "text", node)).list.drop_nulls()
            for one in (left, right)
        )
    )
    return found if how == "eq" else ~found


def _shares(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    """In any letter case, as the option `category` matches. An empty list is null."""
    filled = (one.list.len() > 0) & (other.list.len() > 0)
    one, other = (side.list.eval(pl.element().str.to_lowercase()) for side in (one, other))
    return pl.when(filled).then(one.list.set_intersection(other).list.len() > 0)


def _alike(terms: list[_Term], node: exp.Expr) -> tuple[list[pl.Expr], AttributeType]:
    kind = _common_type(terms)
    return [_typed(term, kind, node) for term in terms], kind


def _common_type(terms: list[_Term]) -> AttributeType:
    """That of the first term that has one. Values alone are numbers if they all read as such, and none is quoted."""
    if typed := next(filter(None, map(_type_of, terms)), None):
        return typed
    values = [term for term in terms if isinstance(term, str)]
    numbers = (not isinstance(one, _Quoted) and (one.lower() in FLAG_WORDS or _NUMBER.fullmatch(one)) for one in values)
    return "number" if all(numbers) else "text"


def _literal(value: object, kind: AttributeType) -> _Term:
    if value is None or value == ():
        return None
    return pl.lit(list(value) if isinstance(value, tuple) else value, ATTRIBUTE_DTYPES[kind]), kind


def _type_of(term: _Term) -> AttributeType | None:
    return term[1] if isinstance(term, tuple) else None


def _typed(term: _Term, kind: AttributeType, node: exp.Expr) -> pl.Expr:
    if not isinstance(term, tuple):
        return pl.lit(None if term is None else _value(term, kind, node), ATTRIBUTE_DTYPES[kind])
    if term[1] != kind:
        raise FreshrecError(f"In {_shown(node)}, a value of the type {term[1]} stands where a {kind} is needed.")
    return term[0]


def _value(text: str, kind: AttributeType, node: exp.Expr) -> object:
    word = text.strip().lower()
    try:
        match kind:
            case "number":
                return float(FLAG_WORDS.get(word, word))
            case "flag":
                return {"1": True, "0": False}[FLAG_WORDS.get(word, word)]
            case "time":
                return parse_moment(text)
    except KeyError, ValueError:
        raise FreshrecError(f"In {_shown(node)}, {text[:80]!r} is not a {kind}.") from None
    return [text] if kind == "list" else text


def _shown(node: exp.Expr) -> str:
    return f"`{node.sql()[:120]}`"
