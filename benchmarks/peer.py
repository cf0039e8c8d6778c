"""Run labml-nn's own experiment, unchanged, in the current folder, and save its weights: python peer.py WEIGHTS"""

import sys
from pathlib import Path

from labml import lab
from labml.internal.experiment import experiment_singleton
from labml_nn.uncertainty.evidence.experiment import main
from safetensors.torch import save_file

if __name__ == "__main__":
    lab.configure({"path": str(Path.cwd()), "app_url": ""})
    main()
    save_file(experiment_singleton().configs_processor.configs.model.state_dict(), sys.argv[1])
