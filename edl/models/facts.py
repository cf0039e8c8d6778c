"""Converting a model to and from its "facts": the JSON metadata of model and ONNX files. Nothing here needs torch."""

from dataclasses import asdict, fields

from edl.core.rule import Rule, UnknownCount
from edl.data.preprocessing.kinds import PREPROCESSING_KINDS
from edl.data.preprocessing.resize import Preprocessing
from edl.migrations import Facts
from edl.models.model import Model
from edl.models.spec import ModelSpec

# A file may hold all of these keys, even those that its kind of preprocessing does not use.
PREPROCESSING_FACTS = ("white", "resized", "resampling", "is_dark_on_light")


def facts_of(model: Model) -> Facts:
    facts: Facts = asdict(model.spec) | rule_facts(model.rule) | {"coverage": model.coverage}
    del facts["preprocessing"]
    return facts | preprocessing_facts(model.preprocessing)


def preprocessing_facts(preprocessing: Preprocessing) -> Facts:
    facts = asdict(preprocessing)
    return {"preparation": preprocessing.name, "image_shape": facts.pop("shape"), **facts}


def take_preprocessing(facts: Facts) -> Preprocessing:
    """Build the preprocessing from `facts`, and remove its keys from them."""
    kind = PREPROCESSING_KINDS[facts.pop("preparation")]
    listed = _take(facts, kind) | {"shape": facts.pop("image_shape")}
    settings: Facts = {name: tuple(value) if isinstance(value, list) else value for name, value in listed.items()}
    for name in PREPROCESSING_FACTS:
        facts.pop(name, None)
    preprocessing = kind(**settings)
    if preprocessing.is_too_large:
        raise ValueError("its sizes are out of range")
    return preprocessing


def take_spec(facts: Facts) -> ModelSpec:
    """Build the model's spec from `facts`, and remove its keys from them."""
    preprocessing = take_preprocessing(facts)
    return ModelSpec(**_take(facts, ModelSpec), preprocessing=preprocessing)


def rule_facts(rule: Rule) -> Facts:
    facts = asdict(rule)
    facts["promises"] = facts.pop("guarantees")  # the key that stored files use
    if rule.calibration_unknowns:
        facts["calibration_unknowns"] = list(rule.calibration_unknowns)
    return facts


def take_rule(facts: Facts) -> Rule:
    """Build the decision rule from `facts`, and remove its keys from them."""
    values = _take(facts, Rule) | {"guarantees": facts.pop("promises", {})}
    if values.get("calibration_unknowns"):
        values["calibration_unknowns"] = UnknownCount(*values["calibration_unknowns"])
    return Rule(**values)


def _take(facts: Facts, kind: type) -> Facts:
    """Remove and return the entries of `facts` that are fields of the dataclass `kind`."""
    return {field.name: facts.pop(field.name) for field in fields(kind) if field.name in facts}
