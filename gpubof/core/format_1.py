"""Model format 1, which releases 0.1 and 0.2 wrote, brought up to format 2.

Format 1 holds one estimator with its five stages side by side. Format 2 holds an engine with a list
of channels and the classifier. What has changed within a stage is left to that stage's `migrate`.
"""

from typing import Any

_CHANNEL_SETTINGS = ("features", "selection", "vocabulary", "encoding")
_CHANNEL_LEARNT = ("features_", "selection_", "encoding_")


def upgraded(tree: dict[str, Any]) -> dict[str, Any]:
    """The format 2 tree of a format 1 model. It names the same tensors."""
    settings, learnt = dict(tree["settings"]), dict(tree["learnt"])
    channel = {
        "class": "gpubof.Channel",
        "settings": {name: settings.pop(name) for name in _CHANNEL_SETTINGS},
        "learnt": {},
    }
    stages = {name: learnt.pop(name) for name in _CHANNEL_LEARNT}
    fitted = {**channel, "learnt": {**stages, "layout_": None}}
    return {
        "class": "gpubof.Engine",
        "settings": {**settings, "channels": [channel]},
        "learnt": {"classifier_": None, **learnt, "channels_": [fitted], "reading_rule_": 1},
    }
