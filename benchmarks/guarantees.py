"""Check how often a guaranteed risk holds: python -m benchmarks.guarantees RUN...

MNIST's test set stands for the population. Each draw calibrates on a sample of it, and is scored on all of it.
"""

import argparse

import torch

import edl
from benchmarks.presets import spread
from edl.core.rule import Rule
from edl.evaluation.guarantees import LENIENT_COVERAGE, GuaranteeLevels
from edl.evaluation.ood_sets import standard_sets
from edl.evaluation.reports.tables import Table
from edl.runs.model_files import open_classifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--risk", type=float, default=0.003)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--split", choices=("valid", "test"), default="test", help="tune on valid, report on test")
    arguments = parser.parse_args()
    dataset = edl.load_dataset()
    population = getattr(dataset, arguments.split)
    sets, _ = standard_sets("mnist", dataset.preprocessing, None)
    levels = GuaranteeLevels(arguments.risk, 0.95, None, None)
    rows = []
    for run in arguments.runs:
        classifier = open_classifier(run)
        generator = torch.Generator().manual_seed(0)
        lenient = classifier.threshold_for(LENIENT_COVERAGE)
        classifier.rule = Rule()
        answers = classifier.predict(population.images)
        rules = []
        for _ in range(arguments.draws):
            sampled = torch.randint(len(population), (arguments.images,), generator=generator)
            try:
                rules.append(levels.calibrate(Rule(), lenient, answers[sampled], population.labels[sampled]))
            except edl.UserError:  # this sample cannot guarantee the risk
                continue
        answered = [~rule.apply(answers).unknown for rule in rules]
        risks = [float((answers.label != population.labels)[each].double().mean()) for each in answered]
        coverages = [100 * float(each.double().mean()) for each in answered]
        high_coverage = sum(coverage >= 96 for coverage in coverages)
        violated = sum(risk > arguments.risk for risk in risks)
        row = [run, str(len(rules)), str(high_coverage), str(violated)]
        row += [spread(coverages, ".1f"), spread([100 * risk for risk in risks], ".2f")]
        for sample in sets.values():
            ood = classifier.predict(sample.images)
            row.append(spread([100 * float(rule.apply(ood).unknown.double().mean()) for rule in rules], ".1f"))
        rows.append(row)
    header = ["Run", f"Guarantees given, of {arguments.draws}", "With coverage of 96% or more", "Violated"]
    header += ["Coverage %", "Selective error %"]
    print(Table([*header, *(f"{name} unknown %" for name in sets)], rows).as_markdown())


if __name__ == "__main__":
    main()
