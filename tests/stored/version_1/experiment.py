"""Train an evidential classifier on MNIST as a labml experiment.

    python experiment.py
    python experiment.py loss_func=max_likelihood_loss outputs_to_evidence=relu
    python experiment.py --list

Read on in edl/lab/configs.py (the parts), edl/training/objective.py (the step) and edl/core/losses.py (the formulas).
"""

import sys
from typing import TYPE_CHECKING

from edl.cli import main

if TYPE_CHECKING:
    from edl.lab.session import Session


def run_experiment(session: "Session") -> None:
    """`session` has the checked options, the data and the run's folder."""
    # Imported here, so that --help and a mistyped option answer at once.
    from labml import experiment

    from edl.lab.configs import Configs

    experiment.create(name="evidence_mnist", uuid=session.request.uuid, writers={"screen"})
    conf = Configs(session)
    experiment.configs(conf, session.options)
    with experiment.start():
        conf.run()


if __name__ == "__main__":
    sys.exit(main(experiment=run_experiment))
