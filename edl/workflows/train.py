"""`edl train`: the stages of the recipe in experiment.py, and starting an experiment."""

from collections.abc import Callable

from edl.console import say
from edl.core.prediction import Prediction
from edl.runs.model_files import save_model
from edl.runs.request import Request
from edl.training.configs import RunConfigs
from edl.training.experiment_files import project_experiment
from edl.training.fitting import fit_density_and_scale, fit_rule
from edl.training.isolation import isolated_labml
from edl.workflows.finishing import score_run
from edl.workflows.preparation import load

__all__ = ["fit", "launch", "load", "score"]


def launch(request: Request, experiment: Callable[[Request], None] | None = None) -> None:
    """Run a labml experiment: the project's experiment.py, unless another is given."""
    with isolated_labml():
        (experiment or project_experiment().run_experiment)(request)


def fit(conf: RunConfigs) -> Prediction:
    """Fit the density and the rule for "unknown", and save the model. Return its predictions on validation data."""
    classifier, dataset, options = conf.classifier, conf.session.dataset, conf.session.options
    valid = None
    if options.folds:
        from edl.training.cross_validation import fit_by_folds  # loads scikit-learn

        valid = fit_by_folds(classifier, dataset, options, [options.seed])
    if valid is None:
        fit_density_and_scale(classifier, dataset, options)
        valid = fit_rule(classifier, dataset, options)
    else:
        say(f"The head was fitted again, in {options.folds} folds. folds=0 keeps the trained one.")
    save_model(classifier, conf.session.folder.model)
    return valid


def score(conf: RunConfigs, valid: Prediction) -> None:
    """Score the test set, and write the report. A fold of an audit is never scored."""
    session = conf.session
    if conf.request.dataset is None:
        seconds = conf.state.seconds
        score_run(session.folder, conf.classifier, session.dataset, session.options, valid, train_seconds=seconds)
