"""The whole study: train, tune and score, then write the tables and pictures."""

from itertools import chain
from pathlib import Path

import torch
from tqdm.auto import tqdm

from pycsgan.experiments.datasets import read_celeba
from pycsgan.experiments.onenet import report
from pycsgan.experiments.onenet.networks import Networks
from pycsgan.experiments.onenet.scoring import Scorer, shown
from pycsgan.experiments.onenet.study import STUDIES, Special, noisier, redrawn
from pycsgan.experiments.presets import QUICK_CELEBA_LIMIT
from pycsgan.runtime.atomic import write_atomically
from pycsgan.training.isolation import borrowed_torch
from pycsgan.training.loop import Plan
from pycsgan.training.report import save_figure


def reproduce(
    faces: Path, preset: str, folder: Path, *, seed: int, device: str, threads: int | None
) -> Path:
    """Run a preset on the faces at a path, and return the path of its report."""
    plan = Plan(steps=1, seed=seed, device=device, threads=threads)
    data = read_celeba(faces, QUICK_CELEBA_LIMIT if preset == "quick" else None)
    return finish(Networks(STUDIES[preset], data, folder, plan))


def finish(networks: Networks) -> Path:
    """Finish whatever the networks' folder still lacks, and return the path of its report."""
    folder, plan = networks.folder, networks.plan
    for special in (None, *Special):
        networks.network(special)
    scorer, sensing = Scorer(networks), networks.tasks[0]
    methods = {
        report.START: scorer.start,
        report.ONENET: scorer.onenet,
        report.UNTUNED_ONENET: scorer.untuned_onenet,
        report.WAVELET: scorer.published_wavelet,
        report.TUNED_WAVELET: scorer.tuned_wavelet,
        report.LINEAR: scorer.linear,
        report.SPECIAL: scorer.special,
    }
    with borrowed_torch(torch.device("cpu"), plan.threads):
        tasks = {
            problem.name: {name: score(problem) for name, score in methods.items()}
            for problem in tqdm(networks.tasks, "six tasks", disable=not plan.progress)
        }
        original = {name: tasks[sensing.name][name] for name in (report.ONENET, report.SPECIAL)}
        robustness = {sensing.name: original}
        problems = chain(redrawn(sensing, plan.seed), noisier(sensing))
        for problem in tqdm(problems, "robustness", disable=not plan.progress):
            # A new matrix gets no new tuning. Noise does, as in the paper.
            setting = None if problem.noise else original[report.ONENET].setting
            robustness[problem.name] = {
                report.ONENET: scorer.onenet(problem, setting),
                report.SPECIAL: scorer.special(problem),
            }

    networks.network().save(folder / "faces.projector")
    for name, results in (("tasks", tasks), ("robustness", robustness)):
        save_figure(report.plot(results, shown(networks.test)), folder / f"{name}.png")
    write_atomically(folder / "results.csv", report.results_csv(robustness | tasks).encode())
    write_atomically(folder / "report.md", report.markdown(networks, tasks, robustness).encode())
    return folder / "report.md"
