"""A model as a list of plain steps, whatever file it came from, and the tracing of them into the graph."""

from __future__ import annotations

import functools
import graphlib
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernel_core.errors import InputError, ModelError
from kernel_core.network.graph import Kind, Node, Tensor
from kernel_core.network.readers import limits

REMEDY = (
    "To test this model, pass a function that runs it, with randomize=0.5: "
    "kc.selective_test(function, image, sigma=..., randomize=0.5)."
)
Rule = Callable[..., Any]


class Inexact(ModelError):
    """A rule was asked for something that the engine cannot treat exactly. The tracer adds the layer's name."""


@dataclass(frozen=True)
class Ref:
    """Stands for output number ``index`` of the step called ``key``."""

    key: Any
    index: int = 0


@dataclass(frozen=True, eq=False)
class Step:
    """One call of one layer: ``rule(*args, **options)``, with every `Ref` in them replaced by its value.

    A rule takes the settings that its signature names, and any other is refused. ``extras`` are passed only to a
    rule that names them: they are facts about the file, and settings known not to change the result.
    """

    name: str
    kind: str
    args: Sequence[Any]
    options: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name[:200]!r} ({self.kind[:80]})"

    @functools.cached_property
    def refs(self) -> list[Ref]:
        found: list[Ref] = []
        substitute((self.args, self.options), found.append)
        return found


def substitute(value: Any, lookup: Callable[[Ref], Any]) -> Any:
    """``value`` with each `Ref` in it replaced."""
    if isinstance(value, Ref):
        return lookup(value)
    if isinstance(value, list | tuple):
        return type(value)(substitute(item, lookup) for item in value)
    if isinstance(value, dict):
        return {key: substitute(item, lookup) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*substitute((value.start, value.stop, value.step), lookup))
    return value


def needed(steps: dict[Hashable, Step], output: Ref) -> dict[Hashable, Step]:
    """The steps that ``output`` depends on, each after its inputs."""
    parents: dict[Hashable, list[Hashable]] = {}
    waiting = [output.key]
    while waiting:
        key = waiting.pop()
        if key not in steps:
            raise ModelError(f"The model file is damaged: it uses {key!r:.200}, which nothing in it computes.")
        if key not in parents:
            parents[key] = [ref.key for ref in steps[key].refs]
            waiting.extend(parents[key])
    try:
        return {key: steps[key] for key in graphlib.TopologicalSorter(parents).static_order()}
    except graphlib.CycleError:
        raise ModelError("The model file is damaged: its layers form a loop.") from None


@functools.cache
def _parameters(rule: Rule) -> frozenset[str] | None:
    """The settings that a rule names, or None if it takes any."""
    parameters = inspect.signature(rule).parameters.values()
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else frozenset(p.name for p in parameters)


@contextmanager
def _blaming(step: Step) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # weights that are not finite are refused where they are used
            yield
    except Inexact as error:
        raise ModelError(f"Layer {step} cannot be treated exactly. {error} {REMEDY}") from None
    except InputError as error:
        raise type(error)(f"Layer {step}: {error}") from None
    except Exception as error:  # the settings come from the file, and may be anything
        raise ModelError(f"Layer {step} has settings or weights that do not fit its input: {error!s:.300}") from error


@dataclass(frozen=True, eq=False)
class Tracer:
    """Builds the graph of ``output``, in the file's own layout, from the value of the one step of kind "Input"."""

    steps: dict[Hashable, Step]
    output: Ref
    find_rule: Callable[[str], Rule | None]

    def __post_init__(self) -> None:
        inputs = [step for step in self.steps.values() if step.kind == "Input"]
        if len(inputs) != 1:
            names = ", ".join(repr(step.name[:80]) for step in inputs[:5]) or "none"
            raise ModelError(f"The model must have one input, the image, but has {len(inputs)} ({names}). {REMEDY}")
        own = ("Input", "If")
        unknown = [s for s in self.steps.values() if s.kind not in own and self.find_rule(s.kind) is None]
        if names := ", ".join(list(dict.fromkeys(map(str, unknown)))[:5]):
            more = " and others" if len(unknown) > 5 else ""
            raise ModelError(f"Layer {names}{more} cannot be treated exactly. {REMEDY}")

    def __call__(self, x: Tensor) -> Any:
        values: dict[Hashable, Any] = {key: x for key, step in self.steps.items() if step.kind == "Input"}
        ledger = _Ledger(x)

        def lookup(ref: Ref) -> Any:
            value = values[ref.key]
            outputs = value if isinstance(value, list) else [value]
            if not 0 <= ref.index < len(outputs):
                raise Inexact(f"It uses output {ref.index} of {self.steps[ref.key]}, which is not available.")
            return outputs[ref.index]

        stack = [self.output.key]
        while stack:
            key = stack.pop()
            if key in values:
                continue
            step = self.steps[key]
            with _blaming(step):
                refs = _branch(step, values, lookup) if step.kind == "If" else step.refs
                if missing := [ref.key for ref in refs if ref.key not in values]:
                    stack += [key, *reversed(missing)]
                    continue
                values[key] = [lookup(ref) for ref in refs] if step.kind == "If" else self._apply(step, lookup)
            ledger.enter(step, values[key])
        with _blaming(self.steps[self.output.key]):
            return lookup(self.output)

    def _apply(self, step: Step, lookup: Callable[[Ref], Any]) -> Any:
        rule = self.find_rule(step.kind)
        assert rule is not None
        named = _parameters(rule)
        options = substitute(step.options, lookup)
        for name in () if named is None else sorted(options.keys() - named):
            if (value := options.pop(name)) is not None and value is not False:
                raise Inexact(f"Its setting {name!r:.80} is not supported.")
        extras = {name: value for name, value in step.extras.items() if named is None or name in named}
        return rule(*substitute(step.args, lookup), **(options | extras))


def _branch(step: Step, values: dict[Hashable, Any], lookup: Callable[[Ref], Any]) -> list[Ref]:
    """What an If needs next: its condition, then the outputs of the branch taken. The other may not even run."""
    condition, then, otherwise = step.args
    if condition.key not in values:
        return [condition]
    if isinstance(lookup(condition), Tensor):
        raise Inexact("It branches on the image's values.")
    return then if lookup(condition) else otherwise


class _Ledger:
    """Watches the graph grow: its size, and that nothing is computed from a softmax."""

    def __init__(self, x: Tensor):
        self.seen = {x.node}
        self.softmax: dict[Node, Step] = {}
        self.tables = self.constants = 0

    def enter(self, step: Step, result: Any) -> None:
        values = result if isinstance(result, list) else [result]
        self.constants += sum(value.size for value in values if isinstance(value, np.ndarray) and step.refs)
        limits.check(self.constants, limits.MAX_WEIGHTS, "computed constants")
        waiting = [value.node for value in values if isinstance(value, Tensor)]
        new = []
        while waiting:
            if (node := waiting.pop()) not in self.seen:
                self.seen.add(node)
                new.append(node)
                waiting.extend(node.inputs)
        for node in reversed(new):
            self.tables += node.taps.size + node.weights.size
            source = next((self.softmax[parent] for parent in node.inputs if parent in self.softmax), None)
            if source and node.kind is not Kind.GATHER:
                raise ModelError(f"Layer {source} cannot be treated exactly. A softmax can only come last. {REMEDY}")
            if source or node.kind is Kind.SOFTMAX:
                self.softmax[node] = source or step
        limits.check(self.tables, limits.MAX_GRAPH_NUMBERS, "numbers in its tables at this size of image")
