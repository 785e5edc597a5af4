"""Several selection rules in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from gpubof.core.errors import BadSetting
from gpubof.core.records import Features, Images
from gpubof.core.stage import Stage, clone
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection
from gpubof.selection.iks import IKS
from gpubof.selection.saliency import Saliency


class Chain(Selection):
    """Rules in turn, each learning from and choosing among the points that the last one kept.

    Parameters
    ----------
    rules : list of Selection, optional
        None means `[Saliency(), IKS(threshold=0.5)]`, which keeps about a tenth of dense points, as
        the other rules do by default. `set_params(rules__1__threshold=0.6)` reaches one rule.

    Attributes
    ----------
    rules_ : list of Selection
        Fitted copies of the rules.

    Examples
    --------
    >>> from gpubof import Random
    >>> import numpy as np
    >>> positions = np.array([[x, 0] for x in range(8)])
    >>> features = Features.of([np.eye(8)], [positions], [(1, 8)])
    >>> Chain([Random(keep=0.5), Random(keep=0.5)]).select(features).counts.tolist()
    [2]
    """

    rules_: list[Selection]

    def __init__(self, rules: Sequence[Selection] | None = None) -> None:
        self.rules = rules

    def parts(self) -> Iterator[tuple[str, Stage]]:
        rules = self._given_rules()
        for index, rule in enumerate(rules if isinstance(rules, list | tuple) else []):
            if isinstance(rule, Stage):
                yield f"rules.{index}", rule

    def check(self) -> None:
        rules = self._given_rules()
        if not (isinstance(rules, list | tuple) and all(isinstance(r, Selection) for r in rules)):
            raise BadSetting("rules", rules, "a list of selection rules")

    def check_learnt(self) -> None:
        if len(self.rules_) != len(self._given_rules()):
            raise ValueError(f"the chain has {len(self.rules_)} fitted rules")

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `rules__N__SETTING` is a setting of the rule at index N."""
        inner = {key: params.pop(key) for key in list(params) if key.startswith("rules__")}
        super().set_params(**params)
        for key, value in inner.items():
            self.rules = self._given_rules()
            index, _, setting = key.removeprefix("rules__").partition("__")
            if not (index.isdecimal() and int(index) < len(self.rules) and setting):
                raise BadSetting(key, value, f"rules__N__SETTING, with N below {len(self.rules)}")
            self.rules[int(index)].set_params(**{setting: value})
        return self

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Fit each rule on the training points that the rules before it keep."""
        self.check()
        self.rules_ = []
        for rule in self._given_rules():
            self.rules_.append(clone(rule).fit(training, context))
            training = training.then(partial(_apply, self.rules_[-1], context))
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep the points that are left after every rule."""
        self.check()
        for rule in getattr(self, "rules_", None) or self._given_rules():
            features = rule.select(features, images, context)
        return features

    def _given_rules(self) -> Sequence[Selection]:
        return [Saliency(), IKS(threshold=0.5)] if self.rules is None else self.rules


def _apply(rule: Selection, context: Context, batch: Batch) -> Batch:
    return replace(batch, features=rule.select(batch.points, batch.images, context))
