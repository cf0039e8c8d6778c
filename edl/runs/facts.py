"""What a model file and an exported one say of their model, as JSON. Nothing here needs torch."""

from dataclasses import asdict, fields
from typing import Any

from edl.applications import form_class
from edl.core.rule import Rule
from edl.models.model import Model
from edl.models.spec import ModelSpec

Facts = dict[str, Any]
OF_A_FORM = ("white", "resized", "resampling")  # a file may have them all, whichever its form has


def facts_of(model: Model) -> Facts:
    facts: Facts = asdict(model.spec) | asdict(model.rule) | {"coverage": model.coverage}
    form = facts.pop("form")
    return facts | {"preparation": model.form.name, "image_shape": form.pop("shape"), **form}


def take_spec(facts: Facts) -> ModelSpec:
    """Removes from `facts` those that it uses."""
    kind = form_class(facts.pop("preparation"))
    listed = _take(facts, kind) | {"shape": facts.pop("image_shape")}
    of_form: Facts = {name: tuple(value) if isinstance(value, list) else value for name, value in listed.items()}
    for name in OF_A_FORM:
        facts.pop(name, None)
    spec = ModelSpec(**_take(facts, ModelSpec), form=kind(**of_form))
    if spec.form.is_too_large:
        raise ValueError("its sizes are out of range")
    return spec


def take_rule(facts: Facts) -> Rule:
    return Rule(**_take(facts, Rule))


def _take(facts: Facts, kind: type) -> Facts:
    return {field.name: facts.pop(field.name) for field in fields(kind) if field.name in facts}
