"""A guaranteed risk on a known population, MNIST's test set: python -m benchmarks.guarantees RUN...

Each draw calibrates on images sampled from it, and is judged on all of it.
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
    arguments, dataset = parser.parse_args(), edl.load_dataset()
    population, rows = getattr(dataset, arguments.split), []
    sets, _ = standard_sets("mnist", dataset.preprocessing, None)
    levels = GuaranteeLevels(arguments.risk, 0.95, None, None)
    for run in arguments.runs:
        classifier, generator = open_classifier(run), torch.Generator().manual_seed(0)
        classifier.rule, lenient = Rule(), classifier.threshold_for(LENIENT_COVERAGE)
        answers, rules = classifier.predict(population.images), []
        for _ in range(arguments.draws):
            drawn = torch.randint(len(population), (arguments.images,), generator=generator)
            try:
                rules.append(levels.kept_by(Rule(), lenient, answers[drawn], population.labels[drawn]))
            except edl.UserError:
                continue
        answered = [~rule.applied(answers).unknown for rule in rules]
        risks = [float((answers.label != population.labels)[each].double().mean()) for each in answered]
        shares = [100 * float(each.double().mean()) for each in answered]
        counts = [len(rules), sum(share >= 96 for share in shares), sum(risk > arguments.risk for risk in risks)]
        rows.append([run, *map(str, counts), spread(shares, ".1f"), spread([100 * risk for risk in risks], ".2f")])
        for sample in sets.values():
            strange = classifier.predict(sample.images)
            rows[-1].append(
                spread([100 * float(rule.applied(strange).unknown.double().mean()) for rule in rules], ".1f")
            )
    header = ["Run", f"Promised, of {arguments.draws}", "Answering 96%", "Broken", "Answered %", "Wrong among them %"]
    print(Table([*header, *(f"{name} unknown %" for name in sets)], rows).as_markdown())


if __name__ == "__main__":
    main()
