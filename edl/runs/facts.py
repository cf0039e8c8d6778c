"""What a model file and an exported one say of their model, as JSON. Nothing here needs torch."""

from dataclasses import asdict, fields
from typing import Any

from edl.applications import form_class
from edl.core.rule import Rule
from edl.data.form import Form
from edl.models.model import Model
from edl.models.spec import ModelSpec

Facts = dict[str, Any]
OF_A_FORM = ("white", "resized", "resampling", "is_dark_on_light")  # a file may have them all, whichever its form has


def facts_of(model: Model) -> Facts:
    facts: Facts = asdict(model.spec) | asdict(model.rule) | {"coverage": model.coverage}
    del facts["form"]
    return facts | form_facts(model.form)


def form_facts(form: Form) -> Facts:
    facts = asdict(form)
    return {"preparation": form.name, "image_shape": facts.pop("shape"), **facts}


def take_form(facts: Facts) -> Form:
    """Removes from `facts` those that it uses."""
    kind = form_class(facts.pop("preparation"))
    listed = _take(facts, kind) | {"shape": facts.pop("image_shape")}
    of_form: Facts = {name: tuple(value) if isinstance(value, list) else value for name, value in listed.items()}
    for name in OF_A_FORM:
        facts.pop(name, None)
    form = kind(**of_form)
    if form.is_too_large:
        raise ValueError("its sizes are out of range")
    return form


def take_spec(facts: Facts) -> ModelSpec:
    """Removes from `facts` those that it uses."""
    facts.setdefault("is_dark_on_light", (facts["mean"] or [0])[0] > 0.5)  # an earlier file shows it only by its mean
    form = take_form(facts)
    return ModelSpec(**_take(facts, ModelSpec), form=form)


def take_rule(facts: Facts) -> Rule:
    return Rule(**_take(facts, Rule))


def _take(facts: Facts, kind: type) -> Facts:
    return {field.name: facts.pop(field.name) for field in fields(kind) if field.name in facts}
