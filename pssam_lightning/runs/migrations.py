"""Brings a saved model of an earlier format up to today's, one version at a time."""

from typing import Any

from pssam_lightning.models.pursuit.terms import EVERY_ARM

Content = dict[str, Any]
"""A model's index, with its tensors unpacked."""


def _uncertainty(metrics: dict[str, float]) -> Content | None:
    """Format 1 kept only the average effects' errors. The rest take their usual values."""
    errors = [metrics[key] for key in ("ate_se", "att_se", "overlap_effect_se") if key in metrics]
    if not errors:
        return None
    return {"shared": [5 * min(errors) ** 2], "average": [min(errors) ** 2], "information": [0.2]}


def _from_1(content: Content) -> Content:
    """Format 1 had two arms, and a flag for a binary outcome."""
    study = content["study"]
    event, no_event = study.pop("event"), study.pop("no_event")
    study["kind"] = (
        {"kind": "Continuous"} if event is None else {"kind": "Binary", "event": event, "no_event": no_event}
    )
    study["arms"], study["design"] = [study.pop("control"), study.pop("treated")], {}
    for gone in study["exclusions"]:
        gone["by_arm"] = [gone.pop("control"), gone.pop("treated")]
    for model in content["models"]:
        final = model["settings"]["model"]
        for own in (final, *final.get("candidates", {}).values()):
            if own and own["name"] in ("dcn_dropout", "dcn_pd"):
                own["passes"] = 0
        model |= {
            "extent": None,
            "hazards": None,
            "rule": None,
            "uncertainty": _uncertainty(content["metrics"]),
        }
        model["encoding"]["recodings"] = {}
        state = model["outcome"] or {}
        for key, tensor in list(state.items()):
            part = key.rpartition("/")[2]
            if part == "correction":  # a share of the blend's effect, and a constant
                blend, (kept, constant) = key.removesuffix(part), state.pop(key).T[..., None]
                state[f"{blend}effect_weights"] = (kept * state[f"{blend}weights"])[:, None]
                state[f"{blend}constants"] = constant
            elif part == "terms":
                tensor[..., 0].masked_fill_(tensor[..., 0] == 2, EVERY_ARM)
    return content | {"warnings": None}


def _from_2(content: Content) -> Content:
    """Format 2 kept the features in the order of the table's columns, and had one mix of effects."""
    content["study"]["estimand"] = None
    for model in content["models"]:
        model["encoding"]["order"] = list(range(len(model["encoding"]["columns"])))
        if uncertainty := model["uncertainty"]:  # its intervals counted this variance twice
            uncertainty["average"] = [2 * variance for variance in uncertainty["average"]]
        state = model["outcome"] or {}
        for key, tensor in list(state.items()):
            if key.rpartition("/")[2] == "effect_weights":
                blend = key.removesuffix("effect_weights")
                state[f"{blend}rare_weights"] = tensor.new_zeros(tensor.shape)
                state[f"{blend}information"] = tensor.new_zeros(tensor.shape[:2])
    return content


STEPS = {1: _from_1, 2: _from_2}


def migrated(content: Content, version: int) -> Content:
    for earlier, step in STEPS.items():
        if earlier >= version:
            content = step(content)
    return content
