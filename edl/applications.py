"""The applications, by the name that a model file has for the form of their inputs.

They are named rather than imported, so that each loads only for its own models and the core imports none.
"""

import pkgutil
from typing import TYPE_CHECKING

from edl.options import READER, Options, is_pretrained

if TYPE_CHECKING:
    from edl.apps.application import Application
    from edl.data.form import Form

# Each one's form, which needs no torch, and the object that owns the rest of its behaviour.
APPLICATIONS = {
    "resize": ("edl.data.form:Form", "edl.apps.application:Application"),
    "digit": ("edl.apps.handwriting.form:DigitForm", "edl.apps.handwriting.application:Handwriting"),
    "photo": ("edl.apps.photos.form:PhotoForm", "edl.apps.photos.application:Photos"),
    "number": ("edl.apps.numbers.form:NumberForm", "edl.apps.numbers.application:Numbers"),
}


def form_class(name: str) -> "type[Form]":
    found: type[Form] = pkgutil.resolve_name(APPLICATIONS[name][0])
    return found


def application_named(name: str) -> "Application":
    found: Application = pkgutil.resolve_name(APPLICATIONS[name][1])()
    return found


def application_for(options: Options) -> "Application":
    """The one that a run's model calls for. Otherwise the data's form decides, once it is read."""
    if options.model == READER:
        return application_named("number")
    return application_named("photo" if is_pretrained(options.model) else "resize")
